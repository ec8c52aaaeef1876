"""The ground: the keyword `terrain`, each episode's ground record, and its heights."""
