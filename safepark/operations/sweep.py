"""Stopping what runs have left running once nobody works on them."""

from collections.abc import AsyncIterator

import psutil

from safepark.core.model import Run, State
from safepark.core.scene import Stopped
from safepark.core.states import header_of
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.workspace import Elsewhere
from safepark.operations.park import note_stopped, scene_lock
from safepark.remedies import Remedy


async def sweep_run(engine: Engine, run_id: str) -> list[Stopped]:
    run = await engine.log.load(run_id)
    if not engine.workspace_of(run).is_here:
        raise Elsewhere(run.host)
    if not _is_abandoned(engine, run):
        message = f"Run {run.id} is {run.state}, and only a finished or interrupted run is swept."
        raise Refusal("wrong_state", message, Remedy("park_or_abort_it", run_id=run.id), **header_of(run))
    return await _sweep(engine, run.id)


async def sweep_all(engine: Engine) -> dict[str, list[Stopped]]:
    """What was stopped, for each run that had left something."""
    finished = [run async for run in _runs(engine, "finished", since=psutil.boot_time()) if run.left_running]
    active = [run async for run in _runs(engine, "active")]
    swept = {run.id: await _sweep(engine, run.id) for run in finished + active}
    return {run_id: stopped for run_id, stopped in swept.items() if stopped}


async def _runs(engine: Engine, state: State, since: float = 0) -> AsyncIterator[Run]:
    page = await engine.log.listing(states=[state])
    while True:
        for run in page.runs:
            if run.updated_at.timestamp() < since:
                return
            yield run
        if page.rest is None:
            return
        page = await engine.log.listing(states=[state], before=page.rest)


async def _sweep(engine: Engine, run_id: str) -> list[Stopped]:
    async with scene_lock(engine, run_id):
        run = await engine.log.load(run_id)
        if not _is_abandoned(engine, run):
            return []
        stopped = await engine.workspace_of(run).sweep()
        await note_stopped(engine, run, stopped)
        return stopped


def _is_abandoned(engine: Engine, run: Run) -> bool:
    return run.state == "finished" or engine.workspace_of(run).is_interrupted()
