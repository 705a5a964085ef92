"""Locks between the processes of one host. The system frees them when their holder dies."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from safepark.home import private_folder

if TYPE_CHECKING:
    from filelock import BaseFileLock


def try_lock(home: Path, name: str) -> "BaseFileLock | None":
    from filelock import FileLock, Timeout  # commands that only read never need it

    private_folder(home / "locks")
    lock = FileLock(home / "locks" / name, mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


@asynccontextmanager
async def locked(home: Path, name: str) -> AsyncIterator[None]:
    while (lock := try_lock(home, name)) is None:
        await asyncio.sleep(0.03)
    try:
        yield
    finally:
        lock.release()
