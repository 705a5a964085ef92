"""When each such command ran. There is a file of JSON lines for each conversation, and for each run's `exec` jobs."""

import json
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from safepark.conversations import note_path
from safepark.home import private_folder, private_opener
from safepark.sightings.commands import Start

_LONGEST = 1800  # for a command whose end was not seen; an image may have to be pulled or built first


class Sighting(NamedTuple):
    start: Start
    since: float
    until: float
    key: str = ""  # of its file
    mark: str = ""


def note_begun(home: str, key: str, starts: Sequence[Start]) -> str:
    """Returns the mark by which its end is noted."""
    mark = os.urandom(6).hex()
    _append(home, key, [mark, time.time(), starts])
    return mark


def note_ended(home: str, key: str, mark: str, at: float | None = None) -> None:
    _append(home, key, [mark, at or time.time(), []])


def sightings_of(home: str, key: str) -> list[Sighting]:
    lines = []
    with suppress(FileNotFoundError), open(note_path(home, "containers", key), "rb") as file:
        for line in file:
            with suppress(ValueError):  # one that a crash has cut short
                lines.append(json.loads(line))
    ends: dict[str, float] = {}
    for mark, at, starts in lines:
        if not starts:
            ends[mark] = min(at, ends.get(mark, at))
    sightings = []
    for mark, at, starts in lines:
        for number, start in enumerate(starts):
            own_mark = f"{mark}/{number}"
            until = min(at + _LONGEST, *(ends.get(each, math.inf) for each in (mark, own_mark)))
            sightings.append(Sighting(Start(*start), at, until, key, own_mark))
    return sightings


def _append(home: str, key: str, line: Sequence[object]) -> None:
    path = note_path(home, "containers", key)
    private_folder(os.path.dirname(path))
    with open(path, "ab", buffering=0, opener=private_opener) as file:
        file.write(f"{json.dumps(line)}\n".encode())
