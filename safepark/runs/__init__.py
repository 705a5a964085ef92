"""A run's events, its state, and the operations that move it."""
