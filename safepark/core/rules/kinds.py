"""These are the kinds of condition, each with what the pure rules must know of it.

A run's own log and the clock decide some of them. Each of the others has its probe in `checks/kinds/NAME.py`.
"""

import ipaddress
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from urllib.parse import urlsplit

from safepark.clock import stamp
from safepark.core.model.conditions import Observation, Pinned, Status, observation
from safepark.core.model.run import RequestStatus, Run
from safepark.errors import invalid

_READ_AS: dict[RequestStatus, Status] = {
    "pending": "pending",
    "approved": "met",
    "answered": "met",
    "denied": "failed",
    "withdrawn": "failed",
    "revoked": "failed",
    "expired": "expired",
}
# Backoff as (until this age, check every so many seconds).
Pace = tuple[tuple[float, int], ...]
QUICK: Pace = ((600, 2), (3600, 10), (float("inf"), 30))
GENTLE: Pace = ((600, 3), (3600, 20), (float("inf"), 60))
REMOTE: Pace = ((600, 15), (3600, 60), (float("inf"), 300))
# What a probe waits on, if that can hang. The watcher serves each in a lane of its own.
Lane = Literal["", "network", "program"]
_MOMENT = "an instant with zone, or a duration like 90m"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_local_url(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def host_and_port(target: str) -> tuple[str, int]:
    host, _, port = target.strip().rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536 or "/" in host:
        raise invalid("target", f"{target[:80]!r} is not host:port")
    return host.strip("[]") or "localhost", int(port)


def read_decision(pinned: Pinned, run: Run, now: datetime) -> Observation:
    request = run.requests[pinned.target]
    detail = f"{request.id} is {request.describe_status(now)}"
    if request.answer:
        detail += f" (answer: {request.answer})"
    if request.note:
        detail += f" (note: {request.note})"
    return observation(_READ_AS[request.status_at(now)], f"{detail}: {request.question}", now)


def read_signal(pinned: Pinned, run: Run, now: datetime) -> Observation:
    note = run.signals.get(pinned.target)
    if note is None:
        return observation("pending", "it has not been sent", now)
    if note:
        return observation("met", f"it was sent, saying: {note}", now)
    return observation("met", "it was sent", now)


def read_time(pinned: Pinned, run: Run, now: datetime) -> Observation:
    assert pinned.at is not None
    if now < pinned.at:
        return observation("pending", f"due at {stamp(pinned.at)}", now)
    return observation("met", f"{stamp(pinned.at)} has passed", now)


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
    """Return none for a kind that must be probed."""
    read = traits_of(condition).read
    if read is None:
        return None
    return read(condition, run, now)
