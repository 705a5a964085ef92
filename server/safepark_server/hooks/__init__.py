"""What runs inside a client's hooks."""
