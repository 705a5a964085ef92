"""Keeping programs that were written for release 0.1.0 working."""
