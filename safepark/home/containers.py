"""When commands that start containers ran: for each conversation, and for each run's `exec` jobs.

A container that an engine's daemon starts has no tie to the process that asked for it. So it is known by a command
that names it, and that was running at that moment.
"""

import math
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from safepark.home.container_commands import Start
from safepark.home.lines import add_line, read_lines

_LONGEST = 1800  # for a command whose end was not seen; an image may have to be pulled or built first


class ContainerCommand(NamedTuple):
    start: Start
    since: float
    until: float
    key: str = ""  # of its file
    mark: str = ""


def note_begun(home: str, key: str, starts: Sequence[Start]) -> str:
    """Returns the mark by which its end is noted."""
    mark = os.urandom(6).hex()
    add_line(home, "containers", key, [mark, time.time(), starts])
    return mark


def note_ended(home: str, key: str, mark: str, at: float | None = None) -> None:
    add_line(home, "containers", key, [mark, at or time.time(), []])


def container_commands_of(home: str, key: str) -> list[ContainerCommand]:
    lines = read_lines(home, "containers", key)
    ends: dict[str, float] = {}
    for mark, at, starts in lines:
        if not starts:
            ends[mark] = min(at, ends.get(mark, at))
    commands = []
    for mark, at, starts in lines:
        for number, start in enumerate(starts):
            own_mark = f"{mark}/{number}"
            until = min(at + _LONGEST, *(ends.get(each, math.inf) for each in (mark, own_mark)))
            commands.append(ContainerCommand(Start(*start), at, until, key, own_mark))
    return commands
