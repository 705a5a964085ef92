"""A fork or a successor is a new run with another's goal, start, progress and work, but no approval or seal."""

from collections.abc import Sequence

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.fold import apply
from safepark.core.log.states import wrong_state
from safepark.core.model.loop import LoopTerms
from safepark.core.model.reports import Account, Blocker
from safepark.core.model.run import Actor, Contract, Run
from safepark.core.model.scene import SavedWork, Scene
from safepark.core.rules.messages import leave_message
from safepark.core.rules.rounds import started_again
from safepark.core.rules.terms import inherit
from safepark.engine import Engine
from safepark.entry.tokens import follow_tokens
from safepark.errors import Refusal, invalid
from safepark.home import write_whole
from safepark.home.commands import launch_file, origin_file
from safepark.host.processes.identity import ticks_now
from safepark.loop.handover import supervisor_of
from safepark.operations.park import conclude
from safepark.operations.work import check_run_id, new_run_id
from safepark.records.checkpoints import list_checkpoints
from safepark.remedies import Remedy

CHANGES = "a request for changes"
_INHERITED = {"objective", "workspace", "host", "done_when", "mandate", "mandate_by", "capabilities"}
_INHERITED |= {
    "added_limits",
    "set_done_when",
    "project",
    "repository",
    "branch",
    "beginning",
    "own_beginning",
    "root",
    "outputs",
    "came_from",
}


async def fork_run(engine: Engine, run_id: str, person: Actor, at: int | None = None, new_id: str | None = None) -> Run:
    """The fork is born parked and released, so that one agent can pick it up with `resume_run`."""
    source = await engine.log.load(run_id)
    if source.night:
        raise invalid("RUN", f"{run_id} is a night, which no agent can take up; fork one of its tasks")
    owner = source.owner if source.token else None  # A fork is as private as its source is now.
    if at is not None:
        if not 1 <= at <= source.seq:
            raise invalid("at", f"run {run_id} has events 1 to {source.seq}")
        past = None
        async for event in engine.log.every_event(run_id):
            past = apply(past, event)
            if past.seq == at:
                source = past
                break
    saved = await _saved_work(engine, source)
    origin = f"{run_id}@{source.seq}"
    async with engine.change(check_run_id(new_id) if new_id else new_run_id(), person) as draft:
        if draft.exists:
            raise invalid("id", f"there is already a run {draft.run_id}")
        progress = source.progress.model_copy(update={"attempt": 0, "call": ""})
        inherited = source.model_dump(include=_INHERITED)
        draft.emit(events.RunStarted(**inherited, owner=owner, forked_from=origin, progress=progress))
        why = f"Forked from {origin}; no agent has taken it up yet."
        _park_at_birth(draft, why, source.live_park.contract if source.live_park else Contract(), saved)
        draft.emit(events.Released(note=why))
    if owner:
        await follow_tokens(engine)
    return await engine.log.load(draft.run_id)


def _park_at_birth(draft: Draft, why: str, earlier: Contract, work: list[SavedWork]) -> None:
    draft.emit(
        events.StopDecided(
            outcome="blocked",
            recovery_skipped=True,
            blocker=Blocker(cause="environment", summary=why),
            account=Account(observed=[why]),
            contract=Contract(resume_at=earlier.resume_at, verify_first=earlier.verify_first),
        )
    )
    for each in work:
        draft.observe(events.WorkSaved(work=each.model_copy(update={"occasion": "park", "differs": None})))
    conclude(draft, Scene(verdict="unverified", reason="it has run nothing, and leaves the workspace as it is"))


def require_sendable(run: Run, note: str | None) -> str:
    if run.successor:
        message = f"Run {run.id} has been sent back already, as {run.successor}."
        raise Refusal("already_resumed", message, Remedy("go_on_with_its_successor", run_id=run.successor))
    if not note:
        raise wrong_state(run, Remedy("give_it_a_note", run_id=run.id))
    return note


async def open_successor(
    engine: Engine,
    source: Run,
    person: Actor,
    terms: LoopTerms | None,
    note: str | None,
    parent: str | None = None,
    first: Sequence[events.Event] = (),
) -> Run:
    """It is born parked, in the same conversation and with the same command, for a retry to start."""
    stem, count = source.id.rpartition(".")[0] if source.follows else source.id, 2
    while await engine.log.find(run_id := f"{stem[:90]}.{count}"):
        count += 1
    for file_of in (launch_file, origin_file):
        if file_of(engine.home, source.id).exists():
            write_whole(file_of(engine.home, run_id), file_of(engine.home, source.id).read_bytes())
    progress = source.progress.model_copy(update={"attempt": 0, "call": ""})
    inherited = source.model_dump(include=_INHERITED)
    async with engine.change(run_id, person) as draft:
        draft.emit(events.RunStarted(**inherited, follows=source.id, parent=parent, progress=progress))
        for event in first:
            draft.emit(event)
        inherit(draft, [source])
        if source.conversation:
            conversation = source.conversation.model_copy(update={"since": ticks_now()})
            draft.observe(events.ConversationBound(conversation=conversation, ticks=conversation.since))
        why = f"A person has asked for changes to run {source.id}."
        _park_at_birth(draft, why, Contract(), await _saved_work(engine, source))
        leave_message(draft, note, CHANGES)
        if source.loop and terms:
            draft.emit(started_again(source.loop, terms, supervisor_of(run_id, None)))
            draft.emit(events.LoopEnded(why=why))
    async with engine.change(source.id, person) as earlier:
        earlier.emit(events.SentBack(successor=run_id))
    return draft.run


async def _saved_work(engine: Engine, run: Run) -> list[SavedWork]:
    """Return its latest, if it has any."""
    checkpoints = await list_checkpoints(engine, run)
    return [each.work for each in checkpoints if each.is_the_runs and each.occasion != "start"][-1:]
