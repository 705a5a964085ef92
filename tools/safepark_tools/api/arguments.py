"""The tools' arguments as typed dicts. `make generated` draws them from the tools."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict


class Blocker(TypedDict):
    """This is the diagnosed reason that work cannot go on."""

    cause: Literal["plan", "authority", "capability", "evidence", "environment"]
    summary: str
    failing_command: NotRequired[str | None]


class Step(TypedDict):
    """This is one path of the recovery order, as the agent weighed it."""

    path: Literal["replan", "reauthorize", "reroute"]
    outcome: Literal["viable", "exhausted", "not_applicable", "pending"]
    reason: str
    considered: NotRequired[Sequence[str] | None]
    request: NotRequired[str | None]
    avoids: NotRequired[str | None]


class Account(TypedDict):
    """This is what the agent tells a reader who never saw its chat."""

    observed: Sequence[str]
    conclusions: NotRequired[Sequence[str] | None]
    completed: NotRequired[Sequence[str] | None]
    remaining: NotRequired[Sequence[str] | None]
    untouched: NotRequired[Sequence[str] | None]
    removed: NotRequired[Sequence[str] | None]
    outside: NotRequired[Sequence[str] | None]
    logs: NotRequired[Sequence[str] | None]
    last_passing_gate: NotRequired[str | None]


class Condition(TypedDict):
    """This is something that the server can evaluate by itself. Each kind takes some of these fields."""

    kind: Literal[
        "decision",
        "signal",
        "time",
        "file",
        "process",
        "port",
        "http",
        "git_ref",
        "github",
        "command",
        "seal",
        "run",
        "follow_up",
    ]
    target: NotRequired[str | None]
    reason: NotRequired[str | None]
    until: NotRequired[Literal["exists", "absent", "changed", "open", "closed"] | None]
    pattern: NotRequired[str | None]
    status: NotRequired[Sequence[int] | None]
    failed_status: NotRequired[Sequence[int] | None]
    needs_input_status: NotRequired[Sequence[int] | None]
    field: NotRequired[str | None]
    met: NotRequired[Sequence[str] | None]
    failed: NotRequired[Sequence[str] | None]
    needs_input: NotRequired[Sequence[str] | None]
    token_env: NotRequired[str | None]
    remote: NotRequired[str | None]
    argv: NotRequired[Sequence[str] | None]
    pending_codes: NotRequired[Sequence[int] | None]
    failed_codes: NotRequired[Sequence[int] | None]
    gate: NotRequired[str | None]
    user_requested: NotRequired[bool | None]
    persistent: NotRequired[bool | None]


class Restart(TypedDict):
    """This is the restart contract that the agent proposes, before its conditions are pinned."""

    when: NotRequired[Sequence[Condition] | None]
    resume_at: NotRequired[str | None]
    verify_first: NotRequired[Sequence[str] | None]
    deadline: NotRequired[str | None]
    final: NotRequired[bool | None]
    reason: NotRequired[str | None]


class KeptJob(TypedDict):
    """This is a job that is meant to survive a park."""

    pid: NotRequired[int | None]
    command: NotRequired[str | None]
    container: NotRequired[str | None]
    writes: NotRequired[Sequence[str] | None]
    reason: NotRequired[str | None]


class ParkRunArguments(TypedDict):
    """What `park_run` takes."""

    attempt: NotRequired[int | None]
    run_id: NotRequired[str | None]
    objective: NotRequired[str | None]
    workspace: NotRequired[str | None]
    blocker: NotRequired[Blocker | None]
    recovery: NotRequired[Sequence[Step] | None]
    account: NotRequired[Account | None]
    restart: NotRequired[Restart | None]
    outcome: NotRequired[Literal["blocked", "failed", "timed_out"] | None]
    keep_running: NotRequired[Sequence[KeptJob] | None]
    quiet_seconds: NotRequired[float | None]


class RegisterWaiterArguments(TypedDict):
    """What `register_waiter` takes."""

    attempt: NotRequired[int | None]
    run_id: NotRequired[str | None]
    objective: NotRequired[str | None]
    workspace: NotRequired[str | None]
    operation: str
    condition: Condition
    on_wake: str
    must_not: NotRequired[Sequence[str] | None]
    last_evidence: NotRequired[str | None]
    deadline: NotRequired[str | None]


class Gate(TypedDict):
    """`tests` is the project's own test command. Or a gate from the settings, a command, or a person's review."""

    name: str
    command: NotRequired[Sequence[str] | None]
    person: NotRequired[bool | None]


class SealArtifactArguments(TypedDict):
    """What `seal_artifact` takes."""

    attempt: NotRequired[int | None]
    run_id: NotRequired[str | None]
    objective: NotRequired[str | None]
    workspace: NotRequired[str | None]
    path: str
    gate: Gate
    instruments: NotRequired[Sequence[str] | None]
    cites: NotRequired[Sequence[str] | None]


class ResumeRunArguments(TypedDict):
    """What `resume_run` takes."""

    attempt: NotRequired[int | None]
    run_id: NotRequired[str | None]
    claim: NotRequired[str | None]
    workspace: NotRequired[str | None]


class StartRunArguments(TypedDict):
    """What `start_run` takes."""

    objective: str
    run_id: NotRequired[str | None]
    workspace: NotRequired[str | None]
    done_when: NotRequired[Sequence[str] | None]
    mandate: NotRequired[Sequence[str] | None]
    capabilities: NotRequired[Sequence[str] | None]
    parent: NotRequired[str | None]


class RecordProgressArguments(TypedDict):
    """What `record_progress` takes."""

    attempt: NotRequired[int | None]
    run_id: str
    note: NotRequired[str | None]
    started: NotRequired[Sequence[str] | None]
    done: NotRequired[Sequence[str] | None]
    remaining: NotRequired[Sequence[str] | None]
    evidence: NotRequired[Sequence[str] | None]


class EvaluateRecoveryArguments(TypedDict):
    """What `evaluate_recovery` takes."""

    attempt: NotRequired[int | None]
    run_id: str
    path: Literal["replan", "reauthorize", "reroute"]
    outcome: Literal["viable", "exhausted", "not_applicable", "pending"]
    reason: str
    considered: NotRequired[Sequence[str] | None]
    request: NotRequired[str | None]
    avoids: NotRequired[str | None]
    blocker: NotRequired[Blocker | None]


class RequestApprovalArguments(TypedDict):
    """What `request_approval` takes."""

    attempt: NotRequired[int | None]
    run_id: str
    question: str
    action: NotRequired[Mapping[str, Any] | None]
    expires: NotRequired[str | None]


class ClaimActionArguments(TypedDict):
    """What `claim_action` takes."""

    attempt: NotRequired[int | None]
    run_id: str
    request_id: str
    action: Mapping[str, Any]


class FreezeInstrumentArguments(TypedDict):
    """What `freeze_instrument` takes."""

    attempt: NotRequired[int | None]
    run_id: str
    name: str
    path: str


class VerifySealArguments(TypedDict):
    """What `verify_seal` takes."""

    seal_id: str


class WaitForRunArguments(TypedDict):
    """What `wait_for_run` takes."""

    run_id: str
    timeout: NotRequired[float | None]


class CancelWaiterArguments(TypedDict):
    """What `cancel_waiter` takes."""

    attempt: NotRequired[int | None]
    waiter_id: str


class FinishRunArguments(TypedDict):
    """What `finish_run` takes."""

    attempt: NotRequired[int | None]
    run_id: str
    outcome: Literal["succeeded", "failed", "timed_out", "aborted"]
    summary: str
    seals: NotRequired[Sequence[str] | None]


class ListRunsArguments(TypedDict):
    """What `list_runs` takes."""

    state: NotRequired[Literal["active", "waiting", "stopping", "parked", "finished", "interrupted"] | None]
    workspace: NotRequired[str | None]
    cursor: NotRequired[str | None]


class AskPersonArguments(TypedDict):
    """What `ask_person` takes."""

    attempt: NotRequired[int | None]
    run_id: NotRequired[str | None]
    objective: NotRequired[str | None]
    workspace: NotRequired[str | None]
    question: str
    choices: NotRequired[Sequence[str] | None]


class WithdrawRequestArguments(TypedDict):
    """What `withdraw_request` takes."""

    attempt: NotRequired[int | None]
    request_id: str
