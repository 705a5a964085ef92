"""Runs, park records, traces, briefs and seals by URI."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from safepark.core.log.states import IN_PARK
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.errors import not_found
from safepark.records import views
from safepark.records.brief import brief_now
from safepark.records.park_record import park_json, park_markdown
from safepark.records.uris import INBOX_URI, RUNS_URI, run_uri, seal_uri

JSON, MARKDOWN = "application/json", "text/markdown"
_RUN_PAGE = re.compile(rf"{RUNS_URI}/([^/?]+)(?:/(park|park\.md|brief|trace)(?:(?<=trace)\?after=(\d{{1,9}}))?)?")


class Listed(NamedTuple):
    uri: str
    name: str
    description: str
    mime_type: str


FIXED = (
    Listed(RUNS_URI, "runs", "The latest runs. Add ?cursor= for the next page.", JSON),
    Listed(INBOX_URI, "inbox", "Runs by what they need: a person first.", JSON),
)
TEMPLATES = (
    Listed(run_uri("{id}"), "run", "A run's state, progress, waiters, requests and seals.", JSON),
    Listed(run_uri("{id}", "park"), "park record", "The latest park, with observed and reported facts apart.", JSON),
    Listed(run_uri("{id}", "park.md"), "park record (Markdown)", "The latest park, for a person.", MARKDOWN),
    Listed(run_uri("{id}", "trace"), "trace", "The run's events, in pages; `next` is the following page.", JSON),
    Listed(
        run_uri("{id}", "brief"), "brief", "What an agent needs for a cold start. Reading it resumes nothing.", MARKDOWN
    ),
    Listed(seal_uri("{id}"), "seal", "A seal's statement and signed envelope.", JSON),
)


async def listed(engine: Engine) -> list[Listed]:
    """Clients do not expand templates, so the records of the runs that are parked now are listed too."""
    parked = (await engine.log.listing(states=IN_PARK, limit=views.PAGE)).runs
    return [
        *FIXED,
        *(
            Listed(run_uri(run.id, "park.md"), f"park record of {run.id}", run.objective[:120], MARKDOWN)
            for run in parked
        ),
    ]


async def read(engine: Engine, uri: str) -> tuple[str, str]:
    """The text and its media type."""
    content = await _content(engine, uri)
    if isinstance(content, str):
        return (content, MARKDOWN)
    return (json.dumps(content, ensure_ascii=False), JSON)


def uris_of(run_id: str) -> list[str]:
    return [run_uri(run_id, page) for page in ("", "park", "park.md", "trace", "brief")]


async def _content(engine: Engine, uri: str) -> str | Mapping[str, Any]:
    if uri == RUNS_URI or uri.startswith(f"{RUNS_URI}?cursor="):
        return await views.list_runs(engine, cursor=uri.partition("=")[2] or None)
    if uri == INBOX_URI:
        return await views.inbox(engine)
    if uri.startswith(seal_uri("")):
        return await views.seal_view(engine, uri.removeprefix(seal_uri("")))
    found = _RUN_PAGE.fullmatch(uri)
    if found is None:
        raise not_found("resource", uri)
    return await _run_page(engine, await engine.log.load(found[1]), found[2], after=int(found[3] or 0))


async def _run_page(engine: Engine, run: Run, page: str | None, after: int) -> str | Mapping[str, Any]:
    match page:
        case "park":
            return park_json(run)
        case "park.md":
            return park_markdown(run, engine.clock.now())
        case "brief":
            return await brief_now(engine, run)
        case "trace":
            return await views.trace_page(engine, run, after)
    return await views.details(engine, run)
