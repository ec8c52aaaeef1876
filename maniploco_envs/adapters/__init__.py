"""Gymnasium interfaces over a BatchedEnv."""
