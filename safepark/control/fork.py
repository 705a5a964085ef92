"""A fork is a new run from a point in another's log. It has its goal, progress and work, but no approval or seal."""

from safepark.core.log import events
from safepark.core.log.fold import apply
from safepark.core.model.reports import Account, Blocker
from safepark.core.model.run import Actor, Contract, Run
from safepark.core.model.scene import Scene
from safepark.engine import Engine
from safepark.errors import invalid
from safepark.operations.park import conclude
from safepark.operations.work import check_run_id, new_run_id
from safepark.records.checkpoints import list_checkpoints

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
}


async def fork_run(engine: Engine, run_id: str, person: Actor, at: int | None = None, new_id: str | None = None) -> Run:
    """The fork is born parked and released, so that one agent can pick it up with `resume_run`."""
    source = await engine.log.load(run_id)
    if at is not None:
        if not 1 <= at <= source.seq:
            raise invalid("at", f"run {run_id} has events 1 to {source.seq}")
        past = None
        async for event in engine.log.every_event(run_id):
            past = apply(past, event)
            if past.seq == at:
                source = past
                break
    saved = [
        each.work for each in await list_checkpoints(engine, source) if each.is_the_runs and each.occasion != "start"
    ]
    origin = f"{run_id}@{source.seq}"
    async with engine.change(check_run_id(new_id) if new_id else new_run_id(), person) as draft:
        if draft.exists:
            raise invalid("id", f"there is already a run {draft.run_id}")
        progress = source.progress.model_copy(update={"attempt": 0, "call": ""})
        draft.emit(events.RunStarted(**source.model_dump(include=_INHERITED), forked_from=origin, progress=progress))
        why = f"Forked from {origin}; no agent has taken it up yet."
        earlier = source.live_park.contract if source.live_park else Contract()
        draft.emit(
            events.StopDecided(
                outcome="blocked",
                recovery_skipped=True,
                blocker=Blocker(cause="environment", summary=why),
                account=Account(observed=[why]),
                contract=Contract(resume_at=earlier.resume_at, verify_first=earlier.verify_first),
            )
        )
        if saved:
            draft.observe(events.WorkSaved(work=saved[-1].model_copy(update={"occasion": "park", "differs": None})))
        conclude(draft, Scene(verdict="unverified", reason="a fork has run nothing, and leaves the workspace as it is"))
        draft.emit(events.Released(note=why))
    return draft.run
