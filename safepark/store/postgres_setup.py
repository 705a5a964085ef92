"""What is found out, and brought up to date, on a process's first connection to PostgreSQL."""

import hashlib
import re
from functools import lru_cache
from typing import Any, NamedTuple

from safepark.store import schema
from safepark.store.postgres_errors import unusable
from safepark.store.postgres_url import Address

OWN_SCHEMA = "safepark"
_TABLE = re.compile(
    r"\b(FROM|INTO|UPDATE|JOIN|TABLE|ON) "
    r"(?=(?:events|runs|refs|requests|watches|tokens|hosts|tasks|blobs|schema_version)\b)"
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


class Setup(NamedTuple):
    schema: str | None  # None where the tables are wherever the connection's search path leads, as 0.1.0 made them
    is_pooled: bool  # behind PgBouncer or its like, where each transaction may get another session


def lock(name: str) -> str:
    """An advisory lock, because a run that is being created has no row to lock yet."""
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
