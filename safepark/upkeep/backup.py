"""A backup is a consistent copy of the store and of all that it refers to, as a tar file that unpacks to a home."""

import asyncio
import os
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

from safepark.engine import Engine
from safepark.errors import invalid
from safepark.home import SETTINGS_FILE, private_opener, sync_path
from safepark.home.locks import locked
from safepark.upkeep import gc

# Without `origins`, a woken agent would lose its restrictions. Without `exits`, a failed job would be met.
_KEPT = (
    SETTINGS_FILE,
    "keys",
    "seals",
    "manifests",
    "beginnings",
    "snapshots",
    "instruments",
    "launches",
    "lists",
    "origins",
    "exits",
)


class Backup(NamedTuple):
    file: str
    files: int
    bytes: int


async def back_up(engine: Engine, file: Path) -> Backup:
    """Runs may go on meanwhile. Content is stored before the log names it, so the log is copied first."""
    file = Path(os.path.expanduser(file)).absolute()
    if os.path.lexists(file):
        raise invalid("file", f"{file} exists; backup never overwrites")
    if not file.parent.is_dir():
        raise invalid("file", f"there is no folder {file.parent}")
    if any(file.resolve().is_relative_to(engine.home / name) for name in _KEPT):
        raise invalid("file", "it would be part of what is backed up")
    async with locked(engine.home, gc.LOCK):
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".safepark-backup-") as scratch:
            database = await engine.database.copy_into(Path(scratch))
            partial = Path(scratch, "backup")
            count = await asyncio.to_thread(_write, partial, database, engine.home, file.name.endswith("gz"))
            partial.rename(file)
    sync_path(file.parent)
    return Backup(str(file), count, file.stat().st_size)


def _write(target: Path, database: Path, home: Path, compressed: bool) -> int:
    with open(target, "xb", opener=private_opener) as output:
        with tarfile.open(fileobj=output, mode="w:gz" if compressed else "w") as archive:
            archive.add(database, database.name, filter=_private)
            for name in _KEPT:
                _add(archive, home / name, home)
            count = sum(each.isfile() for each in archive.getmembers())
        output.flush()
        os.fsync(output.fileno())
    return count


def _add(archive: tarfile.TarFile, path: Path, home: Path) -> None:
    """A file may go while this runs, as a note does."""
    if path.name.endswith(".partial") or (path.name.startswith("staging-") and path.parent.parent == home):
        return
    # An instrument's copy may hold links, and they are part of it. The settings may be a link to the real file.
    archive.dereference = path.parent == home
    try:
        archive.add(path, path.relative_to(home).as_posix(), recursive=False)
        inner = sorted(path.iterdir()) if path.is_dir() and (archive.dereference or not path.is_symlink()) else []
    except FileNotFoundError:
        return
    for each in inner:
        _add(archive, each, home)


def _private(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mode = 0o600
    return entry
