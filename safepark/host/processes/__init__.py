"""This package starts processes, tells whose they are, and stops them."""
