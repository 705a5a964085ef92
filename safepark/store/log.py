"""The log appends to runs and reads them, as far as its viewer may see them."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from safepark.clock import Clock
from safepark.core.log.draft import Draft
from safepark.core.log.logged import LoggedEvent, signed_head
from safepark.core.log.states import LIVE, SIGNED, header_of
from safepark.core.model.run import RUN_ID, Actor, Request, Run
from safepark.errors import RecordedRefusal, Refusal, invalid, not_found
from safepark.store import projections
from safepark.store.database import Database, Row, Transaction
from safepark.store.feed import Feed
from safepark.store.format import FORMAT, NewerFormat, read_request, read_run
from safepark.store.rows import stored_run
from safepark.store.viewer import Viewer
from safepark.text import name_some

MAX_CHILDREN = 1000
_ALL = 2**31 - 2
_is_id = re.compile(RUN_ID).fullmatch


class Listing(NamedTuple):
    runs: list[Run]
    newer: list[str]  # the ids of runs that only a newer release can read
    rest: tuple[float, str] | None  # as `before`, this gives the runs that were past the limit


def read_listing(rows: Sequence[Row], limit: int) -> Listing:
    """A row past the limit shows that there are more."""
    runs, newer, rest = [], [], None
    for run_id, written_in, projection, updated_at in rows[:limit]:
        try:
            runs.append(read_run(run_id, written_in, projection))
        except NewerFormat:
            newer.append(run_id)
        if len(rows) > limit:
            rest = (updated_at, run_id)
    return Listing(runs, newer, rest)


def _whole(listing: Listing) -> list[Run]:
    if listing.newer:
        raise NewerFormat(listing.newer[0])
    return listing.runs


class Log:
    def __init__(
        self, database: Database, clock: Clock, sign: Callable[[bytes], str], feed: Feed, viewer: Viewer
    ) -> None:
        self._database = database
        self._clock = clock
        self._sign = sign
        self._viewer = viewer
        self.feed = feed

    @asynccontextmanager
    async def change(self, run_id: str, actor: Actor, react: Callable[[Draft], None]) -> AsyncIterator[Draft]:
        """Hold the run, let the block emit events, and commit them with all that follows from them."""
        if not _is_id(run_id):
            raise not_found("run", run_id)
        recorded = None
        async with self._database.transaction(run_id) as transaction:
            run = await stored_run(transaction, run_id)
            if run and not await self._viewer.sees(transaction, run):
                raise not_found("run", run_id)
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
            draft.is_committed = True
            self.feed.announce(run_id)
        if recorded:
            recorded.details.update(header_of(draft.run))
            raise recorded

    def _append(self, transaction: Transaction, events: Sequence[LoggedEvent]) -> None:
        values: list[Any] = []
        for event in events:
            signature = None
            if event.type in SIGNED:
                signature = self._sign(signed_head(event.run_id, event.hash))
            values += (event.run_id, event.seq, event.type, event.body, event.hash, signature, FORMAT)
        rows = ", ".join(["(?, ?, ?, ?, ?, ?, ?)"] * len(events))
        transaction.queue(
            f"INSERT INTO events (run_id, seq, type, body, hash, signature, format) VALUES {rows}", *values
        )

    async def find(self, run_id: str) -> Run | None:
        if not _is_id(run_id):
            return None
        try:
            run = await stored_run(self._database, run_id)
        except Refusal as refusal:
            if refusal.code == "store_unusable" and run_id not in await self.ids_starting("run", run_id, 1):
                return None  # That it cannot be read is no news for another agent either.
            raise
        return run if await self._viewer.sees(self._database, run) else None

    async def load(self, run_id: str) -> Run:
        run = await self.find(run_id)
        if run is None:
            raise not_found("run", run_id)
        return run

    async def run_holding(self, what: str, ref_id: str) -> Run:
        """The run that a waiter, request or seal belongs to."""
        if _is_id(ref_id) and ref_id.startswith(what[:3]):
            for (run_id,) in await self._database.fetch("SELECT run_id FROM refs WHERE ref_id = ?", ref_id):
                if run := await self.find(run_id):
                    return run
        raise not_found(what, ref_id)

    async def ids_starting(self, what: str, prefix: str, limit: int = 50) -> list[str]:
        if prefix and not _is_id(prefix):
            return []
        table, column = ("runs", "run_id") if what == "run" else ("refs", "ref_id")
        seen, viewer = self._viewer.clause
        rows = await self._database.fetch(
            f"SELECT {column} FROM {table} WHERE {seen} AND {column} >= ? AND {column} < ? ORDER BY {column} LIMIT ?",
            *viewer,
            prefix,
            prefix + "~",
            limit,
        )
        return [row[0] for row in rows]

    async def expand(self, what: str, typed: str) -> str:
        """A whole id from the start of one, with or without its `run-`, `req-` or `seal-`."""
        usual = {"run": "run-", "request": "req-", "seal": "seal-"}[what]
        found = []
        if typed and (what == "run" or typed.startswith(usual)):
            found = await self.ids_starting(what, typed)
        if typed and not found:
            found = await self.ids_starting(what, usual + typed)
        if typed in found:
            return typed
        if len(found) > 1:
            raise invalid(what, f"{typed!r} could be {name_some(found)}")
        if not found:
            raise not_found(what, typed)
        return found[0]

    async def runs(self, *, states: Sequence[str] = (), limit: int | None = None, **equal: str | None) -> list[Run]:
        """This is for a caller that must not overlook a run, so one in a newer format is a refusal."""
        return _whole(await self.listing(states=states, limit=limit, before=None, needs_person=False, **equal))

    async def listing(
        self,
        *,
        states: Sequence[str] = (),
        limit: int | None = None,
        before: tuple[float, str] | None = None,
        needs_person: bool = False,
        **equal: str | None,
    ) -> Listing:
        """List runs, the latest change first. `equal` takes a column, such as `workspace`, `owner` or `parent`."""
        limit = _ALL if limit is None else limit
        wanted = {column: value for column, value in equal.items() if value is not None}
        seen, viewer = self._viewer.clause
        clauses = [seen, *(f"{column} = ?" for column in wanted)]
        arguments: list[Any] = [*viewer, *wanted.values(), *states]
        if states:
            clauses.append(f"state IN ({', '.join('?' * len(states))})")
        if needs_person:
            clauses.append("needs_person = 1")
        if before:
            clauses.append("(updated_at, run_id) < (?, ?)")
            arguments += before
        rows = await self._database.fetch(
            f"SELECT run_id, format, projection, updated_at FROM runs WHERE {' AND '.join(clauses)} "
            "ORDER BY updated_at DESC, run_id DESC LIMIT ?",
            *arguments,
            limit + 1,
        )
        return read_listing(rows, limit)

    async def live_in(self, workspace: str) -> list[Run]:
        return (await self.listing(states=LIVE, workspace=workspace)).runs

    async def live_of_tokens(self) -> list[Run]:
        seen, viewer = self._viewer.clause
        rows = await self._database.fetch(
            f"SELECT run_id, format, projection, updated_at FROM runs WHERE {seen} "
            "AND owner IS NOT NULL AND owner LIKE 'tok-%'",
            *viewer,
        )
        return read_listing(rows, _ALL).runs

    async def live_of_others(self, agent: str) -> list[Run]:
        """Return those with a workspace which that agent cannot see."""
        seen, viewer = Viewer(agent).clause
        rows = await self._database.fetch(
            f"SELECT run_id, format, projection, updated_at FROM runs WHERE state IN ({', '.join('?' * len(LIVE))}) "
            f"AND workspace IS NOT NULL AND NOT {seen}",
            *LIVE,
            *viewer,
        )
        return read_listing(rows, _ALL).runs

    async def folders_of_others(self, agent: str) -> list[str]:
        """Return the workspaces of all runs which that agent cannot see, live or not."""
        seen, viewer = Viewer(agent).clause
        sql = f"SELECT DISTINCT workspace FROM runs WHERE workspace IS NOT NULL AND NOT {seen} ORDER BY workspace"
        return [folder for (folder,) in await self._database.fetch(sql, *viewer)]

    async def children_of(self, run_id: str) -> list[Run]:
        """The eldest first."""
        return sorted(await self.runs(parent=run_id), key=lambda run: run.created_at)

    async def descendants_of(self, run_id: str) -> list[Run]:
        return [
            each for child in await self.children_of(run_id) for each in (child, *await self.descendants_of(child.id))
        ]

    async def ancestors_of(self, run: Run) -> list[Run]:
        """Return the nearest first. Their terms bind the run, so these are all of them, whoever asks."""
        if run.parent is None:
            return []
        parent = await stored_run(self._database, run.parent)
        if parent is None:
            raise not_found("run", run.parent)
        return [parent, *await self.ancestors_of(parent)]

    async def every_run(self, *states: str) -> AsyncIterator[Run]:
        before = None
        while page := _whole(await self.listing(states=states, limit=500, before=before)):
            before = (page[-1].updated_at.timestamp(), page[-1].id)
            for run in page:
                yield run

    async def events(
        self, run_id: str, after: int = 0, limit: int = 1000, of_type: str | Sequence[str] | None = None
    ) -> list[LoggedEvent]:
        await self._require_seen(run_id)
        types = [of_type] if isinstance(of_type, str) else of_type or []
        only = f"AND type IN ({', '.join('?' * len(types))})" if types else ""
        sql = f"SELECT body FROM events WHERE run_id = ? AND seq > ? {only} ORDER BY seq LIMIT ?"
        return [LoggedEvent.parse(row[0]) for row in await self._database.fetch(sql, run_id, after, *types, limit)]

    async def latest_of(self, run_id: str, types: Sequence[str]) -> str | None:
        """Which of those types of event the run has had last."""
        await self._require_seen(run_id)
        marks = ", ".join("?" * len(types))
        sql = f"SELECT type FROM events WHERE run_id = ? AND type IN ({marks}) ORDER BY seq DESC LIMIT 1"
        rows = await self._database.fetch(sql, run_id, *types)
        return rows[0][0] if rows else None

    async def _require_seen(self, run_id: str) -> None:
        if self._viewer.agent:
            await self.load(run_id)

    async def every_event(
        self, run_id: str, after: int = 0, of_type: str | Sequence[str] | None = None
    ) -> AsyncIterator[LoggedEvent]:
        while page := await self.events(run_id, after, of_type=of_type):
            after = page[-1].seq
            for event in page:
                yield event

    async def history(self, run: Run, of_type: str | Sequence[str], after: int = 0) -> AsyncIterator[LoggedEvent]:
        """Yield the events that led to the run as it was read, and none that has come since."""
        async for event in self.every_event(run.id, after, of_type):
            if event.seq <= run.seq:
                yield event

    async def standing_requests(self, run: Run) -> list[Request]:
        """Return what its agent's other runs in the workspace were denied, or still await: a "no" outlives its run."""
        if run.workspace is None:
            return []
        rows = await self._database.fetch(
            "SELECT run_id, projection FROM requests WHERE workspace IN (?, ?) AND status IN ('pending', 'denied') "
            "AND (status = 'denied' OR kind IN ('mandate', 'action')) AND kind <> 'question' "
            "AND host = ? AND run_id <> ? "
            "AND (SELECT coalesce(agent, '') FROM runs WHERE runs.run_id = requests.run_id) = ? "
            "ORDER BY status = 'denied' DESC, asked_at DESC LIMIT 20",
            run.workspace,
            run.project or run.workspace,
            run.host,
            run.id,
            run.agent or "",
        )
        return [request for row in rows if (request := read_request(*row)).id not in run.requests]

    async def is_approved_in(self, host: str, workspace: str, key: str) -> bool:
        """Such an approval is for the folder, whichever agent has asked for it."""
        sql = "SELECT 1 FROM requests WHERE workspace = ? AND status = 'approved' AND host = ? AND key = ?"
        return bool(await self._database.fetch(sql, workspace, host, key))

    async def remembered_approvals(self) -> list[tuple[str, Request]]:
        seen, viewer = self._viewer.clause
        rows = await self._database.fetch(
            f"SELECT workspace, run_id, projection FROM requests WHERE {seen} "
            "AND status = 'approved' AND kind IN ('command', 'host', 'file') ORDER BY workspace, asked_at",
            *viewer,
        )
        return [(workspace, read_request(*request)) for workspace, *request in rows]
