"""Learning algorithms and their network components."""
