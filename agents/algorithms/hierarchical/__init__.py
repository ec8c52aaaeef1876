"""Learns a legged job through commands to a frozen tracking policy."""
