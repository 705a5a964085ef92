"""This package lists, hashes and compares files, with git's help where there is a repository."""
