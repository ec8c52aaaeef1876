"""Loads, scores, plays and exports policies."""
