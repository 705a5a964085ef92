"""Setting safepark up in agent clients."""
