"""The run of a client's sub-agent, from the hook that sees it start to the moment that it is gone."""

from safepark.canonical import derived_id
from safepark.checks.caller import Caller
from safepark.core.log import events
from safepark.core.log.states import LIVE, WORKING
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.entry.begin import find_placement
from safepark.home.notes import read_note
from safepark.operations.endings import interrupt, save_work
from safepark.operations.finish import leftovers
from safepark.text import clip, outside_text


async def open_for_sub_agent(engine: Engine, caller: Caller, session: dict[str, str]) -> Run | None:
    """A sub-agent that is continued goes on with the run that it still has."""
    for run in await engine.log.runs(states=LIVE, conversation=session["id"], limit=1):
        return run
    above = await engine.log.runs(states=WORKING, conversation=session["within"], limit=1)
    if not above:
        return None
    parent, workspace = above[0], session.get("worktree", above[0].workspace)
    placement = await find_placement(engine, caller, workspace, declared=True, parent_id=parent.id)
    objective = f"Sub-agent {outside_text(session['kind']) or ''} of: {clip(parent.objective, 200)}"
    started = events.RunStarted(objective=objective, workspace=workspace, host=engine.host, automatic=True)
    async with engine.change(derived_id("run", session["id"], session["started"])) as draft:
        placement.open(draft, started)
        draft.observe(events.ConversationBound(**caller.joining()))
    return draft.run


async def after_its_sub_agent(engine: Engine, run: Run) -> None:
    """A run that a hook opened ends with its sub-agent, unless it has left something open."""
    assert run.conversation is not None
    session = read_note(str(engine.home), "session", run.conversation.id) or {}
    has_returned = "ended" in session
    if not run.automatic or run.waiters or run.recovery or run.requests_with("pending") or run.progress.started:
        await interrupt(engine, run, "Its sub-agent has gone, and left the run active.")
        return
    if not has_returned:
        await save_work(engine, run)
    finished = events.Finished(
        outcome="succeeded" if has_returned else "failed",
        summary=outside_text(session.get("said")) or "Its sub-agent has gone.",
        verdict_reason=f"its sub-agent {'returned' if has_returned else 'was cut off'} without calling finish_run",
        tally=await engine.workspace_of(run).final_changes(),
        **await leftovers(engine, run),
    )
    async with engine.change(run.id) as draft:
        if (draft.run.state, draft.run.owner) == ("active", run.owner):
            draft.observe(finished)
