"""This package shows that nothing still writes to a workspace."""
