"""This package saves a workspace without touching it, and gets it back."""
