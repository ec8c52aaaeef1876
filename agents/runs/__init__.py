"""The stored form of a run: its config, its directory and its checkpoint."""
