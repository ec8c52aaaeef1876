"""A quadruped with an arm follows a forward speed, a yaw rate and a moving hand pose at once."""
