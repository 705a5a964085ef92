"""What hooks and servers on one host tell each other about conversations, in small files.

They are hints beside the log, and work with either database. The hook before each tool call loads this module.
"""

import json
import os

from safepark.home import write_whole

WAKE_PREFIX = "[safepark wake]"


def note_name(key: str) -> str:
    return "".join(character if character.isalnum() else "-" for character in key[:120])


def note_path(home: str, kind: str, key: str) -> str:
    return os.path.join(home, "conversations", f"{note_name(key)}.{kind}")


def read_note(home: str, kind: str, key: str) -> dict[str, str] | None:
    """`client` is kept by process. The other kinds, such as `session`, `stall` and `hold`, are by conversation."""
    try:
        with open(note_path(home, kind, key), "rb") as file:
            note: dict[str, str] = json.load(file)
    except FileNotFoundError:
        return None
    return note


def has_moved_on(home: str, client_process: str | None, conversation_id: str) -> bool:
    """Whether the client has left that conversation for another, as with /clear."""
    note = read_note(home, "client", client_process or "")
    return note is not None and "switched" in note and note["id"] != conversation_id.partition("~")[0]


def has_closed(home: str, client_process: str | None, conversation_id: str) -> bool:
    """Whether the client has ended that conversation, and lives on. A headless one is about to exit."""
    note = read_note(home, "session", conversation_id) or {}
    return "ended" in note and "headless" not in note and note.get("process") == client_process


def is_unattended(session: dict[str, str]) -> bool:
    return "headless" in session or session.get("mode") == "bypassPermissions"


def write_note(home: str, kind: str, key: str, note: dict[str, str]) -> None:
    write_whole(note_path(home, kind, key), json.dumps(note).encode(), durable=False)


def drop_note(home: str, kind: str, key: str) -> None:
    try:
        os.unlink(note_path(home, kind, key))
    except FileNotFoundError:
        return
