"""Tokens are stored by their digests."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from safepark.core.model.record import Record
from safepark.core.model.run import agent_behind
from safepark.store.database import Database, Transaction

# A waiter's token fires that waiter alone. A login token is good for one sign-in, which gives a session. By OAuth, a
# code gives an agent's token, for which its client holds only an access token and a refresh token.
Role = Literal["agent", "operator", "waiter", "login", "session", "code", "access", "refresh"]


class Consent(Record):
    """An operator has let this client in by OAuth."""

    by: str
    client_id: str
    client_name: str
    resource: str
    scopes: list[str]
    redirect_uri: str
    has_named_its_redirect: bool
    code_challenge: str


class Terms(Record):
    roots: list[str] = []
    consent: Consent | None = None


class Token(NamedTuple):
    id: str
    role: Role
    name: str
    created_at: datetime
    terms: Terms

    @property
    def agent(self) -> str:
        return agent_behind(self.id, self.name, self.role == "operator")

    @property
    def parent_id(self) -> str:
        return self.id.rpartition("-")[0]


async def add_token(database: Database, token: Token, digest: str, expires_at: datetime | None) -> None:
    expiry = expires_at.timestamp() if expires_at else None
    row = (token.id, digest, token.role, token.name, token.created_at.timestamp(), expiry)
    async with database.transaction("") as transaction:
        transaction.queue("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", *row)
        if terms := token.terms.model_dump_json(exclude_defaults=True).removeprefix("{}"):
            transaction.queue("INSERT INTO token_terms VALUES (?, ?)", token.id, terms)


async def drop_expired_tokens(database: Database, now: datetime) -> None:
    async with database.transaction("") as transaction:
        _drop(transaction, "expires_at < ?", now.timestamp())


async def drop_token(database: Database, token_id: str) -> bool:
    """Drop it, and all that were made from it. Of several callers, only one is told that it was there."""
    async with database.transaction("") as transaction:
        if was_there := bool(await transaction.fetch("SELECT 1 FROM tokens WHERE token_id = ?", token_id)):
            _drop(transaction, "token_id = ? OR token_id LIKE ?", token_id, f"{token_id}-%")
    return was_there


def _drop(transaction: Transaction, where: str, *arguments: object) -> None:
    terms = f"DELETE FROM token_terms WHERE token_id IN (SELECT token_id FROM tokens WHERE {where})"
    transaction.queue(terms, *arguments)
    transaction.queue(f"DELETE FROM tokens WHERE {where}", *arguments)


async def token_with(
    database: Database, column: Literal["digest", "token_id"], value: str, now: datetime
) -> Token | None:
    return next(iter(await _in_force(database, now, f"{column} = ?", value)), None)


async def lasting_tokens(database: Database, now: datetime) -> list[Token]:
    return await _in_force(database, now, "role IN (?, ?, ?)", "agent", "operator", "session")


async def _in_force(database: Database, now: datetime, where: str, *arguments: str) -> list[Token]:
    rows = await database.fetch(
        "SELECT token_id, role, name, created_at, coalesce(terms, '{}') FROM tokens LEFT JOIN token_terms "
        f"USING (token_id) WHERE {where} AND (expires_at IS NULL OR expires_at > ?) ORDER BY created_at",
        *arguments,
        now.timestamp(),
    )
    return [
        Token(token_id, role, name, datetime.fromtimestamp(at, UTC), Terms.model_validate_json(terms))
        for token_id, role, name, at, terms in rows
    ]
