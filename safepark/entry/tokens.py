"""This module makes, knows and revokes the tokens of HTTP callers, and keeps each run with a token of its agent."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from datetime import datetime

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Owner
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.paths import is_inside
from safepark.remedies import Remedy
from safepark.store.tokens import (
    Role,
    Terms,
    Token,
    add_token,
    drop_expired_tokens,
    drop_token,
    lasting_tokens,
    token_with,
)
from safepark.text import shown

_NAME_CHARACTERS = 100


async def issue_token(
    engine: Engine,
    role: Role,
    name: str,
    expires_at: datetime | None = None,
    parent: str = "tok",
    terms: Terms | None = None,
) -> str:
    """A token made from a `parent` is revoked with it."""
    secret = f"safepark_{role}_{secrets.token_urlsafe(32)}"
    token = Token(f"{parent}-{secrets.token_hex(6)}", role, name, engine.clock.now(), terms or Terms())
    await drop_expired_tokens(engine.database, token.created_at)
    await add_token(engine.database, token, _digest(secret), expires_at)
    if role in ("agent", "operator"):
        await follow_tokens(engine)
    return secret


def checked_name(given: str) -> str:
    name = " ".join(given.split())
    if not (0 < len(name) <= _NAME_CHARACTERS and name.isprintable()):
        raise invalid("name", f"it has 1 to {_NAME_CHARACTERS} printable characters")
    return name


def checked_roots(engine: Engine, given: Sequence[str]) -> list[str]:
    roots, of_the_server = [os.path.realpath(os.path.expanduser(each)) for each in given], engine.settings.http.roots
    for root in roots:
        if not os.path.isdir(root) or shown(root) != root:
            raise invalid("root", f"{shown(root)} is not a folder, or its name is not UTF-8")
        if of_the_server and not is_inside(root, of_the_server):
            raise invalid("root", f"{root} is outside `roots` under [http] in config.toml")
    return roots


def roots_of(engine: Engine, token: Token) -> list[str] | None:
    """Return the folders that both the token and the settings allow, or None if neither names any."""
    own, of_the_server = token.terms.roots, engine.settings.http.roots
    if not (own and of_the_server):
        return own or of_the_server or None
    return [each for each in (*own, *of_the_server) if is_inside(each, own) and is_inside(each, of_the_server)]


async def recognise(engine: Engine, secret: str) -> Token | None:
    return await token_with(engine.database, "digest", _digest(secret), engine.clock.now())


async def token_in_force(engine: Engine, token_id: str) -> Token | None:
    return await token_with(engine.database, "token_id", token_id, engine.clock.now())


async def list_tokens(engine: Engine) -> list[Token]:
    return await lasting_tokens(engine.database, engine.clock.now())


async def revoke_token(engine: Engine, given: str) -> Token:
    """It is given by its id, its value, or a name that no other token has."""
    token = await recognise(engine, given) or (await token_in_force(engine, given) if given.isprintable() else None)
    found = [token] if token else [each for each in await _of_callers(engine) if each.name == given]
    if len(found) > 1:
        message = f"{len(found)} tokens have that name: {', '.join(each.id for each in found)}."
        raise Refusal("invalid_input", message, Remedy("look_the_token_up"))
    if not found:
        raise Refusal("not_found", f"There is no token {shown(given[:20])!r}.", Remedy("look_the_token_up"))
    (token,) = found
    await drop_token(engine.database, token.parent_id if token.role in ("access", "refresh") else token.id)
    await follow_tokens(engine)
    return token


async def _of_callers(engine: Engine) -> list[Token]:
    return [each for each in await list_tokens(engine) if each.role != "session"]


async def follow_tokens(engine: Engine) -> None:
    """A run whose token is revoked passes to another of the same agent. With none, it needs a person."""
    runs, tokens = await engine.whole.log.live_of_tokens(), await _of_callers(engine)
    in_force, by_agent = {each.id: each for each in tokens}, {each.agent: each for each in tokens}
    for run in runs:
        heir = in_force.get(run.token or "") or by_agent.get(run.agent or "")
        # Before format 3, a run kept no token's role, and at first no name.
        is_current = (run.token, run.agent) == (heir.id, heir.agent) if heir else run.is_revoked
        if not is_current:
            async with engine.whole.change(run.id) as draft:
                if draft.run.state != "finished" and draft.run.owner == run.owner:
                    _pass_to(heir, draft)


def _pass_to(heir: Token | None, draft: Draft) -> None:
    if heir:
        draft.observe(events.HandedOver(owner=owner_with(heir)))
        return
    draft.observe(events.TokenRevoked())
    if draft.run.state == "active" and not draft.run.interruption:
        draft.observe(events.Interrupted(why="Its agent's token was revoked."))


def owner_with(token: Token) -> Owner:
    return Owner(kind="session", id=token.id, name=token.name, is_operator=token.role == "operator" or None)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
