"""A sweep stops what runs have left running once nobody works on them."""

import psutil

from safepark.core.log.states import header_of
from safepark.core.model.run import Run
from safepark.core.model.scene import Stopped
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.schedule import may_fall_due
from safepark.engine import Engine
from safepark.entry.stopping import note_stopped, scene_lock
from safepark.errors import Refusal
from safepark.remedies import Remedy


async def sweep_run(engine: Engine, run_id: str) -> list[Stopped]:
    run = await engine.log.load(run_id)
    if not _is_abandoned(engine, run):
        message = f"Run {run.id} is {run.state}, and only a finished or interrupted run is swept."
        raise Refusal("wrong_state", message, Remedy("park_or_abort_it", run_id=run.id), **header_of(run))
    return await _sweep(engine, run.id)


async def sweep_all(engine: Engine) -> dict[str, list[Stopped]]:
    """Return what was stopped, for each run that had left something. Where that is up to another host, nothing yet."""
    candidates = [run async for run in engine.log.every_run("active")]
    booted_at = 0 if engine.database.shared else psutil.boot_time()
    async for run in engine.log.every_run("finished"):
        if run.updated_at.timestamp() < booted_at:  # nothing that it or an earlier one left can be alive
            break
        if run.left_running:
            candidates.append(run)
    swept = {}
    for run in candidates:
        stopped = await _sweep(engine, run.id)
        if stopped or (run.left_running and not engine.is_host_of(run)):
            swept[run.id] = stopped
    return swept


async def _sweep(engine: Engine, run_id: str) -> list[Stopped]:
    async with scene_lock(engine, run_id):
        run = await engine.log.load(run_id)
        if not _is_abandoned(engine, run):
            return []
        if not engine.is_host_of(run) and may_fall_due(run):
            async with engine.change(run.id) as draft:
                leave_to_its_host(draft, "sweep")
        stopped = await engine.workspace_of(run).sweep()
        await note_stopped(engine, run, stopped)
        return stopped


def _is_abandoned(engine: Engine, run: Run) -> bool:
    return run.state == "finished" or engine.workspace_of(run).is_interrupted()
