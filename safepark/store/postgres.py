"""PostgreSQL: one store for many hosts. Imported only when `database_url` is set."""

import asyncio
import itertools
import os
import re
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import anyio
import asyncpg

from safepark.errors import Refusal
from safepark.store.database import Announce, Row, Statement, Transaction
from safepark.store.postgres_setup import ERRORS, Setup, explained, in_schema, lock, read_url, set_up
from safepark.text import mask

_CHANNEL = "safepark_runs"
_COMMAND_SECONDS = 60
_POLL_SECONDS = 0.25
# A host that is cut off within a transaction would otherwise keep the run's lock until its connection times out.
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '20s'"


def _as_one_statement(writes: Sequence[Statement], run_id: str) -> tuple[Any, ...]:
    """One round trip for all the writes and their notification. No two of them touch the same row."""
    parts = ", ".join(f"write{number} AS ({sql})" for number, (sql, _) in enumerate(writes))
    arguments = [argument for _, each in writes for argument in each]
    return f"WITH {parts} SELECT pg_notify('{_CHANNEL}', ?)", *arguments, run_id


@lru_cache(1024)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


async def _no_reset(_: Any) -> None:
    """Pooled connections keep no session state, so the pool's round trip to clear it is saved."""


class Postgres:
    shared = True
    skip_locked = " FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str) -> None:
        self._address = read_url(url)
        self._pool: Any = None
        self._setup = Setup(None, is_pooled=False)
        self._setting_up = asyncio.Lock()

    async def open(self) -> None:
        """Connects lazily, so that a server can start while the database is away."""

    async def _ready_pool(self) -> Any:
        async with self._setting_up:
            if self._pool is None:
                connection = await self._connect()
                try:
                    self._setup = await set_up(connection, self._address)
                    await connection.close()
                finally:
                    connection.terminate()
                self._pool = await asyncpg.create_pool(
                    **self._address.arguments,
                    min_size=0,
                    max_size=8,
                    command_timeout=_COMMAND_SECONDS,
                    reset=_no_reset,
                    statement_cache_size=0 if self._setup.is_pooled else 100,
                )
        return self._pool

    async def _connect(self) -> Any:
        return await asyncpg.connect(
            **self._address.arguments, command_timeout=_COMMAND_SECONDS, statement_cache_size=0
        )

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        try:
            async with (self._pool or await self._ready_pool()).acquire() as connection:
                yield connection
        except ERRORS as error:
            raise explained(error, self._address.shown, has_worked=self._pool is not None) from error

    def _on(self, connection: Any) -> Transaction:
        name = self._setup.schema
        return Transaction(lambda sql, arguments: connection.fetch(in_schema(_numbered(sql), name), *arguments))

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        async with self._connection() as connection:
            return await self._on(connection).fetch(sql, *arguments)

    write = fetch

    @asynccontextmanager
    async def transaction(self, run_id: str) -> AsyncIterator[Transaction]:
        with anyio.CancelScope(shield=True):
            async with self._connection() as connection:
                try:
                    await connection.execute(f"{_BEGIN}; {lock(run_id)}")
                    transaction = self._on(connection)
                    yield transaction
                    if transaction.writes:
                        await transaction.fetch(*_as_one_statement(transaction.writes, run_id))
                    await connection.execute("COMMIT")
                except BaseException:
                    with suppress(*ERRORS):
                        await connection.execute("ROLLBACK")
                    raise

    async def follow(self, announce: Announce, poll_seconds: float) -> None:
        while True:
            with suppress(Refusal, *ERRORS):
                await self._ready_pool()
                await (self._poll if self._setup.is_pooled else self._listen)(announce)
            await asyncio.sleep(_POLL_SECONDS)

    async def _listen(self, announce: Announce) -> None:
        connection, lost = await self._connect(), asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: lost.set())
            await connection.add_listener(_CHANNEL, lambda _connection, _pid, _channel, run_id: announce(str(run_id)))
            announce(None)  # notifications sent while nobody listened are gone: everyone must look again
            while not lost.is_set():
                await connection.execute("SELECT 1", timeout=10)
                with suppress(TimeoutError):
                    await asyncio.wait_for(lost.wait(), 15)
        finally:
            connection.terminate()

    async def _poll(self, announce: Announce) -> None:
        """A pooler passes no notifications on."""
        seen: set[tuple[Any, ...]] | None = None
        while True:
            latest = set(
                map(tuple, await self.fetch("SELECT run_id, updated_at FROM runs ORDER BY updated_at DESC LIMIT 100"))
            )
            if seen is None or (latest and seen.isdisjoint(latest)):
                announce(None)
            for run_id, _ in latest - (latest if seen is None else seen):
                announce(run_id)
            seen = latest
            await asyncio.sleep(_POLL_SECONDS)

    async def copy_into(self, folder: Path) -> Path:
        await self.fetch("SELECT 1")  # which finds the schema
        address, dump = self._address, folder / "safepark.pgdump"
        environment = dict(os.environ)
        if address.password:  # a command line can be read by everyone
            environment["PGPASSWORD"] = address.password
        argv = ["pg_dump", "--format=custom", "--no-owner", "--no-password", f"--file={dump}"]
        argv += [f"--dbname={address.for_libpq}", *([f"--schema={self._setup.schema}"] if self._setup.schema else [])]
        try:
            await asyncio.to_thread(subprocess.run, argv, env=environment, capture_output=True, text=True, check=True)
        except FileNotFoundError:
            raise OSError("a backup of PostgreSQL needs its program pg_dump, which is not on the PATH") from None
        except subprocess.CalledProcessError as error:
            raise OSError(f"pg_dump failed: {mask(error.stderr.strip())}") from None
        return dump

    async def close(self) -> None:
        if self._pool:
            self._pool.terminate()
