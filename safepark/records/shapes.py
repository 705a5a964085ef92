"""The JSON forms in which tools, resources, commands and routes show a run. Instants are ISO 8601 text."""

from typing import Any, Literal, NotRequired, TypedDict

from safepark.core.log.states import RunHeader, Source
from safepark.core.model.conditions import Status
from safepark.core.model.proof import Verdict
from safepark.core.model.run import MandateBy

ListedState = Literal["active", "waiting", "stopping", "parked", "finished", "interrupted"]


class NeedView(TypedDict):
    """Something that a person must do, with the command that does it."""

    action: str
    what: str
    command: str
    target: str


class RunSummary(RunHeader):
    """A run in a listing. `needs` has only the most pressing need."""

    interrupted: bool
    objective: str
    workspace: str | None
    host: str
    outcome: str | None
    verdict: Verdict
    updated_at: str
    last_progress: str | None
    awaits: str | None
    needs: list[NeedView]
    parent: str | None
    repository: str | None
    branch: str | None
    token: str | None  # the name and id of the one that it belongs to
    pending: list[str]  # what its host has yet to do


class RunPage(TypedDict):
    """Runs, the latest first."""

    runs: list[RunSummary]
    cursor: NotRequired[str]
    total: NotRequired[int]  # of all that match, listed or not
    needing_a_person: NotRequired[int]
    needs_upgrade: NotRequired[list[str]]  # ids of runs that are left out, since a newer release wrote them


class ObservationView(TypedDict):
    status: Status
    detail: str
    at: str


class ScheduleView(TypedDict):
    checks_made: int
    checks_allowed: int
    backoff: str
    next_check: str | None


class WaiterView(TypedDict):
    waiter_id: str
    operation: str
    condition: dict[str, Any]
    reading: str
    on_wake: str
    must_not: list[str]
    last_evidence: str | None
    observed: ObservationView
    deadline: str
    schedule: ScheduleView


class StoredFields(TypedDict):
    """The fields of a run that are shown as they are stored."""

    done_when: list[str]
    mandate: list[str]
    mandate_by: MandateBy
    added_limits: list[str]
    baseline: dict[str, Any] | None
    capabilities: list[str]
    created_at: str
    forked_from: str | None
    summary: str | None
    verdict_reason: str | None
    left_running: list[str]
    handovers: list[str]
    owner: dict[str, Any] | None
    supervision: dict[str, Any] | None
    loop: dict[str, Any] | None
    outage: dict[str, Any] | None
    work: dict[str, Any] | None
    forced_restarts: int
    recovery: dict[str, Any] | None
    wake: dict[str, Any] | None
    signals: dict[str, str]


class RunDetails(RunSummary, StoredFields):
    """All that is known of a run now."""

    progress: dict[str, Any]
    waiters: list[WaiterView]
    fired: list[WaiterView]
    requests: list[dict[str, Any]]
    proof: dict[str, Any] | None
    seals: list[dict[str, Any]]
    instruments: list[dict[str, Any]]
    children: list[RunSummary]
    transcripts: list[str]
    events: int
    park_uri: str | None
    trace_uri: str


class EventView(TypedDict):
    seq: int
    type: str
    at: str
    attempt: int
    source: Source
    actor: dict[str, str]
    data: dict[str, Any]
    hash: str


class TracePage(TypedDict):
    run_id: str
    events: list[EventView]
    next: str | None
