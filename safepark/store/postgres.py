"""PostgreSQL: one store for many hosts. Imported only when `database_url` is set."""

import asyncio
import hashlib
import itertools
import os
import re
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import anyio
import asyncpg

from safepark.errors import Refusal
from safepark.remedies import Remedy
from safepark.store import schema
from safepark.store.database import Announce, Row, Statement, Transaction
from safepark.text import mask

_CHANNEL = "safepark_runs"
_FORMAT_GUARD = f"""CREATE FUNCTION safepark_format_guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.format < (SELECT format FROM runs WHERE run_id = NEW.run_id) THEN
            RAISE EXCEPTION '{schema.NEWER_RUN}%', NEW.run_id;
        END IF;
        RETURN NEW;
    END $$;
    CREATE TRIGGER format_guard BEFORE INSERT ON events
    FOR EACH ROW WHEN (NEW.format = 1) EXECUTE FUNCTION safepark_format_guard()"""
_TYPES = {
    "serial": "BIGINT GENERATED ALWAYS AS IDENTITY",
    "sorted_text": 'TEXT COLLATE "C"',
    "bytes": "BYTEA",
    "format_guard": _FORMAT_GUARD,
}
_LOST = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)


def _lock(name: str) -> str:
    """An advisory lock, because a run that is being created has no row to lock yet."""
    return f"SELECT pg_advisory_xact_lock({int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])})"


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


def _on(connection: Any) -> Transaction:
    return Transaction(lambda sql, arguments: connection.fetch(_numbered(sql), *arguments))


class Postgres:
    shared = True
    skip_locked = " FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str) -> None:
        self._url = url
        self._migrated = False
        self._pool = asyncpg.create_pool(url, min_size=0, max_size=8, timeout=10, command_timeout=60, reset=_no_reset)

    async def open(self) -> None:
        """Connects lazily, so that a server can start while the database is away."""
        await self._pool

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[Any]:
        try:
            async with self._pool.acquire() as connection:
                if not self._migrated:
                    await self._migrate(connection)
                yield connection
        except _LOST as error:
            raise Refusal(
                "store_unavailable",
                f"The database at {mask(self._url)} cannot be used right now: {error or type(error).__name__}.",
                Remedy("repeat_shortly"),
                retryable=True,
            ) from error

    async def _migrate(self, connection: Any) -> None:
        async with connection.transaction():
            await connection.execute(_lock(""))
            await connection.execute("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)")
            version = await connection.fetchval("SELECT coalesce(max(version), 0) FROM schema_version")
            statements = schema.statements_after(version, mask(self._url), **_TYPES)
            if statements:
                await connection.execute(";".join(statements))
                await connection.execute("INSERT INTO schema_version VALUES ($1)", len(schema.MIGRATIONS))
        self._migrated = True

    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        async with self._connection() as connection:
            return await _on(connection).fetch(sql, *arguments)

    write = fetch

    @asynccontextmanager
    async def transaction(self, run_id: str) -> AsyncIterator[Transaction]:
        with anyio.CancelScope(shield=True):
            async with self._connection() as connection:
                try:
                    await connection.execute(f"BEGIN; {_lock(run_id)}")
                    transaction = _on(connection)
                    yield transaction
                    if transaction.writes:
                        await transaction.fetch(*_as_one_statement(transaction.writes, run_id))
                    await connection.execute("COMMIT")
                except BaseException:
                    with suppress(*_LOST):
                        await connection.execute("ROLLBACK")
                    raise

    async def follow(self, announce: Announce, poll_seconds: float) -> None:
        while True:
            with suppress(*_LOST):
                await self._listen(announce)
            await asyncio.sleep(0.25)

    async def _listen(self, announce: Announce) -> None:
        connection = await asyncpg.connect(self._url, timeout=10)
        lost = asyncio.Event()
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

    async def copy_into(self, folder: Path) -> Path:
        url, dump = urlsplit(self._url), folder / "safepark.pgdump"
        environment, address = dict(os.environ), self._url
        if url.password:  # a command line can be read by everyone
            environment["PGPASSWORD"] = unquote(url.password)
            address = address.replace(f":{url.password}@", "@", 1)
        argv = ["pg_dump", "--format=custom", "--no-owner", "--no-password", f"--file={dump}", f"--dbname={address}"]
        try:
            await asyncio.to_thread(subprocess.run, argv, env=environment, capture_output=True, text=True, check=True)
        except FileNotFoundError:
            raise OSError("a backup of PostgreSQL needs its program pg_dump, which is not on the PATH") from None
        except subprocess.CalledProcessError as error:
            raise OSError(f"pg_dump failed: {mask(error.stderr.strip())}") from None
        return dump

    async def close(self) -> None:
        self._pool.terminate()
