"""The safepark engine. This module imports next to nothing, because client hooks load it before every tool call."""

from safepark.compat.finder import serve_old_paths

__version__ = "0.2.0"

serve_old_paths()
