"""Renders data for the pose estimator, trains it and scores it."""
