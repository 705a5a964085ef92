"""What the store needs from a database. SQL is written once, with `?` placeholders."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

Row = Sequence[Any]
Statement = tuple[str, Sequence[Any]]
Announce = Callable[[str | None], None]  # a run that changed; None when any may have


class Transaction:
    def __init__(self, query: Callable[[str, Sequence[Any]], Awaitable[Iterable[Row]]]) -> None:
        self._query = query
        self.writes: list[Statement] = []

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        return list(await self._query(sql, arguments))

    def queue(self, sql: str, *arguments: Any) -> None:
        """A write, sent with the commit. Queued writes must not depend on one another."""
        self.writes.append((sql, arguments))


class Database(Protocol):
    shared: bool  # between hosts
    skip_locked: str

    async def open(self) -> None: ...

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]: ...

    async def write(self, sql: str, *arguments: Any) -> Sequence[Row]:
        """One statement in a transaction of its own; returns its RETURNING rows, which SQLite has only from 3.35."""

    def transaction(self, run_id: str) -> AbstractAsyncContextManager[Transaction]:
        """Excludes every other transaction on that run, and is on disk when the block ends."""

    async def follow(self, announce: Announce, poll_seconds: float) -> None:
        """Until cancelled, announce commits from every process, beginning with None once nothing can be missed."""

    async def copy_into(self, folder: Path) -> Path:
        """A file that holds it as it was at one moment."""

    async def close(self) -> None: ...
