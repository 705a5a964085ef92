"""The kinds of condition, each with what the pure rules must know of it. Its probe is `checks/kinds/NAME.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from safepark.core.model.conditions import Observation, Pinned
from safepark.core.model.run import Run
from safepark.core.rules.addresses import host_and_port, is_local_url, is_loopback
from safepark.core.rules.readings import read_decision, read_signal, read_time

# Backoff as (until this age, check every so many seconds).
Pace = tuple[tuple[float, int], ...]
QUICK: Pace = ((600, 2), (3600, 10), (float("inf"), 30))
GENTLE: Pace = ((600, 3), (3600, 20), (float("inf"), 60))
REMOTE: Pace = ((600, 15), (3600, 60), (float("inf"), 300))


# What a probe waits on, if that can hang. The watcher serves each in a lane of its own.
Lane = Literal["", "network", "program"]


def _always(pinned: Pinned) -> bool:
    return True


def _never(pinned: Pinned) -> bool:
    return False


def _git_pace(pinned: Pinned) -> Pace:
    if pinned.spec.remote:
        return GENTLE
    return QUICK


@dataclass(frozen=True)
class Traits:
    target: str = ""  # what `target` names, as the tools' schema tells it
    is_local: Callable[[Pinned], bool] = _always  # whether only the workspace's own host can probe it
    pace: Callable[[Pinned], Pace] | None = None  # by default QUICK if it is local, and REMOTE if not
    read: Callable[[Pinned, Run, datetime], Observation] | None = None  # for a kind that is never polled
    lane: Lane = ""


_MOMENT = "an instant with zone, or a duration like 90m"

KINDS: dict[str, Traits] = {
    "decision": Traits("request id (default: the pending one)", _never, read=read_decision),
    "signal": Traits("a name", _never, read=read_signal),
    "time": Traits(_MOMENT, _never, read=read_time),
    "file": Traits("a path"),
    "process": Traits("a pid"),
    "port": Traits("host:port", lambda pinned: is_loopback(host_and_port(pinned.target)[0]), lane="network"),
    "http": Traits("a URL", lambda pinned: is_local_url(pinned.target), lane="network"),
    "git_ref": Traits("a ref", pace=_git_pace, lane="program"),
    "github": Traits("owner/repo@sha or owner/repo#pr", lambda pinned: is_local_url(pinned.baseline), lane="network"),
    "command": Traits(pace=lambda _: GENTLE, lane="program"),
    "seal": Traits("a path"),
    "run": Traits("a run id (default: all your children)", _never, pace=lambda _: QUICK),
    "follow_up": Traits(_MOMENT, _never, read=read_time),
}


def traits_of(pinned: Pinned) -> Traits:
    return KINDS[pinned.spec.kind]


def is_polled(condition: Pinned) -> bool:
    return traits_of(condition).read is None


def pace_of(pinned: Pinned) -> Pace:
    traits = traits_of(pinned)
    if traits.pace:
        return traits.pace(pinned)
    if traits.is_local(pinned):
        return QUICK
    return REMOTE


def read_from_log(condition: Pinned, run: Run, now: datetime) -> Observation | None:
    """None for a kind that must be probed."""
    read = traits_of(condition).read
    if read is None:
        return None
    return read(condition, run, now)
