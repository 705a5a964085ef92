"""Keeping the import paths of release 0.1.0 alive. The product itself never uses them."""
