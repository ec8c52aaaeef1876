"""The engine interface: an engine simulates a Scene and reports its state in Buffers."""
