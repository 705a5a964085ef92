"""The log and what is derived from it, on SQLite or PostgreSQL."""
