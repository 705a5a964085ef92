"""The hosts that share a database: when each was last heard from, and its public key."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from safepark.core.rules.schedule import ANY_HOST
from safepark.store.database import Database

HEARTBEAT = timedelta(seconds=15)
_SILENT_AFTER = timedelta(seconds=60)


class Host(NamedTuple):
    name: str
    seen_at: datetime
    public_key: str | None
    silent: bool  # it has watches that only it can serve, and no watcher is serving them


async def report_alive(database: Database, host: str, now: datetime, public_key: str | None) -> None:
    await database.write(
        "INSERT INTO hosts VALUES (?, ?, ?) ON CONFLICT (host) "
        "DO UPDATE SET seen_at = excluded.seen_at, public_key = coalesce(excluded.public_key, hosts.public_key)",
        host,
        now.timestamp(),
        public_key,
    )


async def known_hosts(database: Database, now: datetime) -> list[Host]:
    rows = await database.fetch(
        "SELECT host, seen_at, public_key, EXISTS (SELECT 1 FROM watches WHERE watches.host = hosts.host) "
        "FROM hosts ORDER BY host"
    )
    limit = (now - _SILENT_AFTER).timestamp()
    return [Host(name, datetime.fromtimestamp(at, UTC), key, bool(busy) and at < limit) for name, at, key, busy in rows]


async def has_watches_elsewhere(database: Database, host: str) -> bool:
    return bool(await database.fetch("SELECT 1 FROM watches WHERE host NOT IN (?, ?) LIMIT 1", host, ANY_HOST))


async def claim_silence(database: Database, host: Host) -> bool:
    """Of all hosts that notice this silence, only one is told to announce it."""
    since = host.seen_at.timestamp()
    async with database.transaction("") as transaction:
        if await transaction.fetch("SELECT 1 FROM silences WHERE host = ? AND since = ?", host.name, since):
            return False
        transaction.queue(
            "INSERT INTO silences VALUES (?, ?) ON CONFLICT (host) DO UPDATE SET since = excluded.since",
            host.name,
            since,
        )
    return True


async def release_silence(database: Database, host: Host) -> None:
    await database.write("DELETE FROM silences WHERE host = ?", host.name)
