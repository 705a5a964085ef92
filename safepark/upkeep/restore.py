"""This module rebuilds the work that was last saved of a run, in a new folder."""

import asyncio
import os
from pathlib import Path

from safepark.core.log import events
from safepark.core.model.run import Run
from safepark.core.model.scene import SavedWork
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.files.manifest import Manifest
from safepark.host.snapshots.restore import Restored, Restorer
from safepark.remedies import Remedy


async def restore_work(engine: Engine, run_id: str, into: Path, clone: Path | None = None) -> Restored:
    """`clone` is another copy of the repository, for when the parked one is gone."""
    work = await _latest_work(engine, await engine.log.load(run_id))
    manifest = Manifest(await engine.snapshots.get(work.manifest))
    if os.path.lexists(into) and (not into.is_dir() or any(into.iterdir())):
        raise invalid("into", f"{into} exists and is not an empty folder; restore never overwrites")
    await engine.snapshots.bring(manifest.content_digests())
    into.mkdir(parents=True, exist_ok=True)
    return await asyncio.to_thread(Restorer(engine.snapshots, manifest, into.resolve(), clone).run)


async def _latest_work(engine: Engine, run: Run) -> SavedWork:
    saves = await saved_work(engine, run.id)
    if not saves:
        raise Refusal("not_found", f"Run {run.id} has no saved work.", Remedy("park_to_save_work"))
    return saves[-1]


async def saved_work(engine: Engine, run_id: str) -> list[SavedWork]:
    """List its saves, the earliest first."""
    saves = [logged.event async for logged in engine.log.every_event(run_id, of_type=events.WorkSaved.type)]
    return [each.work for each in saves if isinstance(each, events.WorkSaved)]
