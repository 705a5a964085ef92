"""What each tool returns when it succeeds."""

from typing import Any, Literal, NotRequired, TypedDict, TypeVar, cast

from safepark.core.log.states import RunHeader, header_of
from safepark.core.model.conditions import Status
from safepark.core.model.proof import GateAuthority, Verdict
from safepark.core.model.run import RequestStatus, Run
from safepark.records.shapes import ObservationView, RunPage, ScheduleView


class Success(TypedDict):
    ok: Literal[True]
    next: str


class RunResult(Success, RunHeader):
    """Every success about a run: its id, state and attempt, and the call that comes next."""


_Kind = TypeVar("_Kind", bound=RunResult)


def about(kind: type[_Kind], run: Run, next_call: str) -> _Kind:
    """The beginning of a result of that kind. The tool adds the keys that are its own."""
    return cast(_Kind, RunResult(ok=True, **header_of(run), next=next_call))


class WakeView(TypedDict):
    """Whether safepark will wake the agent by itself, and by which route."""

    autonomous: bool
    route: str
    note: NotRequired[str]


class SceneView(TypedDict):
    verdict: Literal["clean", "not_clean", "unverified"]
    stopped: list[dict[str, Any]]
    remaining: list[dict[str, Any]]
    reason: NotRequired[str]
    reported: NotRequired[list[dict[str, Any]]]
    exceptions: NotRequired[list[str]]
    notes: NotRequired[list[str]]
    quiet_seconds: NotRequired[float]
    files_watched: NotRequired[int]


class WorkView(TypedDict):
    """What was saved. `not_copied` could not be, and `left_out` never is; `unlisted` counts the rest of those."""

    files: int
    changed: int
    commits: NotRequired[int]
    not_copied: NotRequired[list[str]]
    left_out: NotRequired[list[str]]
    unlisted: NotRequired[int]


class ParkResult(RunResult):
    """`outcome` and `verdict` come with a Safe Stop."""

    park_uri: str
    scene: SceneView
    work: NotRequired[WorkView]
    wake: WakeView
    request_id: NotRequired[str]
    outcome: NotRequired[str | None]
    verdict: NotRequired[Verdict]


class WaiterResult(RunResult):
    """Once follow-ups have stopped, `stopped`, `status` and `manual_check` take the place of the schedule."""

    waiter_id: str
    observed: ObservationView
    wake: WakeView
    deadline: NotRequired[str]
    schedule: NotRequired[ScheduleView]
    webhook_url: NotRequired[str]
    stopped: NotRequired[bool]
    status: NotRequired[str]
    manual_check: NotRequired[str | None]


class SealResult(RunResult):
    """While the gate runs there is only a `handle`. Once it is sealed, there is all the rest."""

    status: Literal["sealed", "running"]
    handle: NotRequired[str]
    seal_id: NotRequired[str]
    digest: NotRequired[str]
    authority: NotRequired[GateAuthority]
    envelope_path: NotRequired[str]
    seal_uri: NotRequired[str]
    proof: NotRequired[dict[str, Any]]
    protected: NotRequired[dict[str, Any]]
    request_id: NotRequired[str]
    request_status: NotRequired[RequestStatus]
    verdict: NotRequired[Verdict]


class DriftView(TypedDict):
    added: list[str]
    modified: list[str]
    removed: list[str]
    head: NotRequired[dict[str, str]]
    branch: NotRequired[dict[str, str]]
    workspace_missing: NotRequired[bool]
    unknown: NotRequired[str]
    omitted: NotRequired[int]


class FiredWaiter(TypedDict):
    operation: str
    status: Status
    late: bool


class PendingWaiter(TypedDict):
    waiter_id: str
    operation: str


class Answer(TypedDict):
    request_id: str
    answer: str


class ResumeResult(RunResult):
    """A brief, and what has changed since the stop. `omitted` counts what a short one's lists leave out."""

    brief: str
    drift: DriftView
    recovery_only: NotRequired[bool]
    fired: NotRequired[list[FiredWaiter]]
    pending: NotRequired[list[PendingWaiter]]
    broken: NotRequired[list[str]]
    answers: NotRequired[list[Answer]]
    omitted: NotRequired[int]


class StartResult(RunResult):
    """`accepted` is false for an id that was already used. `mandate` and `done_when` come if others set them."""

    accepted: bool
    workspace: NotRequired[str | None]
    parent: NotRequired[str]
    mandate: NotRequired[list[str]]
    done_when: NotRequired[list[str]]
    standing_requests: NotRequired[list[str]]


class RecoveryResult(RunResult):
    """`request_id` is there when a person was asked about this blocker."""

    request_id: NotRequired[str]


class ClaimResult(RunResult):
    """The action may be run now, once. `note` is that of the person who approved it."""

    request_id: str
    note: NotRequired[str]


class ApprovalResult(RunResult):
    """The request, and where it stands. `answer` and `note` are the person's words."""

    request_id: str
    request_status: RequestStatus
    answer: NotRequired[str]
    note: NotRequired[str]


class InstrumentResult(RunResult):
    """The instrument's digest, and where a copy of it is kept."""

    digest: str
    copy_path: str


class VerifyResult(RunResult):
    """The seal verifies. `commit` is there once it is bound to one."""

    seal_id: str
    path: str
    digest: str
    gate: str
    authority: GateAuthority
    commit: NotRequired[str]


class WaitResult(RunResult):
    """`settled` is false if the time ran out. `status` is why the run can go on."""

    settled: bool
    status: NotRequired[str]
    outcome: NotRequired[str | None]
    verdict: NotRequired[Verdict]


class CancelResult(RunResult):
    """The waiter is gone."""

    waiter_id: str


class FinishResult(RunResult):
    """The outcome as it was reported and, apart from it, the server's verdict."""

    outcome: str | None
    verdict: Verdict
    verdict_reason: NotRequired[str]
    proof: NotRequired[dict[str, Any]]
    left_running: list[str]


class ListResult(Success, RunPage):
    """One page of runs, the latest first. `cursor` leads to the next."""
