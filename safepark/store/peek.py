"""One look at a SQLite store without the engine, for the hook before a tool."""

import os
import sqlite3

from safepark.home import DATABASE_FILE


def peek_at_run(home: str, run_id: str) -> tuple[str, int]:
    """Its state and attempt."""
    connection = sqlite3.connect(os.path.join(home, DATABASE_FILE), timeout=2)
    try:
        state, attempt = connection.execute("SELECT state, attempt FROM runs WHERE run_id = ?", (run_id,)).fetchone()
    finally:
        connection.close()
    return state, attempt
