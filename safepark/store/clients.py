"""These are the OAuth clients that have registered. Anyone may, so only a few are kept that no operator has let in."""

from datetime import datetime, timedelta

from safepark.store.database import Database

MOST_UNKNOWN = 100
_TIME_TO_SIGN_IN = timedelta(minutes=10)


async def add_client(database: Database, client_id: str, metadata: str, now: datetime) -> bool:
    """The oldest unknown one makes room, once it has had its time. Returns False if there is none."""
    async with database.transaction("") as transaction:
        unknown = await transaction.fetch(
            "SELECT client_id, registered_at FROM clients WHERE is_admitted = 0 ORDER BY registered_at"
        )
        if len(unknown) >= MOST_UNKNOWN:
            oldest, registered_at = unknown[0]
            if registered_at > (now - _TIME_TO_SIGN_IN).timestamp():
                return False
            transaction.queue("DELETE FROM clients WHERE client_id = ?", oldest)
        transaction.queue("INSERT INTO clients VALUES (?, ?, 0, ?)", client_id, now.timestamp(), metadata)
    return True


async def metadata_of(database: Database, client_id: str) -> str | None:
    sql = "SELECT metadata FROM clients WHERE client_id = ?"
    rows = await database.fetch(sql, client_id) if client_id.isprintable() else []
    return str(rows[0][0]) if rows else None


async def admit_client(database: Database, client_id: str) -> None:
    await database.write("UPDATE clients SET is_admitted = 1 WHERE client_id = ?", client_id)
