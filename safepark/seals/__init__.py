"""Signed statements that these bytes passed this gate."""
