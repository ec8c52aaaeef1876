"""Renders an environment from its state, independently of the engine."""
