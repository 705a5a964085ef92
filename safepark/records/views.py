"""These views show runs and waiters as JSON, for tools, resources, commands and routes alike."""

import math
from collections import Counter
from datetime import UTC, datetime
from typing import Any, cast

from safepark.canonical import plain
from safepark.checks.kind import kind_of
from safepark.checks.seals import export_seal, logged_envelope
from safepark.clock import stamp
from safepark.core.log.logged import LoggedEvent
from safepark.core.log.states import IN_PARK, RULES, header_of
from safepark.core.model.conditions import Observation
from safepark.core.model.run import Run, Waiter
from safepark.core.rules.host_tasks import pending_on_its_host
from safepark.core.rules.needs import Need, needs_of
from safepark.core.rules.schedule import checks_allowed, describe_backoff
from safepark.core.rules.verdict import joined_proof
from safepark.engine import Engine
from safepark.errors import invalid
from safepark.host.keys import statement_of
from safepark.records.shapes import (
    EventView,
    NeedView,
    RunDetails,
    RunPage,
    RunSummary,
    ScheduleView,
    StoredFields,
    TracePage,
    WaiterView,
)
from safepark.records.uris import run_uri
from safepark.store.catalog import NEEDS_NOBODY, Place, Query
from safepark.store.hosts import Host, known_hosts
from safepark.text import clip

PAGE = 50
TRACE_PAGE = 200
_TRACE_PAGE_CHARACTERS = 200_000
_INBOX_GROUP = 200
_GROUPS = {"working": "active", "waiting": "waiting", "parked": "waiting", "interrupted": "interrupted"}


def summary(engine: Engine, run: Run) -> RunSummary:
    outcome = run.outcome
    awaited = [each.operation for each in run.waiters.values()]
    if run.live_park:
        outcome = run.live_park.outcome
        awaited = [each.describe() for each in run.live_park.contract.when]
    return {
        **header_of(run),
        "interrupted": run.state == "active" and engine.workspace_of(run).is_interrupted(),
        "objective": clip(run.objective, 200),
        "workspace": run.workspace,
        "host": run.host,
        "outcome": outcome,
        "verdict": run.verdict,
        "updated_at": stamp(run.updated_at),
        "last_progress": clip(run.progress.latest or "", 160) or None,
        "awaits": clip("; ".join(awaited), 160) or None,
        "needs": [_need_view(need._replace(what=clip(need.what, 240))) for need in needs_of(run)[:1]],
        "parent": run.parent,
        "repository": run.place,
        "branch": run.latest_branch,
        "token": run.owner.describe() if run.owner and run.token else None,
        "pending": pending_on_its_host(run, engine.is_host_of(run)),
    }


def _need_view(need: Need) -> NeedView:
    return {"action": need.action, "what": need.what, "command": need.command, "target": need.target}


async def details(engine: Engine, run: Run) -> RunDetails:
    stored = cast(StoredFields, run.model_dump(mode="json", include=set(StoredFields.__annotations__)))
    return {
        **summary(engine, run),
        **stored,
        "objective": run.objective,
        "needs": [_need_view(need) for need in needs_of(run)],
        "progress": run.progress.model_dump(mode="json", exclude={"call"}),
        "waiters": [await describe_waiter(engine, each) for each in run.waiters.values() if not each.fired],
        "fired": [await describe_waiter(engine, each) for each in run.fired_waiters],
        "requests": [each.model_dump(mode="json", exclude={"key", "blocker_key"}) for each in run.requests.values()],
        "proof": joined_proof(list(run.proofs.values())),
        "seals": plain([each.model_copy(update={"proof": None}) for each in run.seals.values()]),
        "instruments": plain(list(run.instruments.values())),
        "children": [summary(engine, each) for each in await engine.log.children_of(run.id)],
        "transcripts": [each.transcript for each in run.conversations if each.transcript],
        "events": run.seq,
        "park_uri": run_uri(run.id, "park") if run.park else None,
        "trace_uri": run_uri(run.id, "trace"),
    }


async def list_runs(
    engine: Engine,
    state: str | None = None,
    workspace: str | None = None,
    cursor: str | None = None,
    limit: int = PAGE,
    needs_person: bool = False,
) -> RunPage:
    """`state` may also be `interrupted`, which is a view of the active runs."""
    states = {None: [], "interrupted": ["active"]}.get(state, [state or ""])
    listing = await engine.log.listing(
        states=states,
        workspace=workspace,
        before=None if cursor is None else _position(cursor),
        limit=limit,
        needs_person=needs_person,
    )
    page = RunPage(runs=[summary(engine, run) for run in listing.runs])
    if state == "interrupted":
        page["runs"] = [each for each in page["runs"] if each["interrupted"]]
    if listing.rest:
        page["cursor"] = "{!r}/{}".format(*listing.rest)
    if listing.newer:
        page["needs_upgrade"] = listing.newer
    return page


async def list_for_a_person(engine: Engine, query: Query, limit: int | None, cursor: str | None = None) -> RunPage:
    """Those that need a person are taken first. With no `limit`, all of them are, and then a page of the rest."""
    counts = await engine.catalog.counts(query)
    needy = sum(number for (needs_person, _), number in counts.items() if needs_person)
    listing = await engine.catalog.page(query, limit or needy + PAGE, after=_place(cursor) if cursor else None)
    runs = sorted(listing.runs, key=lambda run: (run.updated_at, run.id), reverse=True)
    page = RunPage(runs=[summary(engine, run) for run in runs], total=counts.total(), needing_a_person=needy)
    if listing.rest:  # Past the runs that need a person, it is one that `list_runs` takes too.
        rank, moment, run_id = listing.rest
        page["cursor"] = f"{moment!r}/{run_id}" if rank == NEEDS_NOBODY else f"{rank}:{moment!r}/{run_id}"
    if listing.newer:
        page["needs_upgrade"] = listing.newer
    return page


def _place(cursor: str) -> Place:
    if cursor[:2] in ("0:", "1:"):
        return Place(int(cursor[0]), *_position(cursor[2:]))
    return Place(NEEDS_NOBODY, *_position(cursor))


def _position(cursor: str) -> tuple[float, str]:
    moment, _, run_id = cursor.partition("/")
    try:
        if run_id.isprintable() and run_id and math.isfinite(float(moment)):
            return float(moment), run_id
    except ValueError:
        pass
    raise invalid("cursor", "it is not one that a listing gave")


async def inbox(engine: Engine) -> dict[str, Any]:
    """Return what needs a person, the longest wait first; then the rest, the latest first. `totals` counts them all."""
    totals = Counter[str]()
    for (needs_person, standing), number in (await engine.catalog.counts(Query())).items():
        totals["needs_person" if needs_person else _GROUPS.get(standing, "finished")] += number
    needy = (await engine.log.listing(needs_person=True, limit=_INBOX_GROUP)).runs
    groups: dict[str, Any] = {"needs_person": [summary(engine, run) for run in reversed(needy)]}
    groups |= {"waiting": [], "active": [], "interrupted": [], "finished": [], "needs_upgrade": []}
    listed = {run.id for run in needy}
    for state in ("stopping", "parked", "waiting", "active", "finished"):
        listing = await engine.log.listing(states=[state], limit=20 if state == "finished" else _INBOX_GROUP)
        groups["needs_upgrade"] += listing.newer
        for run in listing.runs:
            if run.id not in listed:
                view = summary(engine, run)
                groups[_group_of(view)].append(view)
    silent = [{"host": host.name, "seen_at": stamp(host.seen_at)} for host in await silent_hosts(engine)]
    return groups | {"silent_hosts": silent, "totals": dict(totals)}


async def silent_hosts(engine: Engine) -> list[Host]:
    if not engine.database.shared:
        return []
    return [host for host in await known_hosts(engine.database, engine.clock.now()) if host.silent]


def _group_of(view: RunSummary) -> str:
    if view["interrupted"]:
        return "interrupted"
    if view["state"] in IN_PARK:
        return "waiting"
    return view["state"]


def event_view(event: LoggedEvent) -> EventView:
    source = RULES[event.type].source
    if source == "reported" and event.actor.kind != "agent":
        source = "decided" if event.actor.kind == "person" else "observed"
    return {
        "seq": event.seq,
        "type": event.type,
        "at": plain(event.at),
        "attempt": event.attempt,
        "source": source,
        "actor": plain(event.actor),
        "data": event.data,
        "hash": event.hash,
    }


async def trace_page(engine: Engine, run: Run, after: int = 0) -> TracePage:
    events, size = [], 0
    for event in await engine.log.events(run.id, min(after, run.seq), TRACE_PAGE):
        events.append(event_view(event))
        size = size + len(event.body)
        if size > _TRACE_PAGE_CHARACTERS:
            break
    last = events[-1]["seq"] if events else run.seq
    return {
        "run_id": run.id,
        "events": events,
        "next": f"{run_uri(run.id, 'trace')}?after={last}" if last < run.seq else None,
    }


async def seal_view(engine: Engine, seal_id: str) -> dict[str, Any]:
    run = await engine.log.run_holding("seal", seal_id)
    envelope = await logged_envelope(engine, run, seal_id)
    return {
        "seal_id": seal_id,
        "run_id": run.id,
        **run.seals[seal_id].model_dump(mode="json", exclude={"id", "seq", "proof"}),
        "statement": statement_of(envelope),
        "envelope": envelope,
        "envelope_path": str(await export_seal(engine, run, seal_id)),
    }


async def describe_waiter(engine: Engine, waiter: Waiter, just_seen: Observation | None = None) -> WaiterView:
    condition, seen = waiter.condition, waiter.observed
    schedule = ScheduleView(
        checks_made=1,
        checks_allowed=checks_allowed(condition, waiter.deadline - waiter.registered_at),
        backoff=describe_backoff(condition),
        next_check=None,
    )
    watch = None if waiter.fired else await engine.watches.checked(waiter.id)
    if watch:
        seen = watch.observed or seen
        schedule["checks_made"] += watch.checks
        schedule["next_check"] = stamp(datetime.fromtimestamp(watch.due_at, UTC))
    seen = just_seen or seen
    return {
        "waiter_id": waiter.id,
        "operation": waiter.operation,
        "condition": plain(condition.spec),
        "reading": kind_of(condition).reading,
        "on_wake": waiter.on_wake,
        "must_not": waiter.must_not,
        "last_evidence": waiter.last_evidence,
        "observed": {"status": seen.status, "detail": seen.detail, "at": stamp(seen.at)},
        "deadline": stamp(waiter.deadline),
        "schedule": schedule,
    }
