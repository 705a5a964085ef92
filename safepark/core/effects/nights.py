"""What befalls a run that nobody attends."""
