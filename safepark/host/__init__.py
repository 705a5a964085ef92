"""This machine: its processes, files, commands and keys."""
