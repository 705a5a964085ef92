"""Keeping programs that were written for release 0.1.0 working. The product itself needs none of it."""
