"""Which processes a run owns, stopping them, and showing that its workspace is still."""
