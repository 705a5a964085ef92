"""Dropping the saved work of long-finished runs, and the files that they left. The log is never touched."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.home.locks import locked
from safepark.host.files.manifest import Manifest
from safepark.upkeep.restore import saved_work
from safepark.upkeep.tidy import tidy_home

LOCK = "gc"
_YOUNGEST_FILE = timedelta(hours=1)  # one that is being set up names no run or process yet


@dataclass
class Collected:
    runs: list[str] = field(default_factory=list)
    bytes: int = 0
    files: int = 0  # locks, notes and logs


async def collect_garbage(engine: Engine, older_than: timedelta, dry_run: bool) -> Collected:
    async with locked(engine.home, LOCK):
        collected = await _drop_saved_work(engine, older_than, dry_run)
        now = engine.clock.now()
        kept = [run async for run in engine.log.every_run() if not _is_long_finished(run, now, older_than)]
        written_by = (now - max(older_than, _YOUNGEST_FILE)).timestamp()
        tidied = await asyncio.to_thread(tidy_home, engine.home, kept, written_by, dry_run)
    return Collected(collected.runs, collected.bytes + tidied.bytes, tidied.files)


def _is_long_finished(run: Run, now: datetime, older_than: timedelta) -> bool:
    return run.state == "finished" and now - run.updated_at >= older_than


async def _drop_saved_work(engine: Engine, older_than: timedelta, dry_run: bool) -> Collected:
    now, store = engine.clock.now(), engine.snapshots
    collected, unused_since = Collected(), now.timestamp()
    doomed: dict[str, set[str]] = {}  # by manifest
    kept: set[str] = set()
    # A run that changes meanwhile moves ahead of the listing, so the newest are read once more.
    runs = {run.id: run async for run in engine.log.every_run() if run.park or run.work or run.tally}
    runs |= {run.id: run for run in await engine.log.runs(limit=500) if run.park or run.work or run.tally}
    for run in runs.values():
        saves = await _saved_by(engine, run)
        if not _is_long_finished(run, now, older_than):
            kept.update(*saves.values())
        elif saves:
            doomed |= saves
            collected.runs += [run.id]
        if run.state == "stopping" and run.park:  # it may be reusing content that its log does not name yet
            unused_since = min(unused_since, run.park.at.timestamp())
    # A save builds on the folder's last manifest. So one that is in use keeps its content, and the others go first.
    kept.update(*(digests for manifest, digests in doomed.items() if store.was_used_since(manifest, unused_since)))
    for digests in (doomed.keys(), set[str]().union(*doomed.values()) - doomed.keys()):
        collected.bytes += await store.drop(digests - kept, unused_since, dry_run)
    return collected


async def _saved_by(engine: Engine, run: Run) -> dict[str, set[str]]:
    """Each manifest or diff that is still there, with all the content that it needs."""
    saves: dict[str, set[str]] = {}
    works = await saved_work(engine, run.id)
    for work in works:
        if manifest := await _if_still_there(engine, work.manifest):
            digests = Manifest(manifest).content_digests()
            saves.setdefault(work.manifest, digests).update(filter(None, (work.manifest, work.patch)))
    for tally in (run.tally, *(work.tally for work in works)):
        if tally and tally.diff and await _if_still_there(engine, tally.diff):
            saves[tally.diff] = {tally.diff}
    return saves


async def _if_still_there(engine: Engine, digest: str) -> bytes | None:
    try:
        return await engine.snapshots.get(digest)
    except Refusal as refusal:
        if refusal.code != "not_found":
            raise
        return None
