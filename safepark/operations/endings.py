"""What is done however an agent's work has ended: it is saved, and a run that was left says so."""

from datetime import datetime

from safepark.core.log import events
from safepark.core.log.states import IN_PARK
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.operations.finish import leftovers


async def save_work(engine: Engine, run: Run) -> Run:
    """Unless a park does that."""
    if run.state in IN_PARK or run.outcome == "safe_stop":
        return run
    work = await engine.workspace_of(run).save_as_it_is()
    if work is None:
        return run
    async with engine.change(run.id) as draft:
        is_news = work.tally != draft.run.tally or work.model_copy(update={"tally": None}) != draft.run.work
        if draft.run.state not in IN_PARK and is_news:
            draft.observe(events.WorkSaved(work=work))
    return draft.run


async def interrupt(engine: Engine, run: Run, why: str, last_seen: datetime | None = None) -> Run:
    """Nothing is stopped, and any agent may take the run over."""
    await save_work(engine, run)
    left = await leftovers(engine, run)
    async with engine.change(run.id) as draft:
        if (draft.run.state, draft.run.owner, draft.run.attempt) == ("active", run.owner, run.attempt):
            draft.observe(events.Interrupted(why=why, left_running=left["left_running"] or None, last_seen=last_seen))
    return draft.run
