"""The safepark engine. This module imports nothing, because client hooks load it before every tool call."""

__version__ = "0.1.0"
