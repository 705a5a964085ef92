"""These are the calls of a working agent. Each module reads from the call to its commit."""
