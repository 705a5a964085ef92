"""Checking the log, and rebuilding from it all that is derived."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from safepark.core.fold import apply
from safepark.core.logged import LoggedEvent, signed_head
from safepark.core.model import Run
from safepark.core.states import SIGNED
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.store import projections
from safepark.store.database import Database, Transaction


@dataclass
class Audit:
    runs: int = 0
    events: int = 0
    signatures: int = 0
    problems: list[str] = field(default_factory=list)


class _Broken(Exception):
    pass


async def verify_log(engine: Engine) -> Audit:
    """Check every chain and signed head, and that the stored state is what the log folds to."""
    audit = Audit()
    async for run_id in _run_ids(engine.database):
        audit.runs += 1
        try:
            stored = await engine.log.find(run_id)
            # Up to the stored head only, since the run may be moving.
            folded = await _fold_checked(engine, engine.database, run_id, audit, stored.seq if stored else None)
            if folded != stored or await _runs_ahead(engine, run_id):
                raise _Broken("its stored state differs from its log; if the log is whole, `safepark rebuild` mends it")
        except (_Broken, Refusal) as problem:
            audit.problems.append(f"{run_id}: {problem}")
    return audit


async def rebuild(engine: Engine) -> Audit:
    """A run whose log does not verify is left as it is."""
    audit = Audit()
    async for run_id in _run_ids(engine.database):
        try:
            async with engine.database.transaction(run_id) as transaction:
                if (run := await _fold_checked(engine, transaction, run_id, audit, None)) is None:
                    raise _Broken("it has no events")
                for table in ("requests", "watches"):
                    await transaction.fetch(f"DELETE FROM {table} WHERE run_id = ?", run_id)
                projections.save(transaction, run, projections.derive(None))
            audit.runs += 1
        except _Broken as problem:
            audit.problems.append(f"{run_id}: {problem}")
    return audit


async def _run_ids(database: Database) -> AsyncIterator[str]:
    for (run_id,) in await database.fetch("SELECT run_id FROM events UNION SELECT run_id FROM runs"):
        yield run_id


async def _runs_ahead(engine: Engine, run_id: str) -> bool:
    (row,) = await engine.database.fetch(
        "SELECT projection, (SELECT max(seq) FROM events WHERE run_id = ?) FROM runs WHERE run_id = ?", run_id, run_id
    )
    return bool(Run.model_validate_json(row[0]).seq != row[1])


async def _fold_checked(
    engine: Engine, source: Database | Transaction, run_id: str, audit: Audit, last: int | None
) -> Run | None:
    run: Run | None = None
    while rows := await source.fetch(
        "SELECT seq, type, body, hash, signature FROM events WHERE run_id = ? AND seq > ? AND seq <= ? "
        "ORDER BY seq LIMIT 1000",
        run_id,
        run.seq if run else 0,
        last or 2**31 - 1,
    ):
        for seq, event_type, body, stored_hash, signature in rows:
            expected = (run.seq + 1, run.head) if run else (1, "")
            try:
                event = LoggedEvent.parse(body)
                if (event.hash, event.run_id, event.seq, event.type) != (stored_hash, run_id, seq, event_type):
                    raise _Broken(f"event {seq} was altered")
                if (event.seq, event.previous) != expected:
                    raise _Broken(f"the chain breaks before event {seq}")
                run = apply(run, event)
            except (ValueError, KeyError, TypeError, AssertionError, Refusal) as error:
                raise _Broken(f"event {seq} cannot be replayed: {error}") from error
            if event.type in SIGNED:
                key_id, _, signed = (signature or "").partition(":")
                if problem := engine.keys.problem_with(key_id, signed, signed_head(run_id, event.hash)):
                    raise _Broken(f"the head at event {seq} ({event.type}): {problem}")
                audit.signatures += 1
            audit.events += 1
    return run
