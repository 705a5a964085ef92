"""These records hold what an agent reports when it is stuck."""

from collections.abc import Sequence
from typing import Literal

from safepark.core.model.conditions import Condition
from safepark.core.model.record import Record

RecoveryPath = Literal["replan", "reauthorize", "reroute"]
StepOutcome = Literal["viable", "exhausted", "not_applicable", "pending"]


class Blocker(Record):
    """This is the diagnosed reason that work cannot go on."""

    cause: Literal["plan", "authority", "capability", "evidence", "environment"]
    summary: str
    failing_command: str | None = None


class Step(Record):
    """This is one path of the recovery order, as the agent weighed it."""

    path: RecoveryPath
    outcome: StepOutcome
    reason: str
    considered: list[str] = []
    request: str | None = None
    avoids: str | None = None


class Account(Record):
    """This is what the agent tells a reader who never saw its chat."""

    observed: list[str]
    conclusions: list[str] = []
    completed: list[str] = []
    remaining: list[str] = []
    untouched: list[str] = []
    removed: list[str] = []
    outside: list[str] = []
    logs: list[str] = []
    last_passing_gate: str | None = None


class Restart(Record):
    """This is the restart contract that the agent proposes, before its conditions are pinned."""

    when: Sequence[Condition] = []
    resume_at: str | None = None
    verify_first: list[str] = []
    deadline: str | None = None
    final: bool = False
    reason: str | None = None


class KeptJob(Record):
    """This is a job that is meant to survive a park."""

    pid: int | None = None
    command: str | None = None
    container: str | None = None
    writes: list[str] = []
    reason: str | None = None
