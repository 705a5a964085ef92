"""The one interface behind every kind of condition."""

import importlib
import os
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from safepark.checks.caller import Caller
from safepark.core.conditions import Condition, Observation, Pinned, Status
from safepark.core.model import Run
from safepark.errors import invalid
from safepark.text import clip, mask

if TYPE_CHECKING:
    from safepark.engine import Engine

# Backoff as (until this age, check every so many seconds).
Pace = tuple[tuple[float, int], ...]
QUICK: Pace = ((600, 2), (3600, 10), (float("inf"), 30))
GENTLE: Pace = ((600, 3), (3600, 20), (float("inf"), 60))
REMOTE: Pace = ((600, 15), (3600, 60), (float("inf"), 300))


def observation(status: Status, detail: str, at: datetime) -> Observation:
    return Observation(status=status, detail=clip(mask(detail), 600), at=at)


@dataclass(frozen=True)
class Context:
    engine: "Engine"
    run: Run
    now: datetime
    caller: Caller | None = None  # only while a condition is being pinned
    in_contract: bool = False

    def saw(self, status: Status, detail: str) -> Observation:
        return observation(status, detail, self.now)

    def could_not_look(self, detail: str, not_before: datetime | None = None) -> Observation:
        """Retried; it turns ambiguous if it lasts."""
        return self.saw("pending", detail).model_copy(update={"error": True, "not_before": not_before})

    def path(self, given: str) -> str:
        path = os.path.join(self.run.workspace or "", os.path.expanduser(given))
        if not os.path.isabs(path):
            raise invalid("target", f"the run has no workspace, so {given!r} must be an absolute path")
        if self.caller:
            self.caller.confine(path, "target")
        return os.path.normpath(path)


class Kind:
    """A kind that must be probed. Probes only read."""

    fields: tuple[str, ...] = ("target",)
    reading: str  # how it is probed and how each result is read, for an agent with no memory of it

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        """Validate the condition, and note whatever later checks compare against."""
        raise NotImplementedError

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        raise NotImplementedError

    def is_local(self, pinned: Pinned) -> bool:
        """Whether only the workspace's own host can probe it."""
        return True

    def pace(self, pinned: Pinned) -> Pace:
        return QUICK if self.is_local(pinned) else REMOTE


class LogKind(Kind):
    """A kind that the run's own log and the clock decide, so it is never polled."""

    def read(self, pinned: Pinned, run: Run, now: datetime) -> Observation:
        raise NotImplementedError

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        return self.read(pinned, context.run, context.now)

    def is_local(self, pinned: Pinned) -> bool:
        return False


def target_of(spec: Condition, what: str) -> str:
    if not (spec.target and spec.target.strip()):
        raise invalid("target", f"a {spec.kind} condition needs {what}")
    return spec.target.strip()


@cache
def kind_named(name: str) -> Kind:
    kind: Kind = importlib.import_module(f"safepark.checks.kinds.{name}").KIND
    return kind


def kind_of(pinned: Pinned) -> Kind:
    return kind_named(pinned.spec.kind)
