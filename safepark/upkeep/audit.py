"""This module checks the log, and rebuilds from it all that is derived."""

import re
from dataclasses import dataclass, field
from typing import Any

from safepark.core.log.fold import apply
from safepark.core.log.logged import LoggedEvent, signed_head
from safepark.core.log.states import SIGNED
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.keys import Keys
from safepark.store.database import Database, Transaction
from safepark.store.format import FORMAT, NewerFormat
from safepark.store.rows import (
    EventRow,
    all_run_ids,
    began_in_first_format,
    event_rows,
    log_runs_ahead,
    replace_derived,
    stored_run,
)
from safepark.text import MASK

_A_MASK_AND_ITS_WORD = re.compile(r"""\*\*\*[^\s"'&]*""")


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
    for run_id in await all_run_ids(engine.database):
        audit.runs += 1
        try:
            await _verify_run(engine, run_id, audit)
        except (_Broken, Refusal) as problem:
            audit.problems.append(f"{run_id}: {problem}")
    return audit


async def rebuild(engine: Engine) -> Audit:
    """A run whose log does not verify, or that a newer release wrote, is left as it is."""
    audit = Audit()
    for run_id in await all_run_ids(engine.database):
        try:
            async with engine.database.transaction(run_id) as transaction:
                stored = await _readable_state(transaction, run_id)
                folded = await _fold_checked(engine, transaction, run_id, audit, None)
                _require_whole_log(folded, stored)
                await replace_derived(transaction, folded)
            audit.runs += 1
        except (_Broken, NewerFormat) as problem:
            audit.problems.append(f"{run_id}: {problem}")
    return audit


async def _verify_run(engine: Engine, run_id: str, audit: Audit) -> None:
    stored = await engine.log.find(run_id)
    # Up to the stored head only, since the run may be moving.
    folded = await _fold_checked(engine, engine.database, run_id, audit, stored.seq if stored else None)
    _require_whole_log(folded, stored)
    if stored is None or not await _same_state(engine, folded, stored) or await log_runs_ahead(engine.database, run_id):
        raise _Broken("its stored state differs from its log; if the log is whole, `safepark rebuild` mends it")


def _require_whole_log(folded: Run, stored: Run | None) -> None:
    if stored and stored.seq > folded.seq:
        raise _Broken(
            f"its stored state differs from its log: it is at event {stored.seq}, and the log ends at {folded.seq}, so "
            "events were lost, and only a backup has them"
        )


async def _same_state(engine: Engine, folded: Run, stored: Run) -> bool:
    if folded == stored:
        return True
    # Release 0.1.0 masked text once more as it folded, and a second pass can take a character after a mask.
    same_but_for_masks = _fully_masked(folded.model_dump()) == _fully_masked(stored.model_dump())
    return same_but_for_masks and await began_in_first_format(engine.database, stored.id)


def _fully_masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _fully_masked(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_fully_masked(each) for each in value]
    if isinstance(value, str) and MASK in value:
        return _A_MASK_AND_ITS_WORD.sub(MASK, value)
    return value


async def _readable_state(transaction: Transaction, run_id: str) -> Run | None:
    try:
        return await stored_run(transaction, run_id)
    except NewerFormat:
        raise
    except Refusal:
        return None  # a damaged projection is what a rebuild is for


async def _fold_checked(
    engine: Engine, source: Database | Transaction, run_id: str, audit: Audit, last: int | None
) -> Run:
    run: Run | None = None
    async for row in event_rows(source, run_id, last):
        if row.format > FORMAT:
            raise NewerFormat(run_id)
        try:
            run = apply(run, _in_chain(row, run_id, run))
        except (ValueError, KeyError, TypeError, AssertionError, Refusal) as error:
            raise _Broken(f"event {row.seq} cannot be replayed: {error}") from error
        if row.type in SIGNED:
            _check_signature(engine.keys, run_id, row)
            audit.signatures += 1
        audit.events += 1
    if run is None:
        raise _Broken("it has no events")
    return run


def _in_chain(row: EventRow, run_id: str, so_far: Run | None) -> LoggedEvent:
    logged = LoggedEvent.parse(row.body)
    if (logged.hash, logged.run_id, logged.seq, logged.type) != (row.hash, run_id, row.seq, row.type):
        raise _Broken(f"event {row.seq} was altered")
    expected = (so_far.seq + 1, so_far.head) if so_far else (1, "")
    if (logged.seq, logged.previous) != expected:
        raise _Broken(f"the chain breaks before event {row.seq}")
    return logged


def _check_signature(keys: Keys, run_id: str, row: EventRow) -> None:
    key_id, _, signature = (row.signature or "").partition(":")
    problem = keys.problem_with(key_id, signature, signed_head(run_id, row.hash))
    if problem:
        raise _Broken(f"the head at event {row.seq} ({row.type}): {problem}")
