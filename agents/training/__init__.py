"""Trains a run: budgets, logs, checkpoints, and the adapters for each kind of algorithm."""
