"""HTTP callers sign in with bearer tokens. Only their digests are stored."""

import hashlib
import secrets
from datetime import datetime

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.engine import Engine
from safepark.errors import not_found
from safepark.store.tokens import Role, Token, add_token, drop_expired_tokens, drop_token, lasting_tokens, token_with


async def issue_token(
    engine: Engine, role: Role, name: str, expires_at: datetime | None = None, parent: str = "tok"
) -> str:
    """A token made from a `parent` is revoked with it."""
    secret = f"safepark_{role}_{secrets.token_urlsafe(32)}"
    token = Token(f"{parent}-{secrets.token_hex(6)}", role, name, engine.clock.now())
    await drop_expired_tokens(engine.database, token.created_at)
    await add_token(engine.database, token, _digest(secret), expires_at)
    return secret


async def recognise(engine: Engine, secret: str) -> Token | None:
    return await token_with(engine.database, _digest(secret), engine.clock.now())


async def list_tokens(engine: Engine) -> list[Token]:
    return await lasting_tokens(engine.database, engine.clock.now())


async def revoke_token(engine: Engine, id_or_secret: str) -> None:
    """A run that its agent was working on is interrupted, so that a person is told and another may take it."""
    dropped = await drop_token(engine.database, id_or_secret, _digest(id_or_secret))
    if dropped is None:
        raise not_found("token", id_or_secret[:20])
    for run in await engine.log.live_of_token(dropped):
        async with engine.change(run.id) as draft:
            interrupt_run_of(draft, dropped)


async def is_revoked(engine: Engine, token_id: str) -> bool:
    return all(each.id != token_id for each in await list_tokens(engine))


def interrupt_run_of(draft: Draft, revoked_token: str) -> None:
    run = draft.run
    if run.state == "active" and run.token == revoked_token and not run.interruption:
        draft.observe(events.Interrupted(why="Its agent's token was revoked."))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
