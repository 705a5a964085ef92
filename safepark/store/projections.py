"""The rows that follow from a run's state, and the writes that bring them up to date."""

from collections.abc import Mapping
from typing import NamedTuple

from safepark.core.model.run import Run
from safepark.core.rules.needs import needs_of
from safepark.core.rules.schedule import Watch, may_fall_due, watches_of
from safepark.core.rules.standing import searchable, standing_of
from safepark.store.database import Transaction
from safepark.store.format import FORMAT

LISTED_COLUMNS = ("repository", "needs_person", "standing", "words", "attended_by", "agent", "listed_at")
_RUN_COLUMNS = (
    "state",
    "attempt",
    "workspace",
    "owner",
    "conversation",
    "parent",
    "updated_at",
    "projection",
    "format",
    *LISTED_COLUMNS,
)
_SAVE_RUN = (
    f"INSERT INTO runs (run_id, {', '.join(_RUN_COLUMNS)}) VALUES (?{', ?' * len(_RUN_COLUMNS)}) "
    f"ON CONFLICT (run_id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _RUN_COLUMNS)}"
)


class Derived(NamedTuple):
    refs: set[str]
    requests: Mapping[str, tuple[object, ...]]
    watches: dict[str, Watch]


def derive(run: Run | None) -> Derived:
    if run is None:
        return Derived(set(), {}, {})
    requests = {key: (each.status, each.claimed_at, each.confirmed) for key, each in run.requests.items()}
    return Derived({*run.waiters, *run.requests, *run.seals}, requests, watches_of(run))


def listed(run: Run) -> tuple[object, ...]:
    host = run.host if may_fall_due(run) else None
    needs_person, listed_at = int(bool(needs_of(run))), run.updated_at.timestamp()
    return run.place, needs_person, standing_of(run), searchable(run), host, run.agent, listed_at


def save(transaction: Transaction, run: Run, before: Derived) -> Derived:
    after = derive(run)
    live = run.state != "finished"  # finished runs leave the indexes that answer "whose run is this?"
    transaction.queue(
        _SAVE_RUN,
        run.id,
        run.state,
        run.attempt,
        run.workspace,
        run.owner.id if live and run.owner else None,
        run.conversation.id if live and run.conversation else None,
        run.parent,
        run.updated_at.timestamp(),
        run.model_dump_json(exclude_none=True),
        FORMAT,
        *listed(run),
    )
    for ref_id in after.refs - before.refs:
        transaction.queue("INSERT INTO refs VALUES (?, ?) ON CONFLICT DO NOTHING", ref_id, run.id)
    for request in run.requests.values():
        if after.requests[request.id] != before.requests.get(request.id) and not request.of_run:
            transaction.queue(
                "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (request_id) "
                "DO UPDATE SET status = excluded.status, projection = excluded.projection",
                request.id,
                run.id,
                run.host,
                run.project or run.workspace or "",
                request.kind,
                request.key,
                request.status,
                request.asked_at.timestamp(),
                request.model_dump_json(exclude_none=True),
            )
    for watch_id in before.watches.keys() - after.watches.keys():
        transaction.queue("DELETE FROM watches WHERE watch_id = ?", watch_id)
    for watch_id, watch in after.watches.items():
        if watch != before.watches.get(watch_id):
            transaction.queue(
                "INSERT INTO watches (watch_id, run_id, kind, host, revision, due_at) VALUES (?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (watch_id) DO UPDATE SET kind = excluded.kind, host = excluded.host, "
                "revision = excluded.revision, due_at = excluded.due_at, "
                "claimed_by = NULL, errors = 0, observed = NULL",
                watch_id,
                run.id,
                watch.kind,
                watch.host,
                watch.revision,
                watch.due_at.timestamp(),
            )
    return after
