"""The first page: the night's overview, or the runs that a search or filter finds."""

from collections import Counter
from dataclasses import replace
from math import ceil
from typing import Any, NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request

from safepark.clock import parse_since
from safepark.core.model.run import Run
from safepark.core.rules.standing import FINISHED, Standing
from safepark.engine import Engine
from safepark.records.moved_on import Workspaces
from safepark.records.report import DAY, Line, Report, line_of, report_of
from safepark.records.views import silent_hosts
from safepark.store.catalog import Query
from safepark_server.web.asks import JUST_NOW, Ask, asks_of
from safepark_server.web.pages import number_in
from safepark_server.web.time_bar import Axis

_PAGE = 50
_PREVIEW = 20
_NIGHTS = 5
_REPOSITORIES = 100
PERIODS = {"": "Any time", "12h": "Last 12 hours", "24h": "Last day", "7d": "Last week", "30d": "Last 30 days"}


class Filter(NamedTuple):
    title: str
    standings: tuple[Standing, ...] = ()
    needs_person: bool | None = None

    def count(self, counts: Counter[tuple[bool, Standing]]) -> int:
        return sum(
            number
            for (needy, standing), number in counts.items()
            if self.needs_person in (None, needy) and standing in (self.standings or [standing])
        )

    def of(self, query: Query) -> Query:
        return replace(query, standings=self.standings, needs_person=self.needs_person)


# Each run is in exactly one of these.
GROUPS = {
    "needs": Filter("Needs you", needs_person=True),
    "working": Filter("Working", ("working",), False),
    "waiting": Filter("Waiting", ("waiting", "parked"), False),
    "interrupted": Filter("Interrupted", ("interrupted",), False),
    "finished": Filter("Finished", FINISHED, False),
}
VERDICTS = {
    "proven": Filter("Proven", ("proven",)),
    "unbroken": Filter("Unbroken", ("unbroken",)),
    "unproven": Filter("Done, not proven", ("unproven",)),
    "failed": Filter("Failed", ("failed",)),
}
FILTERS = {"all": Filter("All runs"), **GROUPS, **VERDICTS}


class Row(NamedTuple):
    run: Run
    line: Line
    asks: list[Ask]


class Group(NamedTuple):
    name: str
    title: str
    total: int
    rows: list[Row]


class Overview:
    def __init__(self, engine: Engine, request: Request) -> None:
        self._engine, self._now = engine, engine.clock.now()
        self._asked = {
            name: request.query_params.get(name, "").strip() for name in ("q", "show", "repository", "since")
        }
        self._page = max(1, number_in(request, "page") or 1)
        self._workspaces = Workspaces(engine)
        self._newer: list[str] = []

    async def values(self) -> dict[str, Any]:
        asked, catalog = self._asked, self._engine.catalog
        since = parse_since(asked["since"], self._now, "since") if asked["since"] else None
        query = Query(search=asked["q"], repository=asked["repository"] or None, since=since)
        counts = await catalog.counts(query)
        is_search = any(asked.values())
        found = await (self._found(query, counts) if is_search else self._groups(counts))
        spans = [span for group in found["groups"] for row in group.rows for span in row.line.spans]
        return found | {
            "is_search": is_search,
            "asked": asked,
            "link": self._link,
            "filters": {name: f"{each.title} ({each.count(counts):,})" for name, each in FILTERS.items()},
            "periods": PERIODS,
            "repositories": {*await catalog.repositories(_REPOSITORIES), *filter(None, [query.repository])},
            "needy": GROUPS["needs"].count(counts),
            "axis": Axis.around(spans, self._now - DAY),
            "decided": await self._just_decided(found["groups"]),
            "silent_hosts": await silent_hosts(self._engine),
            "newer": self._newer,
        }

    async def _groups(self, counts: Counter[tuple[bool, Standing]]) -> dict[str, Any]:
        nights = await self._nights()
        groups = [
            Group(
                name,
                each.title,
                each.count(counts),
                await self._rows(
                    each.of(Query(apart_from=[] if name == "needs" else list(nights))),
                    _PAGE if name == "needs" else _PREVIEW,
                ),
            )
            for name, each in GROUPS.items()
            if each.count(counts) or name == "needs"
        ]
        lately = await self._engine.catalog.counts(Query(since=self._now - DAY))
        verdicts = [Group(name, each.title, each.count(lately), []) for name, each in VERDICTS.items()]
        groups = [group for group in groups if group.rows or group.name == "needs"]
        return {
            "groups": groups,
            "mornings": list(nights.values()),
            "verdicts": verdicts,
            "runs_lately": lately.total(),
        }

    async def _nights(self) -> dict[str, Report]:
        """Those of the last day, and any that are live. Each shows its tasks, so the lists below leave those out."""
        found = await self._engine.catalog.nights(self._now - DAY, _NIGHTS)
        return {run.id: await report_of(self._engine, run, None) for run in found if not run.successor}

    async def _found(self, query: Query, counts: Counter[tuple[bool, Standing]]) -> dict[str, Any]:
        name = self._asked["show"] if self._asked["show"] in FILTERS else "all"
        chosen = FILTERS[name]
        pages = max(1, ceil(chosen.count(counts) / _PAGE))
        page = min(self._page, pages)
        rows = await self._rows(chosen.of(query), _PAGE, (page - 1) * _PAGE)
        return {
            "groups": [Group(name, chosen.title, chosen.count(counts), rows)],
            "page": page,
            "pages": pages,
            "mornings": [],
        }

    async def _rows(self, query: Query, limit: int, offset: int = 0) -> list[Row]:
        listing = await self._engine.catalog.page(query, limit, offset)
        self._newer += listing.newer
        return [
            Row(run, await line_of(self._engine, run, workspaces=self._workspaces), asks_of(run, self._now))
            for run in listing.runs
        ]

    async def _just_decided(self, groups: list[Group]) -> list[tuple[Run, Ask]]:
        """Those that no card on the page shows."""
        on_cards = {row.run.id for group in groups for row in group.rows if row.line.needs}
        latest = (await self._engine.log.listing(limit=_PAGE)).runs
        runs = [run for run in latest if self._now - run.updated_at < JUST_NOW and run.id not in on_cards]
        runs = [run for run in runs if run.requests]
        nights = {run.id: await self._engine.log.find(run.parent or "") for run in runs if run.task}
        return [(run, ask) for run in runs for ask in asks_of(run, self._now, nights.get(run.id)) if ask.need is None][
            :10
        ]

    def _link(self, **changes: object) -> str:
        return "?" + urlencode({name: value for name, value in (self._asked | changes).items() if value})
