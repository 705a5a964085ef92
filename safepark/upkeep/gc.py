"""`safepark gc` drops the saved work and the small files of long-finished runs. It never touches the log."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from safepark.core.log import events
from safepark.core.model.run import Baseline, Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.home import exits, notes
from safepark.home.files import read_hint
from safepark.home.locks import locked, remove_lock
from safepark.home.notes import note_name
from safepark.host.files.manifest import Manifest
from safepark.host.processes.identity import is_alive
from safepark.host.snapshots import earlier
from safepark.proof.job import gate_process
from safepark.records.checkpoints import list_checkpoints
from safepark.store.layers import LayerReader

LOCK = "gc"
_YOUNGEST_FILE = timedelta(hours=1)  # one that is being set up names no run or process yet
_OF_A_RUN = {
    "logs": re.compile(r"(?:run|wake|attempt-\d+)-(.+)\.log(?:\.1)?"),
    "launches": re.compile(r"(.+?)\.(?:json|brief\.md)"),
    "lists": re.compile(r"(.+)\.json"),
    "origins": re.compile(r"(.+)\.json"),
}
_PROCESS = re.compile(r"(\w+?)[-_/](\d+)[-_/](\d+)(?:_[0-9a-f]{8})?")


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
    doomed: dict[str, set[str]] = {}  # This is by manifest.
    kept: set[str] = set()
    # A run that changes meanwhile moves ahead of the listing, so the newest are read once more.
    runs = {run.id: run async for run in engine.log.every_run() if run.workspace or run.park}
    runs |= {run.id: run for run in await engine.log.runs(limit=500) if run.workspace or run.park}
    for run in runs.values():
        saves = await _saved_by(engine, run)
        if not _is_long_finished(run, now, older_than):
            kept.update(*saves.values())
        elif saves:
            doomed |= saves
            collected.runs += [run.id]
        if run.state == "stopping" and run.park:  # It may be reusing content that its log does not name yet.
            unused_since = min(unused_since, run.park.at.timestamp())
    # A save builds on the folder's last manifest. So one that is in use keeps its content, and the others go first.
    kept.update(*(digests for manifest, digests in doomed.items() if store.was_used_since(manifest, unused_since)))
    written_by = (now - max(older_than, _YOUNGEST_FILE)).timestamp()
    for manifest in _named_beside_the_log(engine.home, written_by):
        if manifest not in doomed or store.is_being_written:
            kept |= await _needed_by(LayerReader(store.reader()), manifest)
    content = set[str]().union(*doomed.values())
    for digests in (doomed.keys(), content - doomed.keys()):
        collected.bytes += await store.drop(digests - kept, unused_since, dry_run, everywhere=True)
    # No run names what a conversation began with if it never had one, or what a save left that was cut short.
    unnamed = await asyncio.to_thread(store.written_by, written_by) - kept - content
    collected.bytes += await store.drop(unnamed, written_by, dry_run, everywhere=False)
    return collected


def _named_beside_the_log(home: Path, written_by: float) -> Iterator[str]:
    """Yield each folder's last manifest, and the one that each conversation began with, unless those are old."""
    for file in home.glob(f"{earlier.FOLDER}/*"):
        pointer = read_hint(file, earlier.Pointer)
        if pointer and pointer.ended > written_by * 10**9:
            yield pointer.manifest
    for file in home.glob(f"{notes.FOLDER}/*.session"):
        session = read_hint(file, notes.Session)
        if session and session.beginning and (session.started > written_by or _is_running(session.process)):
            with suppress(ValueError):
                saved = Baseline.model_validate_json(session.beginning).saved
                yield from [saved.manifest] if saved else []


async def _saved_by(engine: Engine, run: Run) -> dict[str, set[str]]:
    """Return each manifest or diff that is still there, with all the content that it needs."""
    works = [each.work for each in await list_checkpoints(engine, run)]
    works += filter(None, [run.beginning.saved if run.beginning else None])
    read = LayerReader(engine.snapshots.reader())
    saves = {manifest: await _needed_by(read, manifest) for manifest in {work.manifest for work in works}}
    diffs = [changes.diff for changes in (run.tally, *(work.tally for work in works)) if changes]
    diffs += [each.data.get("tally", {}).get("diff") async for each in engine.log.history(run, events.Finished.type)]
    for digest in filter(None, [*diffs, *(work.patch for work in works)]):
        await engine.snapshots.bring([digest])
        saves[digest] = {digest} if os.path.exists(engine.snapshots.path(digest)) else set()
    return {name: digests for name, digests in saves.items() if digests}


async def _needed_by(read: LayerReader, manifest: str) -> set[str]:
    try:
        return Manifest(await asyncio.to_thread(read, manifest)).content_digests()
    except Refusal as refusal:
        if refusal.code != "not_found":
            raise
        return set()


@dataclass
class Tidied:
    files: int = 0
    bytes: int = 0


def tidy_home(home: Path, runs_kept: Sequence[Run], older_than: float, dry_run: bool) -> Tidied:
    """Nothing goes that was written after `older_than`, or that a kept run or a live process may read."""
    tidied = Tidied()
    for path in [*_of_other_runs(home, runs_kept), *_unused_notes(home, runs_kept), *_ended_jobs(home, runs_kept)]:
        with suppress(FileNotFoundError):
            files = [path, *path.glob("*")] if path.is_dir() else [path]
            if max(each.stat().st_mtime for each in files) <= older_than:
                tidied.files += 1
                tidied.bytes += sum(each.stat().st_size for each in files)
                if not dry_run:
                    _remove(path)
    for lock in home.glob("locks/*"):
        with suppress(FileNotFoundError):
            if lock.stat().st_mtime <= older_than and (dry_run or remove_lock(home, lock.name)):
                tidied.files += 1
    return tidied


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _of_other_runs(home: Path, runs_kept: Sequence[Run]) -> Iterator[Path]:
    kept = {run.id for run in runs_kept}
    for folder, name in _OF_A_RUN.items():
        for file in home.glob(f"{folder}/*"):
            found = name.fullmatch(file.name)
            if found and found[1] not in kept:
                yield file
    yield from home.glob(f"{earlier.FOLDER}/*")
    begun_with = {each.files for run in runs_kept for each in (run.beginning, run.own_beginning) if each}
    yield from (file for file in home.glob("beginnings/*/*") if file.parent.name + file.name not in begun_with)


def _unused_notes(home: Path, runs_kept: Sequence[Run]) -> Iterator[Path]:
    in_use = {note_name(run.id) for run in runs_kept}
    in_use |= {
        note_name(key or "") for run in runs_kept for each in run.conversations for key in (each.id, each.process)
    }
    for file in home.glob(f"{notes.FOLDER}/*.session"):
        session = read_hint(file, notes.Session)
        if session and _is_running(session.process):
            in_use.add(file.stem)
    return (note for note in home.glob(f"{notes.FOLDER}/*") if note.stem not in in_use and not _is_running(note.stem))


def _ended_jobs(home: Path, runs_kept: Sequence[Run]) -> Iterator[Path]:
    yield from (gate for gate in home.glob("gates/*") if not is_alive(gate_process(gate)))
    named = {proof.whole_lists for run in runs_kept for proof in run.proofs.values()}
    yield from (file for file in home.glob("proofs/*") if str(file) not in named)
    kept = {run.id for run in runs_kept}
    for file in home.glob(f"{exits.FOLDER}/*"):
        note = read_hint(file.with_suffix(".json"), exits.ExitNote)
        if note is None or not (note.run_id in kept or any(map(is_alive, note.processes))):
            yield file


def _is_running(process: str) -> bool:
    """Take a process's identity, also as a note's name spells it."""
    found = _PROCESS.fullmatch(process)
    return found is not None and is_alive("/".join(found.groups()))
