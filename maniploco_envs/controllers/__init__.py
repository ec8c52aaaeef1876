"""The legged gait clock, and the optional model-based controller."""
