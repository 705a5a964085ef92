"""Bearer tokens, by their digests."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from safepark.store.database import Database

# A waiter's token fires that waiter alone; a login token is good for one sign-in, which gives a session.
Role = Literal["agent", "operator", "waiter", "login", "session"]


class Token(NamedTuple):
    id: str
    role: Role
    name: str
    created_at: datetime


async def add_token(database: Database, token: Token, digest: str, expires_at: datetime | None) -> None:
    expiry = expires_at.timestamp() if expires_at else None
    row = (token.id, digest, token.role, token.name, token.created_at.timestamp(), expiry)
    await database.write("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", *row)


async def drop_expired_tokens(database: Database, now: datetime) -> None:
    await database.write("DELETE FROM tokens WHERE expires_at < ?", now.timestamp())


async def drop_token(database: Database, token_id: str, digest: str) -> str | None:
    """Drop the token with either of those, and all that were made from it. Returns its id, if there was one."""
    async with database.transaction("") as transaction:  # so that a login token is used once
        dropped = await transaction.fetch(
            "SELECT token_id FROM tokens WHERE token_id = ? OR digest = ?", token_id, digest
        )
        for (parent,) in dropped:
            transaction.queue("DELETE FROM tokens WHERE token_id = ? OR token_id LIKE ?", parent, f"{parent}-%")
    return str(dropped[0][0]) if dropped else None


async def token_with(database: Database, digest: str, now: datetime) -> Token | None:
    return next(iter(await _in_force(database, now, "digest = ?", digest)), None)


async def lasting_tokens(database: Database, now: datetime) -> list[Token]:
    return await _in_force(database, now, "role IN (?, ?, ?)", "agent", "operator", "session")


async def _in_force(database: Database, now: datetime, where: str, *arguments: str) -> list[Token]:
    rows = await database.fetch(
        f"SELECT token_id, role, name, created_at FROM tokens WHERE {where} "
        "AND (expires_at IS NULL OR expires_at > ?) ORDER BY created_at",
        *arguments,
        now.timestamp(),
    )
    return [Token(token_id, role, name, datetime.fromtimestamp(at, UTC)) for token_id, role, name, at in rows]
