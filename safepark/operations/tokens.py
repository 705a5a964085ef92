"""Bearer tokens for HTTP. Only their digests are stored."""

import hashlib
import secrets
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from safepark.engine import Engine
from safepark.errors import not_found

# A waiter's token fires that waiter alone; a login token is good for one sign-in, which gives a session.
Role = Literal["agent", "operator", "waiter", "login", "session"]


class Token(NamedTuple):
    id: str
    role: Role
    name: str
    created_at: datetime


async def issue_token(
    engine: Engine, role: Role, name: str, expires_at: datetime | None = None, parent: str = "tok"
) -> str:
    """A token made from a `parent` is revoked with it."""
    secret = f"safepark_{role}_{secrets.token_urlsafe(32)}"
    now = engine.clock.now().timestamp()
    await engine.database.write("DELETE FROM tokens WHERE expires_at < ?", now)
    await engine.database.write(
        "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)",
        f"{parent}-{secrets.token_hex(6)}",
        _digest(secret),
        role,
        name,
        now,
        expires_at.timestamp() if expires_at else None,
    )
    return secret


async def recognise(engine: Engine, secret: str) -> Token | None:
    tokens = await _select(engine, "digest = ?", _digest(secret))
    return tokens[0] if tokens else None


async def list_tokens(engine: Engine) -> list[Token]:
    return await _select(engine, "role IN (?, ?, ?)", "agent", "operator", "session")


async def revoke_token(engine: Engine, id_or_secret: str) -> None:
    sql = "DELETE FROM tokens WHERE token_id = ? OR digest = ? RETURNING token_id"
    if not (revoked := await engine.database.write(sql, id_or_secret, _digest(id_or_secret))):
        raise not_found("token", id_or_secret[:20])
    await engine.database.write("DELETE FROM tokens WHERE token_id LIKE ?", f"{revoked[0][0]}-%")


async def _select(engine: Engine, where: str, *arguments: str) -> list[Token]:
    rows = await engine.database.fetch(
        f"SELECT token_id, role, name, created_at FROM tokens WHERE {where} "
        "AND (expires_at IS NULL OR expires_at > ?) ORDER BY created_at",
        *arguments,
        engine.clock.now().timestamp(),
    )
    return [Token(token_id, role, name, datetime.fromtimestamp(at, UTC)) for token_id, role, name, at in rows]


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
