"""Searching, counting and paging all runs, for the lists that people read."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from safepark.core.model.run import Run
from safepark.core.rules.standing import Standing
from safepark.errors import Refusal, invalid
from safepark.store.database import Database
from safepark.store.format import read_run
from safepark.store.log import read_listing
from safepark.store.projections import LISTED_COLUMNS, listed
from safepark.store.viewer import Viewer

NEEDS_NOBODY = 2
_RANK = f"(CASE WHEN needs_person = 0 THEN {NEEDS_NOBODY} WHEN standing = 'failed' THEN 1 ELSE 0 END)"
_LONGEST_SEARCH = 200
_WORD_OR_PHRASE = re.compile(r"""["\u201c]([^"\u201d]+)["\u201d]|['\u2018](.+?)['\u2019](?!\w)|([^\s"\u201c\u201d]+)""")
_RELIST = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in LISTED_COLUMNS)} WHERE run_id = ? AND updated_at = ?"
_PASS_OVER = "UPDATE runs SET listed_at = updated_at, standing = coalesce(standing, 'ended') WHERE run_id = ?"


@dataclass(frozen=True)
class Query:
    search: str = ""  # every word of it, and every phrase in quotes
    since: datetime | None = None
    repository: str | None = None
    workspace: str | None = None
    states: Sequence[str] = ()
    standings: Sequence[Standing] = ()
    needs_person: bool | None = None
    apart_from: Sequence[str] = ()  # These runs are left out, with their children.


class Place(NamedTuple):
    """This is where a run stands in a person's list."""

    rank: int
    updated_at: float
    run_id: str


class Page(NamedTuple):
    runs: list[Run]
    newer: list[str]  # These are the ids of runs that only a newer release can read.
    rest: Place | None  # As `after`, this gives the runs that were past the limit.


class Catalog:
    def __init__(self, database: Database, viewer: Viewer) -> None:
        self._database, self._viewer = database, viewer

    async def catch_up(self) -> None:
        """With the runs that an older release wrote."""
        sql = "SELECT run_id, format, projection, updated_at FROM runs WHERE listed_at <> updated_at LIMIT 200"
        while rows := await self._database.fetch(sql):
            async with self._database.transaction("") as transaction:
                for run_id, written_in, projection, updated_at in rows:
                    try:
                        *columns, _ = listed(read_run(run_id, written_in, projection))
                        transaction.queue(_RELIST, *columns, updated_at, run_id, updated_at)
                    except Refusal:  # whoever lists it is told what is wrong with it
                        transaction.queue(_PASS_OVER, run_id)

    async def counts(self, query: Query) -> Counter[tuple[bool, Standing]]:
        """By whether they need a person, and by their standing."""
        await self.catch_up()
        where, arguments = _where(query, self._viewer)
        sql = f"SELECT needs_person, standing, count(*) FROM runs WHERE {where} GROUP BY needs_person, standing"
        return Counter(
            {(bool(needy), standing): n for needy, standing, n in await self._database.fetch(sql, *arguments)}
        )

    async def page(self, query: Query, limit: int, offset: int = 0, after: Place | None = None) -> Page:
        """Those that need a person come first, with failures last among them. Then the latest come first."""
        await self.catch_up()
        where, arguments = _where(query, self._viewer)
        if after:
            where += f" AND ({_RANK} > ? OR ({_RANK} = ? AND (updated_at, run_id) < (?, ?)))"
            arguments += [after.rank, *after]
        order = f"{_RANK}, updated_at DESC, run_id DESC"
        rows = await self._database.fetch(
            f"SELECT run_id, format, projection, updated_at, {_RANK} FROM runs WHERE run_id IN "
            f"(SELECT run_id FROM runs WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?) ORDER BY {order}",
            *arguments,
            limit + 1,
            offset,
        )
        runs, newer, rest = read_listing([row[:4] for row in rows], limit)
        return Page(runs, newer, Place(rows[limit - 1][4], *rest) if rest else None)

    async def nights(self, since: datetime, limit: int) -> list[Run]:
        """Those that are live or have had news since then. Only a night has a repository and no workspace."""
        seen, viewer = self._viewer.clause
        rows = await self._database.fetch(
            f"SELECT run_id, format, projection, updated_at FROM runs WHERE {seen} AND repository IS NOT NULL "
            "AND workspace IS NULL AND (updated_at >= ? OR state <> 'finished') ORDER BY updated_at DESC LIMIT ?",
            *viewer,
            since.timestamp(),
            limit,
        )
        return [run for run in read_listing(rows, limit).runs if run.night]

    async def repositories(self, limit: int) -> list[str]:
        """Those with the latest runs first."""
        seen, viewer = self._viewer.clause
        sql = (
            f"SELECT repository FROM runs WHERE {seen} AND repository IS NOT NULL GROUP BY repository "
            "ORDER BY max(updated_at) DESC LIMIT ?"
        )
        return [repository for (repository,) in await self._database.fetch(sql, *viewer, limit)]

    async def has_runs_attended_by(self, host: str) -> bool:
        await self.catch_up()
        return bool(await self._database.fetch("SELECT 1 FROM runs WHERE attended_by = ? LIMIT 1", host))

    async def latest_change(self) -> int:
        seen, viewer = self._viewer.clause
        ((position,),) = await self._database.fetch(f"SELECT max(position) FROM events WHERE {seen}", *viewer)
        return int(position or 0)


def _where(query: Query, viewer: Viewer) -> tuple[str, list[Any]]:
    if "\0" in (query.repository or ""):
        raise invalid("repository", "it must not contain a NUL character")
    if len(query.search) > _LONGEST_SEARCH or not "".join(query.search.split()).isprintable():
        raise invalid("search", f"it may have {_LONGEST_SEARCH} printable characters")
    tests: list[tuple[str, Any]] = [
        ("updated_at >= ?", query.since.timestamp() if query.since else None),
        ("repository = ?", query.repository),
        ("workspace = ?", query.workspace),
        ("needs_person = ?", None if query.needs_person is None else int(query.needs_person)),
    ]
    for word in map("".join, _WORD_OR_PHRASE.findall(" ".join(query.search.casefold().split()))):
        tests.append(("words LIKE ? ESCAPE '!'", f"%{re.sub('(?=[%_!])', '!', word)}%"))
    seen, its_agent = viewer.clause
    clauses = [seen, *(clause for clause, value in tests if value is not None)]
    arguments: list[Any] = [*its_agent, *(value for _, value in tests if value is not None)]
    for column, values in (("state", query.states), ("standing", query.standings)):
        if values:
            clauses.append(f"{column} IN ({', '.join('?' * len(values))})")
            arguments += values
    for run_id in query.apart_from:
        clauses.append("run_id <> ? AND coalesce(parent, '') <> ?")
        arguments += [run_id, run_id]
    return " AND ".join(clauses), arguments
