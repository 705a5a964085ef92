"""What an agent reports when it is stuck."""

from typing import Annotated, Any, Literal

from pydantic import Field

from safepark.core.conditions import Condition
from safepark.shapes import Exact, Input, Text, Texts

RecoveryPath = Literal["replan", "reauthorize", "reroute"]
StepOutcome = Literal["viable", "exhausted", "not_applicable", "pending"]
Paths = Annotated[list[Exact], Field(max_length=100)]


class Blocker(Input):
    cause: Literal["plan", "authority", "capability", "evidence", "environment"]
    summary: Text
    failing_command: Text | None = None


class Step(Input):
    path: RecoveryPath
    outcome: StepOutcome
    reason: Text
    considered: Texts = Field([], description="What you weighed. Required for exhausted.")
    request: Text | None = Field(None, description="With reauthorize and pending: what to ask a person.")
    avoids: Text | None = Field(None, description="After a denial: how a viable route avoids the denied action.")


class Account(Input):
    observed: Texts = Field(min_length=1, description="Facts you saw.")
    conclusions: Texts = Field([], description="What you infer from them.")
    completed: Texts = []
    remaining: Texts = []
    untouched: Texts = Field([], description="Things deliberately left alone.")
    removed: Texts = Field([], description="What a safety rollback removed, and where its earlier state is kept.")
    outside: Texts = Field([], description="Resources outside the workspace: branches, deployments, cloud jobs.")
    logs: Paths = Field([], description="Log files to preserve.")
    last_passing_gate: Text | None = None


class Restart(Input):
    when: list[Condition] = Field([], max_length=20, description="All must be met, and must not be met yet.")
    resume_at: Text | None = Field(None, description="The step to start from. Required with when.")
    verify_first: Texts = Field([], description="What to check before going on.")
    deadline: Exact | None = Field(None, description="Instant or duration. Default: none.")
    final: bool = Field(False, description="No restart: end the run as a Safe Stop. Default false.")
    reason: Text | None = Field(None, description="Required with final.")


class KeptJob(Input):
    pid: int | None = Field(None, gt=0, lt=2**31)
    command: Text | None = Field(None, description="Part of its command line, if the pid is not known.")
    writes: Paths = Field([], description="Workspace paths or globs that it writes.")
    reason: Text | None = None

    @classmethod
    def from_scalar(cls, given: Any) -> Any:
        return {"pid" if str(given).isdecimal() else "command": given}
