"""Writes demonstrations as datasets that Minari and LeRobot open."""
