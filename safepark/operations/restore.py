"""Rebuilding the work of a run's latest park in a new folder."""

import asyncio
import os
from pathlib import Path

from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.snapshots.manifest import Manifest
from safepark.host.snapshots.restore import Restored, Restorer
from safepark.remedies import Remedy


async def restore_work(engine: Engine, run_id: str, into: Path, clone: Path | None = None) -> Restored:
    """`clone` is another copy of the repository, for when the parked one is gone."""
    run = await engine.log.load(run_id)
    work = run.park.work if run.park else None
    if work is None:
        saves = [event async for event in engine.log.every_event(run_id, of_type="work_saved")]
        if not saves:
            raise Refusal("not_found", f"Run {run_id} has no saved work.", Remedy("park_to_save_work"))
    manifest = Manifest(await engine.snapshots.get(work.manifest if work else saves[-1].data["work"]["manifest"]))
    if os.path.lexists(into) and (not into.is_dir() or any(into.iterdir())):
        raise invalid("into", f"{into} exists and is not an empty folder; restore never overwrites")
    await engine.snapshots.bring(manifest.content_digests())
    into.mkdir(parents=True, exist_ok=True)
    return await asyncio.to_thread(Restorer(engine.snapshots, manifest, into.resolve(), clone).run)
