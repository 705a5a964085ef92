"""The log's rows as they are stored, for auditing it and rebuilding what is derived from it."""

import json
from collections.abc import AsyncIterator
from typing import NamedTuple

from safepark.core.model.run import Run
from safepark.store import projections
from safepark.store.database import Database, Transaction
from safepark.store.format import read_run


class EventRow(NamedTuple):
    seq: int
    type: str
    body: str
    hash: str
    signature: str | None
    format: int


async def all_run_ids(database: Database) -> list[str]:
    return [row[0] for row in await database.fetch("SELECT run_id FROM events UNION SELECT run_id FROM runs")]


async def stored_run(source: Database | Transaction, run_id: str) -> Run | None:
    rows = await source.fetch("SELECT run_id, format, projection FROM runs WHERE run_id = ?", run_id)
    if not rows:
        return None
    return read_run(*rows[0])


async def event_rows(source: Database | Transaction, run_id: str, up_to: int | None) -> AsyncIterator[EventRow]:
    sql = (
        "SELECT seq, type, body, hash, signature, format FROM events WHERE run_id = ? AND seq > ? AND seq <= ? "
        "ORDER BY seq LIMIT 1000"
    )
    after = 0
    while rows := await source.fetch(sql, run_id, after, up_to or 2**31 - 1):
        after = rows[-1][0]
        for row in rows:
            yield EventRow(*row)


async def log_runs_ahead(database: Database, run_id: str) -> bool:
    """Whether the run has events that its projection lacks. One query, since the run may be moving."""
    sql = "SELECT projection, (SELECT max(seq) FROM events WHERE run_id = ?) FROM runs WHERE run_id = ?"
    ((projection, last),) = await database.fetch(sql, run_id, run_id)
    return bool(json.loads(projection)["seq"] != last)


async def began_in_first_format(database: Database, run_id: str) -> bool:
    return bool(await database.fetch("SELECT 1 FROM events WHERE run_id = ? AND seq = 1 AND format = 1", run_id))


async def replace_derived(transaction: Transaction, run: Run) -> None:
    for table in ("requests", "watches"):
        await transaction.fetch(f"DELETE FROM {table} WHERE run_id = ?", run.id)
    projections.save(transaction, run, projections.derive(None))


async def damage_in(database: Database) -> str | None:
    """What SQLite's own check of its file finds. PostgreSQL looks after its files itself."""
    if database.shared:
        return None
    ((verdict,),) = await database.fetch("PRAGMA quick_check(1)")
    if verdict == "ok":
        return None
    return str(verdict)
