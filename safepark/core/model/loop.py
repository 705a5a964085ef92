"""These records are a supervisor's: its launches, a loop's terms and rounds, and failures of the model API."""

from datetime import datetime
from typing import Literal

from safepark.core.model.proof import LoopGate
from safepark.core.model.record import Record

FailureKind = Literal["limit", "outage", "sign_in", "at_once"]
LeftTo = Literal["night", "tasks"]  # A task has stopped for its night's reason, or a night waits for its tasks.


class Supervision(Record):
    command: str
    restart_limit: int
    timeout_seconds: float | None = None
    launches: int = 0


class LoopTerms(Record):
    """This is what a person asked of `safepark run --until-done`."""

    max_attempts: int
    gate: str | None = None  # This is the first of `gates`. Before format 3, there was no other.
    gates: list[LoopGate] | None = None
    network: bool | None = None
    deadline: datetime | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    fallbacks: list[str] | None = None  # These are the other agents' command lines, as they are shown.
    logs: list[str] = []  # the supervisor's own output in the workspace, which is no part of the work

    @property
    def has_a_cap(self) -> bool:
        return bool(self.max_cost or self.max_tokens)

    @property
    def all_gates(self) -> list[LoopGate]:
        return self.gates or ([LoopGate(name=self.gate)] if self.gate else [])


class Away(Record):
    """One of a loop's agents cannot work for now. The first is 0, and its fallbacks follow."""

    agent: int
    why: str
    until: datetime | None = None  # With none, only a person can mend it.


class Loop(LoopTerms):
    rounds: int = 0
    launch_due: bool = True  # the supervisor has opened the run for its agent, and not yet launched it
    uncounted: bool = False  # Its client's records show nothing of its last round.
    idle_rounds: int = 0  # the latest ones, that made no progress
    refusals: int = 0  # of its conversations by the model API, with no progress between
    states: list[str] = []  # of the work after its latest rounds, notes apart
    failures: str | None = None  # This tells the last round's from others.
    replan: str | None = None  # This says why its next launch starts a new conversation.
    agent: int = 0
    away: list[Away] = []
    sent_back: int = 0  # the latest ones, whose gates passed and did not prove the work
    lost_supervisors: int = 0  # since the last round ended
    shortfall: str | None = None  # why the last round did not finish the run
    gate_output: str | None = None
    ended: str | None = None
    way_on: str | None = None  # These are the options with which a retry would change something.
    left_to: LeftTo | None = None


class Outage(Record):
    """This is the latest failure of the agent's model API."""

    kind: FailureKind
    evidence: str
    at: datetime
    count: int = 1  # in a row
    retry_at: datetime | None = None  # None if only a person can mend it
    keeps_trying: bool | None = None  # Its client would not have given up by itself.
    stands: bool = True  # until the agent is woken, or goes on
