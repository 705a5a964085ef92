"""This module rebuilds one of a run's checkpoints in a new folder."""

import asyncio
import os
from pathlib import Path

from safepark.engine import Engine
from safepark.errors import invalid
from safepark.host.snapshots.restore import Restored, Restorer
from safepark.records.checkpoints import choose_checkpoint, list_checkpoints


async def restore_work(
    engine: Engine, run_id: str, into: Path, clone: Path | None = None, at: str | None = None
) -> Restored:
    """`clone` is another copy of the repository, for when the run's own is gone."""
    run = await engine.log.load(run_id)
    chosen = choose_checkpoint(run, await list_checkpoints(engine, run), at)
    manifest = (await engine.checkpoints_of(run).load(chosen.work)).manifest
    if os.path.lexists(into) and (not into.is_dir() or any(into.iterdir())):
        raise invalid("into", f"{into} exists and is not an empty folder; restore never overwrites")
    await engine.snapshots.bring(manifest.content_digests())
    into.mkdir(parents=True, exist_ok=True)
    return await asyncio.to_thread(Restorer(engine.snapshots, manifest, into.resolve(), clone).run)
