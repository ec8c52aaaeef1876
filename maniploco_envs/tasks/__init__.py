"""Commands, observations, rewards and termination, written once over a batch of environments."""
