"""Drives the legged robot by commands, over a frozen tracking policy."""
