"""Clearing the small files that runs, conversations and jobs leave in the home."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safepark.core.model.run import Run
from safepark.home.locks import remove_lock
from safepark.home.notes import note_name
from safepark.host import exits
from safepark.host.processes.identity import is_alive
from safepark.host.snapshots import earlier

_OF_A_RUN = {
    "logs": re.compile(r"(?:run|wake)-(.+)\.log(?:\.1)?"),
    "launches": re.compile(r"(.+?)\.(?:json|brief\.md)"),
    "origins": re.compile(r"(.+)\.json"),
}
_PROCESS = re.compile(r"(\w+?)[-_/](\d+)[-_/](\d+)")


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
    for session in home.glob("conversations/*.session"):
        if _is_running(_read(session, {}).get("process", "")):
            in_use.add(session.stem)
    return (note for note in home.glob("conversations/*") if note.stem not in in_use and not _is_running(note.stem))


def _ended_jobs(home: Path, runs_kept: Sequence[Run]) -> Iterator[Path]:
    for gate in home.glob("gates/*"):
        if not _is_running(_read(gate / "began.json", [""])[0]):
            yield gate
    kept = {run.id for run in runs_kept}
    for file in home.glob(f"{exits.FOLDER}/*"):
        note = exits.note_of(home, file.stem)
        if note is None or not (note.run_id in kept or note.is_under_way):
            yield file


def _is_running(process: str) -> bool:
    """By its identity, also as a file's name spells it."""
    found = _PROCESS.fullmatch(process)
    return found is not None and is_alive("/".join(found.groups()))


def _read(file: Path, otherwise: Any) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return otherwise
