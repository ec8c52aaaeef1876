"""Compiled building blocks: rotations and per-environment random numbers."""
