"""Saving a workspace without touching it, and getting it back."""
