"""A run's page: what is needed, what happened, the evidence, and the rest."""

import asyncio
import json
from math import ceil
from typing import Any

from starlette.requests import Request

from safepark.checks.seals import SealCheck
from safepark.control.hand import can_be_handed_over, other_agents
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import Run
from safepark.core.rules.routes import can_be_continued
from safepark.engine import Engine
from safepark.errors import not_found
from safepark.records import views
from safepark.records.checkpoints import choose_checkpoint, diff_at, list_checkpoints
from safepark.records.confirmations import approvals_at_a_handover, exact_subject
from safepark.records.park_record import overview, park_sections
from safepark.records.report import changes_of, report_of
from safepark.records.words import event_line, when_it_is_told
from safepark_server.web.asks import asks_of
from safepark_server.web.diff_view import (
    FILES_A_PAGE,
    Changed,
    Shown,
    changed_files,
    files_in,
    lines_of,
    shown_together,
)
from safepark_server.web.pages import number_in
from safepark_server.web.time_bar import Axis

_TIMELINE = 100
_INLINE_EVENT = 4000  # characters; a longer one has a page of its own


async def run_values(engine: Engine, run: Run, request: Request) -> dict[str, Any]:
    changes, diff = await changes_of(engine, run)
    report, files = await report_of(engine, run, changes), await changed_files(engine, run, diff)
    checks = {
        each.seal_id: SealCheck(each.differences, each.unchecked, len(each.differences) * each.moved_on)
        for each in report.gates
    }
    before = number_in(request, "before")
    last = run.seq if before is None else max(0, min(run.seq, before - 1))
    events = await engine.log.events(run.id, max(0, last - _TIMELINE), min(last, _TIMELINE))
    tasks = (
        [each for each in await engine.log.children_of(run.id) if asks_of(each, engine.clock.now())]
        if run.night
        else []
    )
    earlier_park = []
    if run.park and not run.live_park and run.outcome != "safe_stop":
        earlier_park = [each for each in park_sections(run, run.park, engine.clock.now()) if each.lines]
    return {
        "run": run,
        "report": report,
        "when_told": when_it_is_told(engine, run),
        "can_be_sent_back": not run.successor and _can_be_sent_back(run),
        "asks_of_tasks": {each.id: (each, asks_of(each, engine.clock.now(), run)) for each in tasks},
        "asks": asks_of(run, engine.clock.now(), await engine.log.find(run.parent or "") if run.task else None),
        "takers": list(await other_agents(engine, run)) if can_be_handed_over(engine, run) else [],
        "at_a_handover": approvals_at_a_handover(run),
        "axis": Axis.around(report.spans),
        "exact_subject": exact_subject,
        "files": await asyncio.to_thread(shown_together, files[:FILES_A_PAGE]),
        "file_count": len(files),
        "is_diff_gone": diff is None,
        "sections": await overview(engine, run, with_needs=False, checks=checks),
        "earlier_park": earlier_park,
        "events": [_event(each, _INLINE_EVENT) for each in reversed(events)],
        "is_timeline_open": before is not None,
    }


def _can_be_sent_back(run: Run) -> bool:
    return run.outcome == "succeeded" if run.night else bool(run.supervision or run.task or can_be_continued(run))


async def files_values(engine: Engine, run: Run, request: Request) -> dict[str, Any]:
    _, diff = await changes_of(engine, run)
    return await _page_of(await changed_files(engine, run, diff), request) | {"run": run, "address": "files"}


async def checkpoint_values(engine: Engine, run: Run, request: Request) -> dict[str, Any]:
    checkpoints = await list_checkpoints(engine, run)
    chosen = choose_checkpoint(run, checkpoints, str(request.path_params["number"]))
    diff = await diff_at(engine, run, checkpoints, chosen)
    return await _page_of(files_in(diff) if diff else [], request) | {
        "run": run,
        "address": f"checkpoints/{chosen.number}",
        "checkpoint": chosen.listed(run),
        "is_first": chosen.occasion == "start" or chosen == checkpoints[0],
        "is_gone": diff is None,
    }


async def _page_of(files: list[Changed], request: Request) -> dict[str, Any]:
    """Return a page of the files, or one file whole."""
    path = request.query_params.get("path")
    if path is not None:
        whole = [
            Shown(each, await asyncio.to_thread(lines_of, each), True) for each in files if each.change.path == path
        ]
        if not whole:
            raise not_found("changed file", path)
        return {"files": whole, "page": 1, "pages": 1}
    pages = max(1, ceil(len(files) / FILES_A_PAGE))
    page = max(1, min(number_in(request, "page") or 1, pages))
    shown = await asyncio.to_thread(shown_together, files[(page - 1) * FILES_A_PAGE : page * FILES_A_PAGE])
    return {"files": shown, "page": page, "pages": pages}


async def event_values(engine: Engine, run: Run, seq: int) -> dict[str, Any]:
    if not 1 <= seq <= run.seq:
        raise not_found("event", str(seq))
    (event,) = await engine.log.events(run.id, seq - 1, 1)
    return {"run": run, "event": _event(event, None)}


def _event(event: LoggedEvent, most: int | None) -> dict[str, Any]:
    is_whole = most is None or len(event.body) <= most
    whole = json.dumps(event.data, indent=2, ensure_ascii=False).split("\n") if is_whole else None
    return {**views.event_view(event), "at": event.at, "by": event.actor, "line": event_line(event), "whole": whole}
