"""What a client leaves behind when its model API fails, and the means of reading that."""

from __future__ import annotations

import json
import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any, Literal

    # The API has `refused` the conversation, as when it is full. `at_once` is a command's failure, of no known cause.
    FailureKind = Literal["limit", "outage", "sign_in", "refused", "at_once"]

_END_OF_FILE = 1 << 20
_NO_CREDIT = r"(?i)insufficient.quota|current quota|credit balance|billing|specified API usage limits|spend(ing)? limit"
# Reading a record of another shape than was expected raises one of these.
MISREAD = (ValueError, LookupError, TypeError, AttributeError)


class ApiFailure:
    def __init__(self, kind: FailureKind, said: str, source: str, at: float, resets_at: float | None = None) -> None:
        self.kind = kind
        self.said = said
        self.source = source  # where that was read
        self.at = at
        self.resets_at = resets_at
        self.keeps_trying = False  # Its client would not have given up by itself.


class Denial:
    """A client has refused a tool, with nobody to ask. `grant` has the options that would allow it."""

    def __init__(self, tool: str, command: str, grant: Sequence[str] = ()) -> None:
        self.question = f"May it use {tool}? {command}".strip()
        self.grant = grant


def kind_of_status(status: int | None, said: str = "") -> FailureKind:
    """With no status, no answer came."""
    if status is None or status >= 500 or status == 408:
        return "outage"
    if status in (401, 402, 403) or re.search(_NO_CREDIT, said):
        return "sign_in"
    return "limit" if status == 429 else "refused"


def changed_since(since: float, folder: str, pattern: str) -> list[str]:
    """This user's files, the latest first."""
    from pathlib import Path

    found = [(path.lstat(), str(path)) for path in Path(folder).glob(pattern)]
    user = os.getuid() if hasattr(os, "getuid") else 0
    recent = [(status.st_mtime, path) for status, path in found if status.st_mtime >= since and status.st_uid == user]
    return [path for _, path in sorted(recent, reverse=True)]


def entries_since(since: float, transcript: str) -> Iterator[dict[str, Any]]:
    """The dated entries at the end of a file of JSON lines, the latest first."""
    with open(transcript, "rb") as file:
        start = file.seek(max(0, os.path.getsize(transcript) - _END_OF_FILE))
        lines = file.readlines()
    if start:
        del lines[0]  # only its end was read
    if lines and not lines[-1].endswith(b"\n") and not _is_whole(lines[-1]):
        del lines[-1]  # It is still being written.
    for entry in map(json.loads, reversed(lines)):
        if "timestamp" in entry and time_of(entry) >= since:
            yield entry


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def first_entry(transcript: str) -> Any:
    with open(transcript, "rb") as file:
        return json.loads(file.readline())


def time_of(entry: dict[str, Any]) -> float:
    from datetime import datetime

    return datetime.fromisoformat(entry["timestamp"]).timestamp()
