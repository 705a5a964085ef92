"""A client's sub-agent has a run from the hook that sees it start to the moment that it is gone."""

from safepark.canonical import derived_id
from safepark.checks.caller import Caller
from safepark.core.log import events
from safepark.core.log.states import LIVE, WORKING
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.entry.begin import find_placement
from safepark.home.notes import Session, session_of
from safepark.operations.finish import interrupt, prepare_finish
from safepark.text import clip, outside_text


async def open_for_sub_agent(engine: Engine, caller: Caller, session: Session) -> Run | None:
    """A sub-agent that is continued goes on with the run that it still has."""
    for run in await engine.log.runs(states=LIVE, conversation=session.id, limit=1):
        return run
    above = await engine.log.runs(states=WORKING, conversation=session.within, limit=1)
    if not above:
        return None
    parent, workspace = above[0], session.worktree or above[0].workspace
    placement = await find_placement(engine, caller, workspace, declared=True, parent_id=parent.id)
    objective = f"Sub-agent {outside_text(session.kind) or ''} of: {clip(parent.objective, 200)}"
    started = events.RunStarted(objective=objective, workspace=workspace, host=engine.host, automatic=True)
    async with engine.change(derived_id("run", session.id, session.started)) as draft:
        placement.open(draft, started)
        draft.observe(events.ConversationBound(**caller.joining()))
    return draft.run


async def after_its_sub_agent(engine: Engine, run: Run) -> None:
    """A run that a hook opened ends with its sub-agent, unless it has left something open."""
    assert run.conversation is not None
    session = session_of(engine.home, run.conversation.id)
    if not run.automatic or run.waiters or run.recovery or run.requests_with("pending") or run.progress.started:
        await interrupt(engine, run, "Its sub-agent has gone, and left the run active.")
        return
    summary = outside_text(session.said) or "Its sub-agent has gone."
    finish = await prepare_finish(engine, run, "succeeded" if session.ended else "failed", summary, run.latest_seals())
    if not (session.ended and run.seals):
        how = "returned" if session.ended else "was cut off"
        finish.judged.flaw = f"its sub-agent {how} without calling finish_run"
    async with engine.change(run.id) as draft:
        if (draft.run.state, draft.run.owner) == ("active", run.owner):
            finish.record(draft)
