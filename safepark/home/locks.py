"""These are locks between the processes of one host. The system frees them when their holder dies."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from safepark.home import private_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock


def try_lock(home: Path, name: str) -> "BaseFileLock | None":
    from filelock import FileLock, Timeout  # commands that only read never need it

    private_folder(home / "locks")
    file = home / "locks" / name
    lock, before = FileLock(file, mode=0o600, thread_local=False), _inode(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    if before and _inode(file) != before:  # `gc` removed the file meanwhile, so this lock may keep nobody out
        lock.release()
        return try_lock(home, name)
    return lock


def _inode(file: Path) -> int | None:
    try:
        return file.stat().st_ino
    except FileNotFoundError:
        return None


def remove_lock(home: Path, name: str) -> bool:
    """Returns False if it is held."""
    lock = try_lock(home, name)
    if lock is None:
        return False
    with suppress(OSError):  # Windows removes it at the release
        (home / "locks" / name).unlink()
    lock.release()
    return True


@asynccontextmanager
async def locked(home: Path, name: str) -> AsyncIterator[None]:
    while (lock := try_lock(home, name)) is None:
        await asyncio.sleep(0.03)
    try:
        yield
    finally:
        lock.release()
