"""The schema, as the migrations that build it. Append to the list; a released entry never changes."""

from safepark.errors import Refusal
from safepark.remedies import Remedy

MIGRATIONS: list[list[str]] = [
    [
        # The log. Everything down to `watches` is derived from it, in the same transaction.
        """CREATE TABLE events (
            position {serial}, run_id TEXT NOT NULL, seq INTEGER NOT NULL, type TEXT NOT NULL,
            body TEXT NOT NULL, hash TEXT NOT NULL, signature TEXT, UNIQUE (run_id, seq))""",
        """CREATE TABLE runs (
            run_id {sorted_text} PRIMARY KEY, state TEXT NOT NULL, attempt INTEGER NOT NULL, workspace TEXT,
            owner TEXT, conversation TEXT, needs_person INTEGER NOT NULL, updated_at DOUBLE PRECISION NOT NULL,
            projection TEXT NOT NULL)""",
        "CREATE INDEX runs_by_time ON runs (updated_at, run_id)",
        "CREATE INDEX runs_by_state ON runs (state, updated_at, run_id)",
        "CREATE INDEX runs_by_workspace ON runs (workspace, state, updated_at) WHERE workspace IS NOT NULL",
        "CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL",
        "CREATE INDEX runs_by_conversation ON runs (conversation) WHERE conversation IS NOT NULL",
        "CREATE INDEX runs_needing_person ON runs (updated_at, run_id) WHERE needs_person = 1",
        "CREATE TABLE refs (ref_id {sorted_text} PRIMARY KEY, run_id TEXT NOT NULL)",
        """CREATE TABLE requests (
            request_id TEXT PRIMARY KEY, run_id TEXT NOT NULL, host TEXT NOT NULL, workspace TEXT NOT NULL,
            kind TEXT NOT NULL, key TEXT NOT NULL, status TEXT NOT NULL, asked_at DOUBLE PRECISION NOT NULL,
            projection TEXT NOT NULL)""",
        "CREATE INDEX requests_by_workspace ON requests (workspace, status, asked_at)",
        # Which rows exist follows from the log; their schedule does not, so unchanged checks never grow it.
        """CREATE TABLE watches (
            watch_id TEXT PRIMARY KEY, run_id TEXT NOT NULL, kind TEXT NOT NULL, host TEXT NOT NULL,
            revision TEXT NOT NULL, due_at DOUBLE PRECISION NOT NULL, claimed_by TEXT, was_due_at DOUBLE PRECISION,
            checks INTEGER NOT NULL DEFAULT 0, errors INTEGER NOT NULL DEFAULT 0, observed TEXT)""",
        "CREATE INDEX watches_by_due ON watches (host, due_at)",
        """CREATE TABLE tokens (
            token_id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, role TEXT NOT NULL, name TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL, expires_at DOUBLE PRECISION)""",
        "CREATE TABLE hosts (host TEXT PRIMARY KEY, seen_at DOUBLE PRECISION NOT NULL, public_key TEXT)",
        """CREATE TABLE tasks (
            task_id TEXT PRIMARY KEY, run_id TEXT NOT NULL, created_at DOUBLE PRECISION NOT NULL,
            status TEXT NOT NULL, result TEXT)""",
        # Used only where the database is shared between hosts; otherwise content stays in files.
        """CREATE TABLE blobs (
            shelf TEXT NOT NULL, digest TEXT NOT NULL, content {bytes} NOT NULL, used_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (shelf, digest))""",
    ],
    [
        "ALTER TABLE events ADD COLUMN format INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE runs ADD COLUMN format INTEGER NOT NULL DEFAULT 1",
        # Release 0.1.0 looks at no format, so the database itself must keep it from adding to a newer run.
        "{format_guard}",
    ],
    [
        "ALTER TABLE runs ADD COLUMN parent TEXT",
        "CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL",
    ],
    [
        "ALTER TABLE runs ADD COLUMN repository TEXT",
        "CREATE INDEX runs_by_repository ON runs (repository, updated_at, run_id) WHERE repository IS NOT NULL",
    ],
    [
        "ALTER TABLE runs ADD COLUMN standing TEXT",
        "ALTER TABLE runs ADD COLUMN words TEXT",
        "ALTER TABLE runs ADD COLUMN attended_by TEXT",
        "CREATE INDEX runs_attended ON runs (attended_by) WHERE attended_by IS NOT NULL",
        # An older release leaves those columns as they were, which shows in this one.
        "ALTER TABLE runs ADD COLUMN listed_at DOUBLE PRECISION NOT NULL DEFAULT 0",
        "CREATE INDEX runs_unlisted ON runs (run_id) WHERE listed_at <> updated_at",
        "CREATE INDEX runs_by_standing ON runs (needs_person, standing, updated_at, run_id{searched})",
    ],
    [
        "ALTER TABLE runs ADD COLUMN agent TEXT",
        "CREATE INDEX runs_by_agent ON runs (agent) WHERE agent IS NOT NULL",
        """UPDATE runs SET listed_at = 0 WHERE projection LIKE '%"id":"tok-%'""",
        # These are no columns of `tokens`, `tasks` and `hosts`, which an older release may still be adding rows to.
        "CREATE TABLE token_terms (token_id TEXT PRIMARY KEY, terms TEXT NOT NULL)",
        "CREATE TABLE task_endings (task_id TEXT PRIMARY KEY, ended_at DOUBLE PRECISION NOT NULL)",
        "CREATE TABLE silences (host TEXT PRIMARY KEY, since DOUBLE PRECISION NOT NULL)",
        """CREATE TABLE clients (
            client_id TEXT PRIMARY KEY, registered_at DOUBLE PRECISION NOT NULL, is_admitted INTEGER NOT NULL,
            metadata TEXT NOT NULL)""",
    ],
]

NEWER_RUN = "a newer safepark has taken over this run, so restart this client or server: "


def statements_after(version: int, where: str, **types: str) -> list[str]:
    """What brings a store at `version` up to date."""
    if version > len(MIGRATIONS):
        raise Refusal(
            "store_unusable",
            f"{where} was written by a newer safepark (schema version {version}; this one knows {len(MIGRATIONS)}). "
            "It was left untouched.",
            Remedy("upgrade"),
        )
    types = {"format_guard": "SELECT 1", "searched": "", **types}
    return [statement.format(**types) for migration in MIGRATIONS[version:] for statement in migration]
