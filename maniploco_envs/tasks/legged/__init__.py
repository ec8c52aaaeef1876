"""The base task of the quadruped with an arm, and the terms that all legged tasks share."""
