"""This module stops a run's processes, in a park or outside one."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from safepark.core.log import events
from safepark.core.model.run import Run
from safepark.core.model.scene import Stopped
from safepark.engine import Engine
from safepark.home.locks import locked
from safepark.host.processes.identity import is_alive

_LOGGED_PROCESSES = 200


def is_being_woken(run: Run) -> bool:
    """The agent of a wake carries the run's tag before it has resumed, and is no stray."""
    return run.wake is not None and is_alive(run.wake.process)


def scene_lock(engine: Engine, run_id: str) -> AbstractAsyncContextManager[None]:
    """It keeps a stop that is under way from meeting the processes of a later attempt."""
    return locked(engine.home, f"scene-{run_id}")


async def stop_processes_of(engine: Engine, run: Run) -> None:
    """Stop what the run owns, outside a park: after an abort, or between a supervisor's launches."""
    async with scene_lock(engine, run.id):
        if (await engine.log.load(run.id)).attempt == run.attempt:  # or they are the next attempt's
            await note_stopped(engine, run, await engine.workspace_of(run).stop(spare_agent=False))


async def note_stopped(engine: Engine, run: Run, stopped: Sequence[Stopped]) -> None:
    if run.live_park and run.live_park.scene:  # an earlier try has put the survivors on record
        stopped = [each for each in stopped if not each.survived]
    if stopped:
        async with engine.change(run.id) as draft:
            draft.observe(events.ProcessesStopped(processes=stopped[:_LOGGED_PROCESSES], count=len(stopped)))
