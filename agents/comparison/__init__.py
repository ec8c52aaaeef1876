"""Trains several algorithms on one task at an equal budget, and reports their scores over seeds."""
