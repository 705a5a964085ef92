"""What happened in a run, or in all runs of a day, from what the server saw."""

from datetime import datetime, timedelta
from typing import Any

from safepark.checks.seals import try_seal
from safepark.core.log import events
from safepark.core.log.logged import LoggedEvent
from safepark.core.log.states import LIVE
from safepark.core.model.record import Record
from safepark.core.model.run import Message, Request, Run
from safepark.core.model.scene import ChangeSummary
from safepark.core.model.spending import Spent
from safepark.core.rules.host_tasks import pending_on_its_host
from safepark.core.rules.needs import needs_of
from safepark.core.rules.standing import FINISHED, Standing
from safepark.core.rules.verdict import joined_proof
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.snapshots.diff import Diff
from safepark.records.checkpoints import ListedCheckpoint, list_checkpoints
from safepark.records.claims import Evidence, contradictions
from safepark.records.evidence import evidence_of, in_a_few_words, not_checked
from safepark.records.history import (
    Attempt,
    GateResult,
    Phase,
    Span,
    attempts_of,
    gate_results,
    seconds_spent,
    spans_of,
)
from safepark.records.moved_on import Workspaces
from safepark.records.night import Morning, Needed, morning_of
from safepark.records.views import silent_hosts
from safepark.records.words import awaited_by, branch_now, is_at_work, standing_in_words, standing_now
from safepark.store.catalog import Query
from safepark.text import clip, name_some

DAY = timedelta(hours=24)
_MOST_RUNS = 1000
_LOOKED_AT = 50


class Line(Record):
    """A run in the overview."""

    run_id: str
    objective: str
    parent: str | None
    host: str
    repository: str | None
    branch: str | None
    state: str
    outcome: str | None
    verdict: str
    standing: Standing
    in_words: str
    needs: list[Needed]
    awaits: list[str]
    children_needing_a_person: list[str]
    pending: list[str]  # on its host
    token: str | None
    last_progress: str | None
    summary: str | None  # the agent's word, if `summary_by` says so
    summary_by: str | None
    contradictions: list[str]
    changes: ChangeSummary | None
    moved_on: str | None = None  # This says how the workspace differs from the state that was judged.
    unsaved: str | None  # This says why its work is not saved.
    spent: Spent
    follows: str | None
    successor: str | None
    began: datetime
    updated_at: datetime
    seconds: dict[Phase, float]
    spans: list[Span]


class Report(Line):
    verdict_reason: str | None
    proof: dict[str, Any] | None
    shown_by: str  # This says in a few words what proves it.
    evidence: list[str]
    not_checked: list[str]
    gates: list[GateResult]
    gates_never_run: list[str]
    last_test: events.SeenCommand | None
    decisions: list[Request]
    attempts: list[Attempt]
    checkpoints: list[ListedCheckpoint]
    handovers: list[str]
    messages: list[Message]
    last_words: str | None
    log: str | None
    still_running: list[str]
    children: list[Line]
    morning: Morning | None = None  # A night has one.


class Overview(Record):
    since: datetime
    nights: list[Report]
    runs: list[Line]
    total: int
    needing_a_person: int
    earlier_needing_a_person: int  # which `since` leaves out
    needs_upgrade: list[str]
    silent_hosts: list[str]


async def line_of(engine: Engine, run: Run, look: bool = False, workspaces: Workspaces | None = None) -> Line:
    """The changes of a run that is at work are known only with a `look` at its files."""
    changes = run.tally
    if is_at_work(run):
        changes = (await changes_of(engine, run))[0] if look else None
    ending = await _ending_of(engine, run)
    gates = await gate_results(engine, run) if run.state == "finished" else []
    line = await _line(engine, run, ending, Evidence(changes, gates, _last_test(ending)))
    line.moved_on = await workspaces.moved_on(run) if workspaces else None
    return line


async def _line(engine: Engine, run: Run, ending: LoggedEvent | None, evidence: Evidence) -> Line:
    standing, spans = standing_now(engine, run), await spans_of(engine, run)
    summary_by = _author(run, ending)
    return Line(
        run_id=run.id,
        objective=run.objective,
        parent=run.parent,
        host=run.host,
        repository=run.place,
        branch=await branch_now(engine, run),
        state=run.state,
        outcome=run.outcome,
        verdict=run.verdict,
        standing=standing,
        in_words=standing_in_words(run, standing),
        needs=[Needed(**need._asdict()) for need in needs_of(run)],
        awaits=awaited_by(run),
        children_needing_a_person=[]
        if run.night or run.state == "finished"
        else [each.id for each in await engine.log.children_of(run.id) if needs_of(each)],
        pending=pending_on_its_host(run, engine.is_host_of(run)),
        token=run.owner.describe() if run.owner and run.token else None,
        last_progress=clip(run.progress.latest or "", 300) or None,
        summary=run.summary,
        summary_by=summary_by,
        contradictions=contradictions(run, evidence) if summary_by in (None, "agent") else [],
        changes=evidence.changes,
        unsaved=run.unsaved,
        spent=run.spent,
        follows=run.follows,
        successor=run.successor,
        began=run.created_at,
        updated_at=run.updated_at,
        seconds=seconds_spent(spans),
        spans=spans,
    )


async def _ending_of(engine: Engine, run: Run) -> LoggedEvent | None:
    if run.state != "finished":
        return None
    endings = [events.Finished.type, events.Aborted.type, events.SafeStopped.type]
    return next(iter(await engine.log.events(run.id, limit=1, of_type=endings)), None)


def _last_test(ending: LoggedEvent | None) -> events.SeenCommand | None:
    event = ending.event if ending else None
    return event.last_test if isinstance(event, events.Finished) else None


def _author(run: Run, ending: LoggedEvent | None) -> str | None:
    if ending is None:
        return None
    if run.outcome == "safe_stop" and run.park:
        return (run.park.made_final_by or run.park.by).kind
    return "agent" if run.automatic and ending.actor.kind == "server" else ending.actor.kind


async def changes_of(engine: Engine, run: Run) -> tuple[ChangeSummary | None, Diff | None]:
    """As they are now while it works, and otherwise as it left them. The diff is None once `gc` has dropped it."""
    if is_at_work(run):
        return await engine.checkpoints_of(run).summary() or (None, Diff())
    if run.tally is None or run.tally.diff is None:
        return run.tally, Diff()
    try:
        return run.tally, Diff.model_validate_json(await engine.snapshots.get(run.tally.diff))
    except Refusal as refusal:
        if refusal.code != "not_found":
            raise
        return run.tally, None


async def report_of(engine: Engine, run: Run, changes: ChangeSummary | None) -> Report:
    """It checks each seal, and looks for the run's processes."""
    ending, gates = await _ending_of(engine, run), await gate_results(engine, run)
    for result in gates:
        if result.seal_id:
            check = await try_seal(engine, run, result.seal_id)
            result.differences, result.unchecked = check.differences, check.unchecked
            result.moved_on = check.has_only_moved_on(run)
    line = await _line(engine, run, ending, Evidence(changes, gates, _last_test(ending)))
    since_sealed = [each for result in gates if result.moved_on for each in result.differences]
    line.moved_on = await Workspaces(engine).moved_on(run) or name_some(since_sealed) or None
    proofs = list(run.proofs.values())
    return Report(
        **dict(line),
        verdict_reason=run.verdict_reason,
        proof=joined_proof(proofs),
        shown_by=in_a_few_words(proofs),
        evidence=evidence_of(proofs),
        not_checked=not_checked(proofs, run.done_when, run.judged.open_boxes if run.judged else None)
        if run.outcome == "succeeded"
        else [],
        gates=gates,
        gates_never_run=[name for name in engine.settings_for(run).gates if all(name != each.gate for each in gates)],
        last_test=_last_test(ending),
        decisions=[each for each in run.requests.values() if each.status != "pending" and not each.of_run],
        attempts=await attempts_of(engine, run),
        checkpoints=[each.listed(run) for each in await list_checkpoints(engine, run)],
        handovers=run.handovers,
        messages=run.messages,
        last_words=run.last_words,
        log=run.log,
        still_running=await _still_running(engine, run),
        children=[await line_of(engine, each) for each in ([] if run.night else await engine.log.children_of(run.id))],
        morning=await morning_of(engine, run) if run.night else None,
    )


async def _still_running(engine: Engine, run: Run) -> list[str]:
    workspace = engine.workspace_of(run)
    if not workspace.is_here:
        return [f"{line} (when host {run.host} last looked)" for line in run.left_running] or [
            f"Only host {run.host} can tell."
        ]
    return [f"{each.label}: {each.command}" for each in await workspace.still_running()]


async def overview_of(engine: Engine, since: datetime | None = None) -> Overview:
    """By default the last day, and every run that is live or needs a person, however old."""
    catalog, start = engine.catalog, since or engine.clock.now() - DAY
    queries = [Query(since=since, needs_person=True), Query(since=since, needs_person=False, states=LIVE)]
    queries.append(Query(since=start, needs_person=False, standings=FINISHED))
    totals = [(await catalog.counts(query)).total() for query in queries]
    runs, newer = list[Run](), []
    for query in queries:
        listing = await catalog.page(query, _MOST_RUNS - len(runs))
        runs += listing.runs
        newer += listing.newer
    workspaces = Workspaces(engine)
    lines = [await line_of(engine, run, True, workspaces) for run in runs[:_LOOKED_AT]]
    return Overview(
        since=start,
        nights=[await report_of(engine, run, None) for run in runs if run.night and not run.successor],
        runs=lines + [await line_of(engine, run) for run in runs[_LOOKED_AT:]],
        total=sum(totals),
        needing_a_person=totals[0],
        earlier_needing_a_person=(await catalog.counts(Query(needs_person=True))).total() - totals[0],
        needs_upgrade=newer,
        silent_hosts=[host.name for host in await silent_hosts(engine)],
    )
