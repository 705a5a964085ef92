"""How a kind of condition is pinned and probed. `core.kinds` has the list of kinds, and their pure traits."""

import importlib
import os
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from safepark.checks.caller import Caller
from safepark.core.model.conditions import Condition, Observation, Pinned, Status, observation
from safepark.core.model.run import Run
from safepark.core.rules.kinds import Pace, pace_of, traits_of
from safepark.engine import Engine
from safepark.errors import invalid


@dataclass(frozen=True)
class Context:
    engine: Engine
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
        base = self.run.workspace or (self.caller.base_folder if self.caller else None)
        path = os.path.join(base or "", os.path.expanduser(given))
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
        return traits_of(pinned).is_local(pinned)

    def pace(self, pinned: Pinned) -> Pace:
        return pace_of(pinned)


class LogKind(Kind):
    """A kind that the run's own log and the clock decide, so it is never polled."""

    def read(self, pinned: Pinned, run: Run, now: datetime) -> Observation:
        read = traits_of(pinned).read
        assert read is not None
        return read(pinned, run, now)

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        return self.read(pinned, context.run, context.now)


def target_of(spec: Condition, what: str) -> str:
    if not (spec.target and spec.target.strip()):
        raise invalid("target", f"a {spec.kind} condition needs {what}")
    return spec.target.strip()


@cache
def kind_named(name: str) -> Kind:
    """Loaded on first use, since some kinds bring an HTTP client with them."""
    kind: Kind = importlib.import_module(f"safepark.checks.kinds.{name}").KIND
    return kind


def kind_of(pinned: Pinned) -> Kind:
    return kind_named(pinned.spec.kind)
