"""What only a person can grant."""
