"""Waiters: registering, checking and blocking on them."""
