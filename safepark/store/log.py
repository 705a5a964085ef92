"""Appending to runs and reading them."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic import ValidationError

from safepark.clock import Clock
from safepark.core.draft import Draft
from safepark.core.logged import LoggedEvent, signed_head
from safepark.core.model import RUN_ID, Actor, Request, Run
from safepark.core.states import LIVE, SIGNED, header_of
from safepark.errors import RecordedRefusal, Refusal, invalid, not_found
from safepark.remedies import Remedy
from safepark.store import projections
from safepark.store.database import Database, Row, Transaction
from safepark.store.feed import Feed
from safepark.text import name_some

_READ_RUN = "SELECT projection FROM runs WHERE run_id = ?"
_is_id = re.compile(RUN_ID).fullmatch


class Log:
    def __init__(self, database: Database, clock: Clock, sign: Callable[[bytes], str]) -> None:
        self._database = database
        self._clock = clock
        self._sign = sign
        self.feed = Feed(database)

    @asynccontextmanager
    async def change(self, run_id: str, actor: Actor, react: Callable[[Draft], None]) -> AsyncIterator[Draft]:
        """Hold the run, let the block emit events, and commit them with all that follows from them."""
        if not _is_id(run_id):
            raise not_found("run", run_id)
        recorded = None
        async with self._database.transaction(run_id) as transaction:
            run = _first(await transaction.fetch(_READ_RUN, run_id))
            before = projections.derive(run)
            header = header_of(run) if run else None
            draft = Draft(run_id, run, actor, self._clock.now())
            try:
                yield draft
            except RecordedRefusal as refusal:
                recorded = refusal
            except Refusal as refusal:
                refusal.details.update(header or {})
                raise
            if draft.events:
                react(draft)
                self._append(transaction, draft.events)
                projections.save(transaction, draft.run, before)
        if draft.events:
            self.feed.announce(run_id)
        if recorded:
            recorded.details.update(header_of(draft.run))
            raise recorded

    def _append(self, transaction: Transaction, events: Sequence[LoggedEvent]) -> None:
        values: list[Any] = []
        for event in events:
            signature = self._sign(signed_head(event.run_id, event.hash)) if event.type in SIGNED else None
            values += (event.run_id, event.seq, event.type, event.body, event.hash, signature)
        rows = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(events))
        transaction.queue(f"INSERT INTO events (run_id, seq, type, body, hash, signature) VALUES {rows}", *values)

    async def find(self, run_id: str) -> Run | None:
        return _first(await self._database.fetch(_READ_RUN, run_id)) if _is_id(run_id) else None

    async def load(self, run_id: str) -> Run:
        if (run := await self.find(run_id)) is None:
            raise not_found("run", run_id)
        return run

    async def run_holding(self, what: str, ref_id: str) -> Run:
        """The run that a waiter, request or seal belongs to."""
        rows = await self._database.fetch("SELECT run_id FROM refs WHERE ref_id = ?", ref_id) if _is_id(ref_id) else []
        if not rows or not ref_id.startswith(what[:3]):
            raise not_found(what, ref_id)
        return await self.load(rows[0][0])

    async def ids_starting(self, what: str, prefix: str, limit: int = 50) -> list[str]:
        if prefix and not _is_id(prefix):
            return []
        table, column = ("runs", "run_id") if what == "run" else ("refs", "ref_id")
        rows = await self._database.fetch(
            f"SELECT {column} FROM {table} WHERE {column} >= ? AND {column} < ? ORDER BY {column} LIMIT ?",
            prefix,
            prefix + "~",
            limit,
        )
        return [row[0] for row in rows]

    async def expand(self, what: str, typed: str) -> str:
        """A whole id from the start of one, with or without its `run-`, `req-` or `seal-`."""
        usual = {"run": "run-", "request": "req-", "seal": "seal-"}[what]
        found = await self.ids_starting(what, typed) if typed and (what == "run" or typed.startswith(usual)) else []
        found = found or (await self.ids_starting(what, usual + typed) if typed else [])
        if typed in found:
            return typed
        if len(found) > 1:
            raise invalid(what, f"{typed!r} could be {name_some(found)}")
        if not found:
            raise not_found(what, typed)
        return found[0]

    async def runs(
        self,
        *,
        states: Sequence[str] = (),
        limit: int = 50,
        before: tuple[float, str] | None = None,
        needs_person: bool = False,
        **equal: str | None,
    ) -> list[Run]:
        """Runs, the latest change first. `equal` takes `workspace`, `owner` and `conversation`."""
        wanted = {column: value for column, value in equal.items() if value is not None}
        clauses = [f"{column} = ?" for column in wanted]
        arguments: list[Any] = [*wanted.values(), *states]
        if states:
            clauses.append(f"state IN ({', '.join('?' * len(states))})")
        if needs_person:
            clauses.append("needs_person = 1")
        if before:
            clauses.append("(updated_at, run_id) < (?, ?)")
            arguments += before
        rows = await self._database.fetch(
            f"SELECT projection FROM runs WHERE {' AND '.join(clauses) or 'TRUE'} "
            "ORDER BY updated_at DESC, run_id DESC LIMIT ?",
            *arguments,
            limit,
        )
        return [_parse(row[0]) for row in rows]

    async def live_in(self, workspace: str) -> list[Run]:
        return await self.runs(states=LIVE, workspace=workspace)

    async def every_run(self, *states: str) -> AsyncIterator[Run]:
        before = None
        while page := await self.runs(states=states, limit=500, before=before):
            before = (page[-1].updated_at.timestamp(), page[-1].id)
            for run in page:
                yield run

    async def events(
        self, run_id: str, after: int = 0, limit: int = 1000, of_type: str | None = None
    ) -> list[LoggedEvent]:
        rows = await self._database.fetch(
            f"SELECT body FROM events WHERE run_id = ? AND seq > ? {'AND type = ?' if of_type else ''} "
            "ORDER BY seq LIMIT ?",
            run_id,
            after,
            *filter(None, [of_type]),
            limit,
        )
        return [LoggedEvent.parse(row[0]) for row in rows]

    async def every_event(self, run_id: str, after: int = 0, of_type: str | None = None) -> AsyncIterator[LoggedEvent]:
        while page := await self.events(run_id, after, of_type=of_type):
            after = page[-1].seq
            for event in page:
                yield event

    async def standing_requests(self, run: Run) -> list[Request]:
        """What other runs in the workspace were denied, or still await leave to do: a "no" outlives its run."""
        if run.workspace is None:
            return []
        rows = await self._database.fetch(
            "SELECT projection FROM requests WHERE workspace = ? AND status IN ('pending', 'denied') "
            "AND (status = 'denied' OR kind IN ('mandate', 'action')) AND host = ? AND run_id <> ? "
            "ORDER BY asked_at DESC LIMIT 20",
            run.workspace,
            run.host,
            run.id,
        )
        return [Request.model_validate_json(row[0]) for row in rows]

    async def approval_in(self, host: str, workspace: str, key: str) -> Request | None:
        rows = await self._database.fetch(
            "SELECT projection FROM requests WHERE workspace = ? AND status = 'approved' AND host = ? AND key = ?",
            workspace,
            host,
            key,
        )
        return Request.model_validate_json(rows[0][0]) if rows else None

    async def remembered_approvals(self) -> list[tuple[str, Request]]:
        rows = await self._database.fetch(
            "SELECT workspace, projection FROM requests WHERE status = 'approved' AND kind IN ('command', 'host') "
            "ORDER BY workspace, asked_at"
        )
        return [(row[0], Request.model_validate_json(row[1])) for row in rows]


def _first(rows: Sequence[Row]) -> Run | None:
    return _parse(rows[0][0]) if rows else None


def _parse(projection: str) -> Run:
    try:
        return Run.model_validate_json(projection)
    except ValidationError as error:
        raise Refusal(
            "store_unusable",
            f"The stored state of a run is damaged: {error.errors()[0]['msg']}.",
            Remedy("rebuild_the_state"),
        ) from error
