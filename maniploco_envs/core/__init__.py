"""The batched loop, the task protocol, and the managers of rewards, observations and terminations."""
