"""Waits that a client holds as MCP tasks, so that they outlive the server that began them."""

from typing import NamedTuple

from safepark.store.database import Database


class Task(NamedTuple):
    id: str
    run_id: str
    created_at: float
    status: str = "working"
    result: str | None = None
    ended_at: float | None = None


async def add_task(database: Database, task: Task) -> None:
    await database.write("INSERT INTO tasks VALUES (?, ?, ?, ?, ?)", *task[:5])


async def find_task(database: Database, task_id: str) -> Task | None:
    if not task_id.isprintable():
        return None
    sql = """SELECT task_id, run_id, created_at, status, result, ended_at
        FROM tasks LEFT JOIN task_endings USING (task_id) WHERE task_id = ?"""
    return next((Task(*row) for row in await database.fetch(sql, task_id)), None)


async def settle_task(database: Database, task_id: str, status: str, result: str | None, at: float) -> None:
    """The first ending stands."""
    await database.write("INSERT INTO task_endings VALUES (?, ?) ON CONFLICT DO NOTHING", task_id, at)
    sql = "UPDATE tasks SET status = ?, result = ? WHERE task_id = ? AND status = 'working'"
    await database.write(sql, status, result, task_id)
