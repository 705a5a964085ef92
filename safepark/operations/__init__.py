"""What can be done to a run. Each module reads from the call to its commit."""
