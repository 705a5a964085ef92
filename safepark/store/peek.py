"""The hook before a tool takes one look at a SQLite store, without the engine."""

import os
import sqlite3
from contextlib import closing

from safepark.home import DATABASE_FILE


def peek_at_run(home: str, run_id: str) -> tuple[str, int] | None:
    """Return its state and attempt, or None if the store has no such run."""
    with closing(sqlite3.connect(os.path.join(home, DATABASE_FILE), timeout=2)) as connection:
        for state, attempt in connection.execute("SELECT state, attempt FROM runs WHERE run_id = ?", (run_id,)):
            return state, attempt
    return None
