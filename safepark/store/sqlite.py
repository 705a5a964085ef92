"""A SQLite store is one file in WAL mode, which every process of the host shares."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import aiosqlite
import anyio

from safepark.errors import Refusal
from safepark.home import private_folder
from safepark.home.locks import locked
from safepark.remedies import Remedy
from safepark.store import schema
from safepark.store.database import Announce, Row, Transaction

_BUSY_SECONDS = 60
_OLDEST_VERSION = (3, 24)  # the first with ON CONFLICT
# RAISE would reach the agent as "Internal server error". A bad JSON path is an error whose text 0.1.0 passes on.
_FORMAT_GUARD = f"""CREATE TRIGGER format_guard BEFORE INSERT ON events
    WHEN NEW.format = 1 AND NEW.format < (SELECT format FROM runs WHERE run_id = NEW.run_id)
    BEGIN SELECT json_extract('[]', '{schema.NEWER_RUN}' || NEW.run_id); END"""
_TYPES = {"serial": "INTEGER PRIMARY KEY", "sorted_text": "TEXT", "bytes": "BLOB", "format_guard": _FORMAT_GUARD}
_TYPES["searched"] = ", repository, words"  # in the index, or a search would read every run whole


def _require_a_usable_library() -> None:
    needed = None
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.execute("SELECT json_extract('[]', '$')")
    except sqlite3.OperationalError:
        needed = "one that is built with its JSON functions"
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        needed = f"{'.'.join(map(str, _OLDEST_VERSION))} or newer"
    if needed:
        message = f"This Python has SQLite {sqlite3.sqlite_version}, and safepark needs {needed}."
        raise Refusal("store_unusable", message, Remedy("use_a_newer_sqlite"))


class Sqlite:
    shared = False
    skip_locked = ""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._writing = asyncio.Lock()
        self._connections = AsyncExitStack()
        self._reopening = asyncio.Lock()

    async def open(self) -> None:
        _require_a_usable_library()
        private_folder(self.path.parent)
        if not self.path.exists():
            self._create_private_file()
        await self._open_file()

    async def _open_file(self) -> None:
        with self._explained():
            file = self._file_now()
            # Reads have a connection of their own, so that a write waiting for another process delays none of them.
            self._reader, self._writer = await self._connect(), await self._connect()
            self._file = file
            if await self._outstanding():
                # Switching to WAL does not wait for other connections, so newcomers take turns.
                async with locked(self.path.parent, "migration"):
                    await self._migrate()
            await self._execute("PRAGMA synchronous = FULL")
            await self._execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync stops at the drive's cache

    def _file_now(self) -> tuple[int, int]:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise sqlite3.OperationalError("it is gone") from None
        return status.st_dev, status.st_ino

    async def _follow_replacement(self) -> None:
        """Once a backup is put in the file's place, the old connections read and write what nobody else sees."""
        with self._explained():
            if self._file_now() == self._file:
                return
        async with self._reopening:
            if self._file_now() != self._file:
                async with self._writing:
                    await self._connections.aclose()
                await self._open_file()

    async def _connect(self) -> aiosqlite.Connection:
        connection = aiosqlite.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        return await self._connections.enter_async_context(connection)

    async def _execute(self, sql: str, arguments: Sequence[Any] = ()) -> Sequence[Row]:
        return list(await self._writer.execute_fetchall(sql, arguments))

    def _create_private_file(self) -> None:
        # Closing any descriptor of a file drops the process's locks on it, so never open one that exists.
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    async def _outstanding(self) -> list[str]:
        ((version,),) = await self._execute("PRAGMA user_version")
        return schema.statements_after(version, str(self.path), **_TYPES)

    async def _migrate(self) -> None:
        statements = await self._outstanding()
        if statements:
            await self._enter_wal_mode()
            async with self.transaction("") as transaction:
                for statement in statements:
                    transaction.queue(statement)
                transaction.queue(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")

    async def _enter_wal_mode(self) -> None:
        for tries_left in reversed(range(200)):
            try:
                await self._execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                    raise
                await asyncio.sleep(0.02)

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        await self._follow_replacement()
        with self._explained():
            return list(await self._reader.execute_fetchall(sql, arguments))

    async def write(self, sql: str, *arguments: Any) -> Sequence[Row]:
        await self._follow_replacement()
        async with self._writing:
            with self._explained():
                return await self._execute(sql, arguments)

    @asynccontextmanager
    async def transaction(self, run_id: str) -> AsyncIterator[Transaction]:
        await self._follow_replacement()
        async with self._writing:
            with self._explained(), anyio.CancelScope(shield=True):
                transaction = Transaction(self._execute)
                try:
                    await self._execute("BEGIN IMMEDIATE")
                    yield transaction
                    for sql, arguments in transaction.writes:
                        await self._execute(sql, arguments)
                    await self._execute("COMMIT")
                except BaseException:
                    await self._writer.rollback()  # It is queued even if this is cancelled, and nothing overtakes it.
                    raise

    async def follow(self, announce: Announce, poll_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        stop = threading.Event()

        def poll() -> None:
            file = self._file_now()
            # A plain thread, because waking the event loop fifty times a second costs several times as much.
            with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS)) as connection:
                (seen,) = connection.execute("SELECT coalesce(max(position), 0) FROM events").fetchone()
                loop.call_soon_threadsafe(announce, None)
                while not stop.wait(poll_seconds) and self._file_now() == file:
                    rows = connection.execute(
                        "SELECT position, run_id FROM events WHERE position > ?", (seen,)
                    ).fetchall()
                    for run_id in {row[1] for row in rows}:
                        loop.call_soon_threadsafe(announce, run_id)
                    seen = rows[-1][0] if rows else seen

        try:
            while True:
                with suppress(sqlite3.DatabaseError):  # the file is being replaced; calls say so if that lasts
                    await asyncio.to_thread(poll)
                await asyncio.sleep(0.25)
        finally:
            stop.set()

    async def copy_into(self, folder: Path) -> Path:
        def copy() -> None:
            with closing(sqlite3.connect(self.path)) as source, closing(sqlite3.connect(folder / self.path.name)) as to:
                source.backup(to)

        with self._explained():
            await asyncio.to_thread(copy)
        return folder / self.path.name

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):  # A connection that stays open keeps the process from exiting.
            await self._connections.aclose()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise Refusal(
                    "store_unusable",
                    f"{self.path} is damaged ({error}). It was left as it is.",
                    Remedy("restore_the_store"),
                ) from error
            if not isinstance(error, sqlite3.OperationalError):
                raise
            raise Refusal(
                "store_unavailable",
                f"{self.path} cannot be used: {error}. What was stored before is unharmed.",
                Remedy("check_the_disk"),
                retryable=True,
            ) from error
