"""The hooks record what a conversation does in files of JSON lines, to which several of them may add at once.

A conversation's sub-agents share its server, its id and the marker on its jobs, so only these lines tell them apart.
"""

import json
import math
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from safepark.home import StrPath, private_folder, private_opener, write_whole
from safepark.home.files import Record, parse
from safepark.home.notes import note_path

NEVER = 1 << 62
_MOST_BYTES = 256 << 10
_RECENT_BYTES = 16 << 10
_LONGEST_COMMAND = 1800  # In seconds, where its end was not seen. An image may have to be pulled or built first.


def add_line(home: StrPath, suffix: str, key: str, line: object) -> None:
    """Past its limit, a file keeps its later half."""
    path = note_path(home, suffix, key)
    private_folder(os.path.dirname(path))
    with open(path, "a+b", buffering=0, opener=private_opener) as file:
        # A line break comes first too, so that a line which a crash has cut cannot take this one with it.
        file.write(f"\n{json.dumps(line)}\n".encode())
        if file.tell() > _MOST_BYTES:
            file.seek(-_MOST_BYTES // 2, os.SEEK_END)
            write_whole(path, file.read().partition(b"\n")[2])


def read_lines(home: StrPath, suffix: str, key: str, kind: type[Record], last_bytes: int = 1 << 20) -> list[Record]:
    """A line that a crash, or the start of the reading, has cut is passed over."""
    lines, records = list[bytes](), []
    with suppress(FileNotFoundError), open(note_path(home, suffix, key), "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - last_bytes))
        lines = file.readlines()
    for line in filter(bytes.strip, lines):
        with suppress(ValueError):
            records.append(parse(line, kind))
    return records


# Which agent has called a tool


class _Call(NamedTuple):
    id: str
    agent: str


class _Caller(NamedTuple):
    checksum: int  # Of the call's arguments.
    client: str
    conversation_id: str


def sub_agents_id(conversation_id: str, agent_id: str) -> str:
    """A sub-agent counts as a conversation of its own."""
    return f"{conversation_id}~{agent_id}"


def note_call(home: StrPath, conversation_id: str, agent: str, call_id: str) -> None:
    add_line(home, "calls", conversation_id, _Call(call_id, agent))


def caller_of(home: StrPath, conversation_id: str, call_id: str) -> str | None:
    """Return the sub-agent that made this call of a safepark tool, if one did."""
    calls = read_lines(home, "calls", conversation_id, _Call)
    return next((call.agent for call in reversed(calls) if call.id == call_id), None)


def note_caller(home: StrPath, process: str, arguments: object, client: str, conversation_id: str) -> None:
    """Some clients give several conversations to one server, and name them only to their hooks."""
    add_line(home, "callers", process, _Caller(_checksum(arguments), client, conversation_id))


def find_caller(home: StrPath, process: str, arguments: object) -> tuple[str, str] | None:
    """Find the client and conversation by a call's arguments, since it may await approval while others go by."""
    callers = read_lines(home, "callers", process, _Caller, _RECENT_BYTES)
    wanted = _checksum(arguments) if callers else None
    return next(((each.client, each.conversation_id) for each in reversed(callers) if each.checksum == wanted), None)


def _checksum(arguments: object) -> int:
    return zlib.crc32(json.dumps(arguments, sort_keys=True).encode())


# When each agent's shell was busy


class _Shell(NamedTuple):
    agent: str
    ticks: int
    is_busy: bool


def note_shell(home: StrPath, conversation_id: str, agent: str, ticks: int, is_busy: bool) -> None:
    add_line(home, "shells", conversation_id, _Shell(agent, ticks, is_busy))


def shell_times(home: StrPath, conversation_id: str) -> list[tuple[str, int, int]]:
    """List each span in which an agent had a command running, on the scale of process start times."""
    spans = []
    began: dict[str, int] = {}
    for agent, ticks, is_busy in read_lines(home, "shells", conversation_id, _Shell):
        if is_busy:
            began.setdefault(agent, ticks)
        elif agent in began:
            spans.append((agent, began.pop(agent), ticks))
    return spans + [(agent, ticks, NEVER) for agent, ticks in began.items()]


# When commands that start containers ran


class ContainerStart(NamedTuple):
    """This is what a command line says of the containers that it would start."""

    verb: str  # It is `run`, `start` or `compose`.
    name: str | None = None  # Of the container, or of the Compose project.
    words: Sequence[str] = ()  # Among them are the image and its command, or the containers to start.
    folder: str | None = None  # Compose looks for its project here.


class ContainerCommand(NamedTuple):
    """A container has no tie to the process that asked for it, so it is known by a command that ran at the time."""

    start: ContainerStart
    since: float
    until: float
    key: str = ""  # Of its file: a conversation, or the run of an `exec` job.
    mark: str = ""


class _Containers(NamedTuple):
    mark: str
    at: float
    starts: list[Any]  # With none, the line tells the command's end.


def note_begun(home: StrPath, key: str, starts: Sequence[ContainerStart]) -> str:
    """Returns the mark by which its end is noted."""
    mark = os.urandom(6).hex()
    add_line(home, "containers", key, _Containers(mark, time.time(), list(starts)))
    return mark


def note_ended(home: StrPath, key: str, mark: str, at: float | None = None) -> None:
    add_line(home, "containers", key, _Containers(mark, at or time.time(), []))


def container_commands_of(home: StrPath, key: str) -> list[ContainerCommand]:
    lines = read_lines(home, "containers", key, _Containers)
    ends: dict[str, float] = {}
    for mark, at, starts in lines:
        if not starts:
            ends[mark] = min(at, ends.get(mark, at))
    commands = []
    for mark, at, starts in lines:
        for number, start in enumerate(starts):
            own_mark = f"{mark}/{number}"
            until = min(at + _LONGEST_COMMAND, *(ends.get(each, math.inf) for each in (mark, own_mark)))
            commands.append(ContainerCommand(ContainerStart(*start), at, until, key, own_mark))
    return commands
