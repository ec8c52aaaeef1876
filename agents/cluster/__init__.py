"""Training on several machines with Ray. This package is imported only when a user requests Ray."""
