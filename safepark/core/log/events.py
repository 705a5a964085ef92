"""These are all that can happen to a run, one class each.

`states` says when each may happen, and `effects` what it does.

This is the permanent format: an event is stored under its name, with those of its fields that are not None.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict

from safepark.core.model.conditions import Observation, Status
from safepark.core.model.loop import Away, LeftTo, LoopTerms, Outage, Supervision
from safepark.core.model.night import Landing, ListedTask, Night, Task
from safepark.core.model.proof import GateAuthority, Proof, Verdict
from safepark.core.model.record import Record
from safepark.core.model.reports import Account, Blocker, KeptJob
from safepark.core.model.run import (
    Actor,
    Baseline,
    Contract,
    Conversation,
    EvaluatedStep,
    FollowUp,
    HostTaskKind,
    Judged,
    MandateBy,
    Owner,
    Progress,
    Protection,
    Recovery,
    RecoveryPath,
    Request,
    RequestKind,
    ResumeWay,
    Waiter,
    Witness,
)
from safepark.core.model.scene import ChangeSummary, SavedWork, Scene, Stopped
from safepark.core.model.spending import Bill

EVENT_TYPES: dict[str, type["Event"]] = {}


class Event(Record):
    model_config = ConfigDict(frozen=True, extra="forbid")

    type: ClassVar[str]

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        super().__init_subclass__()
        if stored_as:
            cls.type = stored_as
            EVENT_TYPES[stored_as] = cls

    def stored_data(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


# Work


class RunStarted(Event, stored_as="run_started"):
    objective: str
    host: str
    workspace: str | None = None
    root: str | None = None
    outputs: list[str] | None = None
    came_from: str | None = None
    done_when: list[str] | None = None
    mandate: list[str] | None = None
    mandate_by: MandateBy | None = None
    added_limits: list[str] | None = None
    set_done_when: list[str] | None = None
    project: str | None = None
    repository: str | None = None
    branch: str | None = None
    beginning: Baseline | None = None
    own_beginning: Baseline | None = None
    parent: str | None = None
    automatic: bool | None = None
    capabilities: list[str] | None = None
    owner: Owner | None = None
    only_for_seal: bool | None = None
    forked_from: str | None = None
    follows: str | None = None
    began_at: datetime | None = None
    progress: Progress | None = None


class TermsSet(Event, stored_as="terms_set"):
    """These are a person's terms. What the agent has declared becomes limits within them."""

    mandate: list[str]
    done_when: list[str]


class TermsInherited(Event, stored_as="terms_inherited"):
    run_id: str
    mandate: list[str]
    mandate_by: MandateBy
    limits: list[str]


class DenialInherited(Event, stored_as="denial_inherited"):
    request: Request


class Joining(Event):
    """This is an event that may change who works on the run.

    `ticks` is that moment, on the scale of process start times.
    """

    owner: Owner | None = None
    conversation: Conversation | None = None
    ticks: int | None = None


class ConversationBound(Joining, stored_as="conversation_bound"):
    pass


class HandedOver(Joining, stored_as="handed_over"):
    """It passes to another agent or, with no `handed_from`, to another token of its own."""

    handed_from: Owner | None = None


class TokenRevoked(Event, stored_as="token_revoked"):
    pass


class ProgressRecorded(Event, stored_as="progress_recorded"):
    call: str  # a fingerprint, by which a re-sent call is known
    note: str | None = None
    started: list[str] | None = None
    done: list[str] | None = None
    remaining: list[str] | None = None
    evidence: list[str] | None = None


class BlockerDiagnosed(Event, stored_as="blocker_diagnosed"):
    blocker: Blocker
    called: str | None = None


class RecoveryRefused(Event, stored_as="recovery_refused"):
    why: str


class BlockerDetailed(Event, stored_as="blocker_detailed"):
    failing_command: str | None = None


class RecoveryEvaluated(Event, stored_as="recovery_evaluated"):
    step: EvaluatedStep

    def stored_data(self) -> dict[str, Any]:
        return {"step": {**self.step.model_dump(exclude_none=True), "request_id": self.step.request_id}}


class Launched(Joining, stored_as="launched"):
    supervision: Supervision


class Crashed(Event, stored_as="crashed"):
    how: str
    forced_restarts: int


class Ending(Event):
    outcome: str
    summary: str | None = None
    verdict: Verdict | None = None
    verdict_reason: str | None = None
    left_running: list[str] | None = None


class SeenCommand(Record):
    """This is a command from the journal."""

    command: str
    exit_code: int
    output: str


class Finished(Ending, stored_as="finished"):
    seals: list[str] | None = None
    left_processes: list[str] | None = None  # those of `left_running`, named so that a reused pid cannot match
    tally: ChangeSummary | None = None
    last_test: SeenCommand | None = None
    judged: Judged | None = None


class VerdictRenewed(Event, stored_as="verdict_renewed"):
    """The verdict changes after the finish, by a new seal or by a person's acceptance of a change."""

    verdict: Verdict
    verdict_reason: str | None = None
    judged: Judged | None = None


class Dismissed(Event, stored_as="dismissed"):
    note: str | None = None
    keeps_date: bool | None = None  # Before format 3, a run took the date of its dismissal.


class Noted(Event, stored_as="noted"):
    """Before format 3, this was a person's note with a retry. That is now a message."""

    note: str


class MessageSent(Event, stored_as="message_sent"):
    text: str
    about: str | None = None


class MessagesDelivered(Event, stored_as="messages_delivered"):
    up_to: int  # This is the number of the last one's event.


class SentBack(Event, stored_as="sent_back"):
    successor: str


class SpendingSeen(Event, stored_as="spending_seen"):
    """Each replaces the earlier bill of its conversation, so nothing counts twice."""

    bills: dict[str, Bill]


class LaunchEnded(Event, stored_as="launch_ended"):
    last_words: str | None = None
    log: str | None = None
    awaits_proof: bool | None = None  # A task's agent has ended its turn with no error, and waits for nothing.


class Aborted(Ending, stored_as="aborted"):
    pass


class SafeStopped(Ending, stored_as="safe_stopped"):
    pass


# Checkpoints


class WorkSaved(Event, stored_as="work_saved"):
    work: SavedWork
    workspace: str | None = None  # An undo may be in one that the run has left.


class WorkNotSaved(Event, stored_as="work_not_saved"):
    why: str


class WorkMoved(Event, stored_as="work_moved"):
    """Its agent works in another worktree of the repository, and so the run starts anew there."""

    workspace: str
    start: Baseline
    root: str | None = None
    project: str | None = None
    keeps_beginning: bool | None = None  # Protected files are still held against those of the first start.


class WorkspaceChanged(Event, stored_as="workspace_changed"):
    """It is on another branch, or is another folder, than the one that its agent left."""

    why: str


class Undone(Event, stored_as="undone"):
    """A person has put the workspace back to that checkpoint."""

    to: int


# Parking and resuming


class StopDecided(Event, stored_as="stop_decided"):
    outcome: str
    account: Account
    contract: Contract
    call: str | None = None  # only in an agent's own park
    blocker: Blocker | None = None  # only where recovery was skipped
    recovery_skipped: bool | None = None
    unfinished_recovery: Recovery | None = None  # what the agent had weighed before someone else stopped it
    checks: Sequence[Observation] | None = None
    keep_running: list[KeptJob] | None = None
    quiet_seconds: float | None = None
    spared: list[str] | None = None
    logs_at: dict[str, str] | None = None

    def stored_data(self) -> dict[str, Any]:
        data = super().stored_data()
        if self.call:  # an agent's account is kept as it gave it, without the lists that it left out
            data["account"] = self.account.model_dump(exclude_defaults=True)
        return data


class Witnessed(Event, stored_as="witnessed"):
    witness: Witness


class ExceptionsNamed(Event, stored_as="exceptions_named"):
    keep_running: list[KeptJob]
    quiet_seconds: float


class ProcessesStopped(Event, stored_as="processes_stopped"):
    processes: Sequence[Stopped]
    count: int


class SceneChecked(Event, stored_as="scene_checked"):
    scene: Scene


class SceneAccepted(Event, stored_as="scene_accepted"):
    note: str | None = None


class Parked(Event, stored_as="parked"):
    pass


class ContractChecked(Event, stored_as="contract_checked"):
    status: Status
    checks: Sequence[Observation]


class Released(Event, stored_as="released"):
    note: str | None = None


class RestartRuledOut(Event, stored_as="restart_ruled_out"):
    """A person makes a park final. Its account, recovery and conditions stay on record."""

    reason: str
    keep_running: list[KeptJob]


class ParkReopened(Event, stored_as="park_reopened"):
    """The scene of a park that was made final is no longer clean."""


class GoingOn(Joining):
    """Work goes on after a park, a crash or a wait. `host` and `workspace` are given only if the work has moved."""

    how: ResumeWay | None = None
    claim: str | None = None
    host: str | None = None
    workspace: str | None = None
    root: str | None = None
    handed_from: Owner | None = None  # This is given where that was another agent.


class Resumed(GoingOn, stored_as="resumed"):
    pass


class TakenOver(GoingOn, stored_as="taken_over"):
    pass


class WaitEnded(GoingOn, stored_as="wait_ended"):
    displaced: str | None = None  # the id of the owner that the attempt was taken from


class Briefed(Event, stored_as="briefed"):
    result: dict[str, Any]


# Waiting and waking


class WaiterRegistered(Event, stored_as="waiter_registered"):
    waiter: Waiter


class WaiterObserved(Event):
    waiter_id: str
    observed: Observation
    late_seconds: int | None = None


class WaiterFired(WaiterObserved, stored_as="waiter_fired"):
    pass


class WaiterRechecked(WaiterObserved, stored_as="waiter_rechecked"):
    pass


class WaiterCancelled(Event, stored_as="waiter_cancelled"):
    waiter_id: str


class FollowUpPlanned(Event, stored_as="follow_up_planned"):
    operation: str
    plan: FollowUp


class Signalled(Event, stored_as="signalled"):
    name: str
    note: str | None = None
    waiter_id: str | None = None  # set if it came through that waiter's webhook


class WakeRecorded(Event, stored_as="wake_recorded"):
    id: str
    reason: str
    route: str | None = None
    due_at: datetime | None = None
    awaits_host: bool | None = None


class WakeStep(Event):
    """This is a step in a wake's delivery. `due_at` is when the watcher looks at the wake again, if ever."""

    due_at: datetime | None = None


class WakeHandedOver(WakeStep, stored_as="wake_handed_over"):
    to: str


class WakeSent(WakeStep, stored_as="wake_sent"):
    route: str
    process: str | None = None


class WakeUnanswered(WakeStep, stored_as="wake_unanswered"):
    why: str


class WakeAbandoned(WakeStep, stored_as="wake_abandoned"):
    why: str


class WakeObstructed(WakeStep, stored_as="wake_obstructed"):
    why: str


class HostTaskDue(Event, stored_as="errand_due"):
    kind: HostTaskKind
    note: str | None = None
    host: str | None = None  # one that the run is leaving


class HostTaskDone(Event, stored_as="errand_done"):
    kind: HostTaskKind
    problem: str | None = None
    host: str | None = None


class LeftoversSeen(Event, stored_as="leftovers_seen"):
    """Its own host has looked at a run that was finished on another."""

    left_running: list[str]
    left_processes: list[str] | None = None


class NoticeDue(Event, stored_as="notice_due"):
    key: str
    due_at: datetime


class NoticeSent(Event, stored_as="notice_sent"):
    key: str
    outcome: str
    told: list[str] | None = None
    is_partial: bool | None = None  # the channels that failed are tried again


class NoticeLapsed(Event, stored_as="notice_lapsed"):
    """Those announcements, or all, no longer apply. So the same need is news if it comes again."""

    keys: list[str] | None = None


# Loops, and agents that stop without a word


class ApiFailed(Event, stored_as="api_failed"):
    outage: Outage


class Interrupted(Event, stored_as="interrupted"):
    why: str
    left_running: list[str] | None = None
    last_seen: datetime | None = None  # at work; a machine may have been off for hours since


class QuestionSeen(Event, stored_as="question_seen"):
    question: str


class QuestionGone(Event, stored_as="question_gone"):
    pass


class LoopStarted(Joining, stored_as="loop_started"):
    terms: LoopTerms
    agent: int | None = None  # A fallback has its conversation.
    away: list[Away] | None = None


class SupervisorReplaced(Joining, stored_as="supervisor_replaced"):
    after_reboot: bool | None = None
    last_seen: datetime | None = None


class RoundEnded(Event, stored_as="round_ended"):
    how: str
    changed: bool | None = None  # None for a round that ended in a wait, a park or a crash
    gate_output: str | None = None
    sent_back: bool | None = None  # Its gates have passed, and did not prove the work.
    no_progress: bool | None = None  # Files have changed, but only notes, or back to an earlier state.
    state: str | None = None
    failures: str | None = None
    refused: bool | None = None
    uncounted: bool | None = None  # Its agent has worked, and its client's records show nothing of that.
    replan: str | None = None
    last_words: str | None = None


class AgentAway(Event, stored_as="agent_away"):
    away: Away


class RecoveryTaken(Joining, stored_as="recovery_taken"):
    """The recovery order is applied for the agent: a new conversation, a question to a person, or another agent."""

    path: RecoveryPath
    why: str
    agent: int | None = None


class LoopEnded(Event, stored_as="loop_ended"):
    why: str
    way_on: str | None = None
    left_to: LeftTo | None = None


# A night


class NightPlanned(Event, stored_as="night_planned"):
    night: Night


class TaskAdded(Event, stored_as="task_added"):
    task: ListedTask


class TaskOpened(Event, stored_as="task_opened"):
    number: int
    run_id: str


class TaskStopped(Event, stored_as="task_stopped"):
    number: int
    cause: str


class TaskClosed(Event, stored_as="task_closed"):
    number: int
    landing: Landing | None = None


class BranchAccepted(Event, stored_as="branch_accepted"):
    """Someone else has moved the night's branch, and a person lets the night go on from there."""

    commit: str


# One of its tasks


class TaskAssigned(Event, stored_as="task_assigned"):
    task: Task


class WorkSetAside(Event, stored_as="work_set_aside"):
    commit: str


class WorkRebased(WorkMoved, stored_as="work_rebased"):
    """Its work has been put on top of the night's branch, and is judged from there."""

    base: str
    conflicts: list[str] | None = None


class WorkLanded(Event, stored_as="work_landed"):
    commit: str


# Authority and seals


class RequestRaised(Event, stored_as="request_raised"):
    id: str
    kind: RequestKind
    question: str
    key: str
    subject: dict[str, Any] | None = None
    blocker_key: str | None = None
    asked_by: Actor | None = None  # not taken from the log, where a request of 0.1.0 would then fold otherwise
    holder: str | None = None
    expires_at: datetime | None = None


class RequestDecided(Event, stored_as="request_decided"):
    request_id: str
    decision: Literal["approved", "denied", "revoked"]
    note: str | None = None


class QuestionAnswered(Event, stored_as="question_answered"):
    request_id: str
    answer: str
    note: str | None = None


class RequestWithdrawn(Event, stored_as="request_withdrawn"):
    request_id: str


class RequestExpired(Event, stored_as="request_expired"):
    request_id: str


class ActionClaimed(Event, stored_as="action_claimed"):
    request_id: str


class GateFailed(Event, stored_as="gate_failed"):
    gate: str
    path: str
    digest: str
    command: str
    exit_code: int | None = None
    seconds: float
    output: str
    problem: str
    proof: Proof | None = None


class SealSubject(Record):
    id: str
    path: str
    digest: str
    gate: str
    authority: GateAuthority
    protection: Protection | None = None
    proof: Proof | None = None


class Sealed(Event, stored_as="sealed"):
    seal: SealSubject
    envelope: dict[str, Any]
    output: str | None = None  # the end of the gate's


class SealBound(Event, stored_as="seal_bound"):
    seal_id: str
    commit: str
    envelope: dict[str, Any]


class InstrumentFrozen(Event, stored_as="instrument_frozen"):
    name: str
    path: str
    digest: str
    copy_path: str
