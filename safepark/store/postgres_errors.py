"""Which of PostgreSQL's errors pass by themselves. Only those say to try again."""

import re
import socket
import ssl

import asyncpg

from safepark.errors import Refusal
from safepark.remedies import Remedy

ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# A lost connection, a rolled-back transaction, a lack of resources, maintenance, a shutdown, a time-out, an I/O error.
_PASSING_STATES = ("08", "40", "53", "57", "55000", "55P03", "25P03", "58")
# PgBouncer gives every error the state of a lost connection.
_POOLERS_FINAL_WORDS = re.compile(
    r"no such (?:database|user)|authentication failed|unsupported startup|not allowed|SSL required"
)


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
