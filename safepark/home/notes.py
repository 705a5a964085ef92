"""Hooks, servers and the watcher tell each other about conversations in notes, which work with either database."""

import os
import zlib
from contextlib import suppress
from typing import Any, NamedTuple

from safepark.home import StrPath
from safepark.home.files import DamagedFile, Record, read_file, read_hint, write_file

FOLDER = "conversations"
WAKE_PREFIX = "[safepark wake]"
_LONGEST_NAME = 120
_REMEMBERED = 50


class Session(NamedTuple):
    """This is what the hooks know of a conversation, or of one of its sub-agents."""

    id: str
    client: str = ""
    process: str = ""
    cwd: str = ""
    started: float = 0
    transcript: str = ""
    mode: str = ""  # The permission mode that its client last reported.
    headless: bool = False
    ended: bool = False
    prompt: str = ""  # The first one, if it is unattended.
    typed_at: float = 0
    scheduled: str = "[]"  # The prompts that the agent has arranged to be sent later, as JSON.
    compacted: bool = False  # It has yet to be given its context again.
    compacted_at: float = 0
    denied: str = ""  # What its client asked for, with nobody there to allow it.
    beginning: str = ""  # Its baseline, as JSON.
    began_in: str = ""
    # Only a sub-agent has the rest.
    within: str = ""
    kind: str = ""
    worktree: str = ""
    run: str = ""
    said: str = ""
    grant: str = ""  # The options that would allow what was `denied`.

    @property
    def is_unattended(self) -> bool:
        return self.headless or self.mode == "bypassPermissions"


class Current(NamedTuple):
    """This is the conversation that a client's process holds. It is kept under that process."""

    id: str
    client: str
    switched: bool = False  # The process held another one before.


class Stall(NamedTuple):
    """The conversation has stopped on its model API, on a question, or for want of a prompt."""

    at: float
    said: str = ""
    failure: str = ""
    asking: bool = False
    shown: bool = False
    idle: bool = False
    retrying: str = ""  # Its client goes on trying after a failure of this kind.


class Hold(NamedTuple):
    """The conversation's run has parked, so its shell and edit tools are denied."""

    run_id: str
    attempt: int
    store: str  # It is `file` or `shared`.


class Lifted(NamedTuple):
    """A person's prompt has lifted the hold. What the conversation has started since is not the run's."""

    run_id: str
    attempt: int
    ticks: int


class Starting(NamedTuple):
    """A command that starts containers is running."""

    mark: str


class Told(NamedTuple):
    """The conversation has had this advice already."""

    about: list[str] = []


class Unheard(NamedTuple):
    """A run of the conversation has a message for it."""

    run_id: str


class Unread(NamedTuple):
    """A client's records had a shape that this release cannot read. It is kept under the client's name."""

    problem: str
    at: float


SUFFIXES: dict[type[Any], str] = {
    Session: "session",
    Current: "client",
    Stall: "stall",
    Hold: "hold",
    Lifted: "lifted",
    Starting: "starting",
    Told: "told",
    Unheard: "unheard",
    Unread: "unread",
}


def note_name(key: str) -> str:
    """A key that cannot be a file's name as it is gets a checksum, so that `a.b` and `a_b` stay apart."""
    name = "".join(each if each.isalnum() and each.isascii() else "-" for each in key[:_LONGEST_NAME]).lower()
    if name == key:
        return name
    return f"{name}_{zlib.crc32(key.encode(errors='backslashreplace')):08x}"


def note_path(home: StrPath, suffix: str, key: str) -> str:
    return os.path.join(home, FOLDER, f"{note_name(key)}.{suffix}")


def read_note(home: StrPath, kind: type[Record], key: str) -> Record | None:
    """Raises `DamagedFile`."""
    return read_file(note_path(home, SUFFIXES[kind], key), kind)


def hint(home: StrPath, kind: type[Record], key: str) -> Record | None:
    """Read a note that may count as missing if it is damaged."""
    return read_hint(note_path(home, SUFFIXES[kind], key), kind)


def write_note(home: StrPath, key: str, note: Any) -> None:
    defaults = note._field_defaults
    given = {name: value for name, value in note._asdict().items() if value != defaults.get(name)}
    write_file(note_path(home, SUFFIXES[type(note)], key), {name: _as_stored(value) for name, value in given.items()})


def _as_stored(value: object) -> object:
    if value is True:
        return "yes"
    return str(value) if isinstance(value, int | float) else value


def drop_note(home: StrPath, kind: type[Record], key: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(note_path(home, SUFFIXES[kind], key))


def session_of(home: StrPath, conversation_id: str) -> Session:
    """A conversation that no hook has noted gets a blank note."""
    return hint(home, Session, conversation_id) or Session(conversation_id)


def stall_of(home: StrPath, conversation_id: str) -> Stall | None:
    """A damaged note still shows that the conversation has stopped, so it becomes a question to a person."""
    try:
        return read_note(home, Stall, conversation_id)
    except DamagedFile as damage:
        at = os.path.getmtime(note_path(home, SUFFIXES[Stall], conversation_id))
        return Stall(at, f"it has stopped, and why is not known, since {damage}.", shown=True)


def has_moved_on(home: StrPath, client_process: str | None, conversation_id: str) -> bool:
    """Say whether the client has left that conversation for another, as with /clear."""
    current = hint(home, Current, client_process or "")
    return current is not None and current.switched and current.id != conversation_id.partition("~")[0]


def has_left(home: StrPath, client_process: str | None, conversation_id: str) -> bool:
    """Say whether a client that lives on has moved on or closed the conversation. A headless one is about to exit."""
    session = session_of(home, conversation_id)
    has_closed = session.ended and not session.headless and session.process == client_process
    return has_closed or has_moved_on(home, client_process, conversation_id)


def is_first_time(home: StrPath, conversation_id: str, about: str) -> bool:
    """Say whether the conversation has yet to be told that, and note that it now is."""
    told = hint(home, Told, conversation_id) or Told()
    if about in told.about:
        return False
    write_note(home, conversation_id, Told([*told.about[-_REMEMBERED:], about]))
    return True
