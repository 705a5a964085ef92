"""The objects within the tools' arguments. Each adds limits, descriptions and cleaning to a model of the engine."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from safepark.core.model.conditions import Condition
from safepark.core.model.reports import Account, Blocker, KeptJob, RecoveryPath, Restart, Step, StepOutcome
from safepark.core.rules.kinds import KINDS
from safepark_tools.cleaning import Argv, Exact, Input, Label, Labels, Name, Text, Texts

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(KINDS)]
Codes = Annotated[list[int], Field(max_length=300)]


JsonText = Annotated[Exact, BeforeValidator(lambda value: value if isinstance(value, str) else json.dumps(value))]


Values = Annotated[list[JsonText], Field(max_length=100)]


def _describe_targets() -> str:
    kinds_by_target: dict[str, list[str]] = {}
    for name, traits in KINDS.items():
        if traits.target:
            kinds_by_target.setdefault(traits.target, []).append(name)
    return " ".join(f"{', '.join(names)}: {target}." for target, names in kinds_by_target.items())


class ConditionInput(Condition, Input):
    kind: KindName
    target: Exact | None = Field(None, description=_describe_targets())
    reason: Text | None = Field(None, description="time: what happens then (required in a restart contract).")
    until: Literal["exists", "absent", "changed", "open", "closed"] | None = Field(
        None, description="file: exists (default), absent, changed. port: open (default), closed."
    )
    pattern: Exact | None = Field(None, description="file: a regular expression that its text must match.")
    status: Codes | None = Field(None, description="http: statuses that mean met (default 2xx).")
    failed_status: Codes | None = None
    needs_input_status: Codes | None = None
    field: Name | None = Field(None, description="http: dotted path of a JSON field, tested against the next three.")
    met: Values | None = None
    failed: Values | None = None
    needs_input: Values | None = None
    token_env: Name | None = Field(None, description="http, github: NAME of the variable holding a bearer token.")
    remote: Exact | None = Field(None, description="git_ref: look at this remote.")
    argv: Argv | None = Field(None, description="command: a read-only probe; exit 0 is met.")
    pending_codes: Codes | None = Field(None, description="command: default [1].")
    failed_codes: Codes | None = None
    gate: Name | None = Field(None, description="seal: the gate's name.")
    user_requested: bool | None = Field(None, description="follow_up: the user asked for under 60m.")
    persistent: bool | None = Field(None, description="follow_up: go on past three unchanged checks.")


Paths = Annotated[list[Exact], Field(max_length=100)]


class BlockerInput(Blocker, Input):
    cause: Literal["plan", "authority", "capability", "evidence", "environment"]
    summary: Label
    failing_command: Text | None = None


class StepInput(Step, Input):
    path: RecoveryPath
    outcome: StepOutcome
    reason: Text
    considered: Texts = Field([], description="What you weighed. Required for exhausted.")
    request: Label | None = Field(None, description="With reauthorize and pending: what to ask a person.")
    avoids: Text | None = Field(None, description="After a denial: how a viable route avoids the denied action.")


class AccountInput(Account, Input):
    observed: Texts = Field(min_length=1, description="Facts you saw.")
    conclusions: Texts = Field([], description="What you infer from them.")
    completed: Labels = []
    remaining: Labels = []
    untouched: Texts = Field([], description="Things deliberately left alone.")
    removed: Texts = Field([], description="What a safety rollback removed, and where its earlier state is kept.")
    outside: Texts = Field([], description="Resources outside the workspace: branches, deployments, cloud jobs.")
    logs: Paths = Field([], description="Log files to preserve.")
    last_passing_gate: Text | None = None


class RestartInput(Restart, Input):
    when: list[ConditionInput] = Field(
        [],
        max_length=20,
        description="All must be met, and must not be met yet. Each is as register_waiter's condition.",
        json_schema_extra={"described": ["reason"]},
    )
    resume_at: Text | None = Field(None, description="The step to start from. Required with when.")
    verify_first: Texts = Field([], description="What to check before going on.")
    deadline: Exact | None = Field(None, description="Instant or duration. Default: none.")
    final: bool = Field(False, description="No restart: end the run as a Safe Stop. Default false.")
    reason: Text | None = Field(None, description="Required with final.")


class KeptJobInput(KeptJob, Input):
    pid: int | None = Field(None, gt=0, lt=2**31)
    command: Text | None = Field(None, description="Part of its command line, if the pid is not known.")
    container: Name | None = Field(None, description="A container's name, or its Compose service.")
    writes: Paths = Field([], description="Workspace paths or globs that it writes.")
    reason: Text | None = None

    @classmethod
    def from_scalar(cls, given: Any) -> Any:
        if str(given).isdecimal():
            return {"pid": given}
        # A bare word is tried as a container's name too. A very short one, such as `db`, can be nothing else.
        return {"command" if len(str(given)) >= 3 else "container": given}
