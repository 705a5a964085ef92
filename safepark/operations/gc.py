"""Dropping the saved work of long-finished runs. The log is never touched."""

from dataclasses import dataclass, field
from datetime import timedelta

from safepark.core.model import Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.snapshots.manifest import Manifest
from safepark.operations.restore import saved_work


@dataclass
class Collected:
    runs: list[str] = field(default_factory=list)
    bytes: int = 0


async def collect_garbage(engine: Engine, older_than: timedelta, dry_run: bool) -> Collected:
    now = engine.clock.now()
    collected, unused_since = Collected(), now
    doomed: set[str] = set()
    kept: set[str] = set()
    # A run that changes meanwhile moves ahead of the listing, so the newest are read once more.
    runs = {run.id: run async for run in engine.log.every_run() if run.park or run.work}
    runs |= {run.id: run for run in await engine.log.runs(limit=500) if run.park or run.work}
    for run in runs.values():
        digests = await _saved_by(engine, run)
        if run.state == "finished" and now - run.updated_at >= older_than:
            doomed |= digests
            if digests:
                collected.runs += [run.id]
        else:
            kept |= digests
        if run.state == "stopping" and run.park:
            unused_since = min(unused_since, run.park.at)  # it may be reusing content that its log does not name yet
    collected.bytes = await engine.snapshots.drop(doomed - kept, unused_since.timestamp(), dry_run)
    return collected


async def _saved_by(engine: Engine, run: Run) -> set[str]:
    digests: set[str] = set()
    for work in await saved_work(engine, run.id):
        try:
            digests |= Manifest(await engine.snapshots.get(work.manifest)).content_digests()
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
        else:
            digests.update(filter(None, (work.manifest, work.patch)))
    return digests
