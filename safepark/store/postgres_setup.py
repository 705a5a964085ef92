"""This module reaches a PostgreSQL server: it reads the URL, explains the errors, and sets up the schema."""

import hashlib
import os
import re
import socket
import ssl
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

import asyncpg

from safepark.errors import Refusal
from safepark.remedies import Remedy
from safepark.store import schema

_HOST = r"(?:\[[\w:.%]+\]|[\w.%-]*)(?::\d{1,5})?"
_HOSTS = re.compile(rf"{_HOST}(?:,{_HOST})*")
# safepark has its own time limits, and these change nothing else.
_WITHOUT_EFFECT = re.compile(
    r"keepalives\w*|tcp_user_timeout|fallback_application_name|load_balance_hosts|sslcompression|sslsni"
    r"|client_encoding|pgbouncer"
)
_ONLY_IF_OPTIONAL = ("channel_binding", "gssencmode")
_UNSUPPORTED = ("hostaddr", "require_auth", "requirepeer", "replication", "sslcertmode")
_CONNECT_SECONDS = 10
_LAST_PORT = 65535
ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# A lost connection, a rolled-back transaction, a lack of resources, maintenance, a shutdown, a time-out, an I/O error.
_PASSING_STATES = ("08", "40", "53", "57", "55000", "55P03", "25P03", "58")
# PgBouncer gives every error the state of a lost connection.
_POOLERS_FINAL_WORDS = re.compile(
    r"no such (?:database|user)|authentication failed|unsupported startup|not allowed|SSL required"
)
OWN_SCHEMA = "safepark"
_TABLE = re.compile(
    r"\b(FROM|INTO|UPDATE|JOIN|TABLE|ON) "
    r"(?=(?:events|runs|refs|requests|watches|tokens|token_terms|clients|hosts|silences|tasks|task_endings|blobs"
    r"|schema_version)\b)"
)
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
_HAS_A_STORE = "SELECT EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname = 'was_due_at')"


@dataclass(frozen=True)
class Address:
    shown: str  # with no secret
    for_libpq: str  # with every option, but no password
    password: str | None
    arguments: dict[str, Any]  # for asyncpg
    names_a_schema: bool


def read_url(url: str) -> Address:
    user, password, rest = _split(url.partition("://")[2])
    place, _, query = rest.partition("?")
    hosts = place.partition("/")[0]
    if not _HOSTS.fullmatch(hosts) or any(int(port) > _LAST_PORT for port in re.findall(r":(\d+)(?:,|$)", hosts)):
        raise _unusable("its host and port cannot be read")
    options = dict(parse_qsl(query.replace("+", "%2B")))
    password = options.pop("password", password)
    base = f"postgresql://{quote(user, safe='') + '@' if user else ''}{place}"
    arguments = _arguments(kept := dict(options))
    arguments |= {"dsn": f"{base}?{urlencode(kept, quote_via=quote)}", "password": password}
    return Address(
        shown=base,
        for_libpq=f"{base}?{urlencode(options, quote_via=quote)}".rstrip("?"),
        password=password,
        arguments=arguments,
        names_a_schema="search_path" in options or "search_path" in options.get("options", ""),
    )


def _split(text: str) -> tuple[str, str | None, str]:
    """Return the user, the password and the rest. A password is often pasted in as it is, with a `/` or an `@`."""
    before_the_query, _, query = text.partition("?")
    # An `@` in the query is no separator, if what stands before that is a whole address.
    hosts = before_the_query.rpartition("@")[2].partition("/")[0]
    has_query = bool(_HOSTS.fullmatch(hosts) and re.match(r"[a-z_]{4,}=", query))
    credentials, _, rest = (before_the_query if has_query else text).rpartition("@")
    user, has_password, password = credentials.partition(":")
    return unquote(user), unquote(password) if has_password else None, f"{rest}?{query}" if has_query else rest


def _arguments(options: dict[str, str]) -> dict[str, Any]:
    """Take out of `options` all that the driver would not understand."""
    for name in list(options):
        if name in _UNSUPPORTED:
            raise _unusable(f"safepark's driver does not support the option {name}")
        if name in _ONLY_IF_OPTIONAL and options[name] == "require":
            raise _unusable(f"safepark's driver cannot do {name}=require; leave it out, and use sslmode=verify-full")
        if name in _ONLY_IF_OPTIONAL or _WITHOUT_EFFECT.fullmatch(name):
            del options[name]
    seconds = options.pop("connect_timeout", "0")
    if not (seconds.isascii() and seconds.isdecimal()):
        raise _unusable("connect_timeout must be a whole number of seconds")
    return {"timeout": int(seconds) or _CONNECT_SECONDS, **_certificates(options)}


def _certificates(options: dict[str, str]) -> dict[str, Any]:
    arguments = {}
    if options.get("sslrootcert") == "system":
        del options["sslrootcert"]
        arguments["ssl"] = ssl.create_default_context()
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in options and not os.path.isfile(options[name]):
            raise _unusable(f"{name} names {options[name]}, which is no file")
    return arguments


def _unusable(problem: str) -> Refusal:
    return Refusal("bad_settings", f"database_url: {problem}.", Remedy("correct_the_settings"))


def explained(error: Exception, where: str, has_worked: bool) -> Refusal:
    """Once the database `has_worked`, a name that is not found or a read-only server is taken for a failover."""
    cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
    if _passes(error, has_worked):
        message = f"The database at {where} cannot be used right now: {cause}."
        return Refusal("store_unavailable", message, Remedy("repeat_shortly"), retryable=True)
    return unusable(where, cause)


def unusable(where: str, cause: str) -> Refusal:
    return Refusal(
        "store_unusable", f"The database at {where} cannot be used: {cause}.", Remedy("correct_the_database")
    )


def _passes(error: Exception, has_worked: bool) -> bool:
    if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
        return has_worked
    if isinstance(error, asyncpg.PostgresError):
        return (error.sqlstate or "").startswith(_PASSING_STATES) and not _POOLERS_FINAL_WORDS.search(str(error))
    if isinstance(error, socket.gaierror):
        return has_worked or error.errno == socket.EAI_AGAIN
    is_about_a_file = isinstance(error, PermissionError)
    is_about_tls = isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError)
    is_misconfigured = isinstance(error, ValueError) or "rejected SSL upgrade" in str(error)
    return has_worked or not (is_about_a_file or is_about_tls or is_misconfigured)


class Setup(NamedTuple):
    schema: str | None  # None where the tables are wherever the connection's search path leads, as 0.1.0 made them
    is_pooled: bool  # behind PgBouncer or its like, where each transaction may get another session


def lock(name: str) -> str:
    """It is an advisory lock, because a run that is being created has no row to lock yet."""
    return f"SELECT pg_advisory_xact_lock({int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])})"


@lru_cache(1024)
def in_schema(sql: str, name: str | None) -> str:
    """Each table is named in full, since a pooler keeps no search path."""
    return _TABLE.sub(rf"\1 {name}.", sql) if name else sql


async def set_up(connection: Any, address: Address) -> Setup:
    async with connection.transaction():
        await connection.execute(lock(""))
        encoding, pid = await connection.fetchrow("SELECT current_setting('server_encoding'), pg_backend_pid()")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise unusable(address.shown, f"its encoding is {encoding}, and safepark needs UTF8")
        name = await _schema_of_the_store(connection, address)
        await _migrate(connection, name, address)
    return Setup(name, is_pooled=pid != connection.get_server_pid())


async def _schema_of_the_store(connection: Any, address: Address) -> str | None:
    if address.names_a_schema:
        return None
    # None if there is no such schema.
    is_usable = await connection.fetchval("SELECT has_schema_privilege(to_regnamespace($1)::oid, 'USAGE')", OWN_SCHEMA)
    if is_usable and await connection.fetchval(_HAS_A_STORE, f"{OWN_SCHEMA}.watches"):
        return OWN_SCHEMA
    if await connection.fetchval(_HAS_A_STORE, "watches"):
        return None
    if is_usable is False:
        remedy = "use the role that owns it, or grant this one that role"
        raise unusable(address.shown, f"this role may not use the schema {OWN_SCHEMA}; {remedy}")
    if is_usable is None:
        if not await connection.fetchval("SELECT has_database_privilege(current_database(), 'CREATE')"):
            remedy = f"its owner can run `CREATE SCHEMA {OWN_SCHEMA} AUTHORIZATION ROLE` for safepark's role"
            raise unusable(address.shown, f"this role may not make a schema; {remedy}")
        await connection.execute(f"CREATE SCHEMA {OWN_SCHEMA}")
    return OWN_SCHEMA


async def _migrate(connection: Any, name: str | None, address: Address) -> None:
    version = 0
    if await connection.fetchval(_HAS_A_STORE, f"{name}.watches" if name else "watches"):
        version = await connection.fetchval(in_schema("SELECT coalesce(max(version), 0) FROM schema_version", name))
    statements = schema.statements_after(version, address.shown, **_TYPES)
    if statements:
        first = [f"SET LOCAL search_path = {name}"] if name else []
        first += [] if version else ["CREATE TABLE schema_version (version INTEGER NOT NULL)"]
        last = f"INSERT INTO schema_version VALUES ({len(schema.MIGRATIONS)})"
        await connection.execute(in_schema(";".join([*first, *statements, last]), name), timeout=3600)
