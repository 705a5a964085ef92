"""A run's state is the fold of its events."""

import re
from datetime import datetime
from typing import Any, Literal

from safepark.core.model.conditions import Observation, Pinned, Status
from safepark.core.model.loop import LeftTo, Loop, Outage, Supervision
from safepark.core.model.night import Night, Task
from safepark.core.model.proof import GateAuthority, Proof, Verdict
from safepark.core.model.record import Record
from safepark.core.model.reports import Account, Blocker, KeptJob, Step
from safepark.core.model.scene import ChangeSummary, Checkpoint, Pause, SavedWork, Scene, Stopped
from safepark.core.model.spending import Bill, Spent, total_of
from safepark.text import name_some, within

RUN_ID = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
SUPERVISORS_CLAIM = "supervisor"
UNNAMED = {"agent": "an agent", "operator": "an operator"}  # A token of that role that is given no name has this one.
OUTAGE_OPERATION = "safepark: the model API"
State = Literal["active", "waiting", "stopping", "parked", "finished"]
RequestKind = Literal["mandate", "action", "command", "host", "file", "review", "question", "change"]
RequestStatus = Literal["pending", "approved", "denied", "expired", "revoked", "answered", "withdrawn"]
ResumeWay = Literal["contract", "recovery_only", "released", "wait", "takeover", "relaunch", "retry", "next_round"]
RecoveryPath = Literal["replan", "reauthorize", "reroute"]
HostTaskKind = Literal["stop", "sweep", "save", "judge", "retry", "answer", "list", "vacate"]
MandateBy = Literal["agent", "person", "parent"]


class Actor(Record):
    kind: Literal["agent", "person", "supervisor", "server", "outside"]
    name: str = ""
    channel: str = ""

    def describe(self) -> str:
        return (self.name or self.kind) + within(" via ", self.channel)

    @property
    def has_a_token(self) -> bool:
        return "(tok-" in self.channel


SERVER = Actor.model_construct(kind="server")  # unvalidated, so that importing this builds no validator
SUPERVISOR = Actor.model_construct(kind="supervisor")


class Owner(Record):
    """This is who works on the run.

    A `session` is a client that gives no conversation id: it never counts as crashed.
    """

    kind: Literal["conversation", "session", "supervisor"]
    id: str  # over HTTP, its token's id and then its session's
    process: str | None = None
    name: str | None = None  # of its token
    is_operator: bool | None = None  # That is its token's role.

    @property
    def token(self) -> str | None:
        return self.id.split()[0] if self.kind == "session" and self.id.startswith("tok-") else None

    @property
    def agent(self) -> str | None:
        return agent_behind(self.token, self.name, bool(self.is_operator)) if self.token else None

    def describe(self) -> str:
        return f"{self.name or 'the token'} ({self.token})" if self.token else "a local agent"


def agent_behind(token_id: str, name: str | None, is_operator: bool) -> str:
    """Agents' tokens with one name are one agent. A token that was given none, or an operator's, is one by itself."""
    return token_id if is_operator or name is None or name in UNNAMED.values() else name


def supervisor_id(run_id: str) -> str:
    return f"supervisor:{run_id}"


class Conversation(Record):
    """This is a client conversation, whose marker tags the processes started between `since` and `until`."""

    client: str
    id: str
    process: str | None = None
    boot: str = ""
    since: int = 0
    until: int | None = None
    cwd: str | None = None
    transcript: str | None = None
    within: str | None = None  # for a sub-agent, the conversation that started it, whose marker its jobs carry


class DoneStep(Record):
    step: str
    evidence: str | None = None


class Progress(Record):
    """These are the latest steps of each kind; the trace has them all."""

    done: list[DoneStep] = []
    started: list[str] = []
    remaining: list[str] = []
    omitted: dict[str, int] = {}
    note: str | None = None
    at: datetime | None = None
    attempt: int = 0
    call: str = ""

    @property
    def latest(self) -> str | None:
        """Return the latest note or, with none, the latest step that was done."""
        if self.note or not self.done:
            return self.note
        return self.done[-1].step


class EvaluatedStep(Step):
    request_id: str | None = None
    answered_by: str | None = None


class RefusedRecovery(Record):
    blocker: Blocker
    why: str


class Recovery(Record):
    blocker: Blocker
    steps: list[EvaluatedStep] = []
    request_id: str | None = None  # what a person was asked about this blocker
    called: str | None = None  # the cause that the agent gave, where its client's refusal has made it authority
    changed_from: RefusedRecovery | None = None  # the agent gave another cause first, and was refused


class Request(Record):
    id: str
    kind: RequestKind
    question: str
    subject: dict[str, Any] | None = None
    key: str
    blocker_key: str | None = None
    asked_at: datetime
    asked_by: Actor | None = None
    holder: str | None = None  # of the run at the time: an approved action is for that one alone
    expires_at: datetime | None = None
    status: RequestStatus = "pending"
    decided_by: Actor | None = None
    decided_at: datetime | None = None
    note: str | None = None
    claimed_at: datetime | None = None
    confirmed: bool = False
    answer: str | None = None  # to a question, in the person's words
    of_run: str | None = None  # for a denial that the run has inherited, the run that got it

    @property
    def choices(self) -> list[str]:
        return list(self.subject["choices"]) if self.kind == "question" and self.subject else []

    @property
    def keys(self) -> list[str]:
        """One request may accept several changes."""
        return self.key.split()

    @property
    def their_words(self) -> str:
        """Return what the person said beside their decision, as part of a sentence."""
        return within(" Their answer: ", self.answer) + within(" Their note: ", self.note)

    def status_at(self, now: datetime) -> RequestStatus:
        if self.status == "pending" and self.expires_at and now >= self.expires_at:
            return "expired"
        return self.status

    def describe_status(self, now: datetime) -> str:
        """Return its status, with who decided that."""
        status = self.status_at(now)
        if self.decided_by and status != "expired":
            return f"{status} by {self.decided_by.describe()}"
        return status


class Waiter(Record):
    id: str
    operation: str
    condition: Pinned
    on_wake: str
    must_not: list[str] = []
    last_evidence: str | None = None
    registered_at: datetime
    deadline: datetime
    deadline_as_given: str | None = None
    observed: Observation
    signalled: bool = False  # through its own webhook
    late_seconds: int = 0
    by: str | None = None  # the id of the owner that registered it

    @property
    def fired(self) -> bool:
        return self.observed.settled


class FollowUp(Record):
    interval_seconds: float
    unchanged: int = 0
    manual_check: str | None = None  # set once the follow-ups have stopped


class Contract(Record):
    """With no conditions and not final, only a person can restart the run."""

    when: list[Pinned] = []
    resume_at: str | None = None
    verify_first: list[str] = []
    deadline: datetime | None = None
    final: bool = False
    reason: str | None = None


class Witness(Record):
    """This is what the server saw of the things that an agent's park reports."""

    has_journal: bool
    runs: int = 0  # of the failing command
    failures: int = 0
    refusals: int = 0
    last_ending: str | None = None
    last_output: str | None = None
    since_blocker: list[str] = []  # the latest commands, each with its ending
    unlisted: int = 0
    claims: list[str] = []  # gates and seals that it cites, held against the run's own
    false_claims: list[str] | None = None  # These are among the claims. Before format 3, only their words said so.

    @property
    def contradicted(self) -> list[str]:
        if self.false_claims is None:
            return [each for each in self.claims if re.search("CONTRADICTED|NOT|NO LONGER", each)]
        return self.false_claims


class Park(Record):
    attempt: int
    at: datetime
    by: Actor
    call: str = ""
    outcome: str
    recovery: Recovery
    recovery_skipped: bool = False
    unfinished_recovery: Recovery | None = None
    account: Account
    logs_at: dict[str, str] = {}  # Each log of the account may be read at this real path.
    contract: Contract
    keep_running: list[KeptJob] = []
    quiet_seconds: float = 0
    spared: list[str] = []  # the deciding server and its client, for whoever completes the park
    dropped_waiters: list[str] = []
    progress: Progress | None = None  # as it stood then; set when the run moves on
    checks: list[Observation] = []
    status: Status = "pending"
    stopped: list[Stopped] = []
    stopped_count: int = 0
    witness: Witness | None = None
    scene: Scene | None = None
    work: SavedWork | None = None
    accepted_by: Actor | None = None
    released_by: Actor | None = None
    release_note: str | None = None
    made_final_by: Actor | None = None
    parked_at: datetime | None = None


class Resume(Record):
    claim: str
    at: datetime
    how: ResumeWay
    result: dict[str, Any] = {}  # kept, so that a repeat gets the same answer


class Wake(Record):
    id: str
    reason: str
    at: datetime
    route: str | None = None
    due_at: datetime | None = None
    sends: int = 0
    sent_at: datetime | None = None
    process: str | None = None
    left_in_conversation: bool = False  # while it was open
    handed_to: str | None = None
    obstacle: str | None = None  # why it cannot be delivered for now
    abandoned: str | None = None
    awaits_host: bool | None = None  # another host recorded it, and the run's own has yet to choose the route


class Baseline(Record):
    """This is what the workspace held when the run began."""

    at: datetime
    commit: str | None = None
    saved: SavedWork | None = None  # There is none where only the commit was noted.
    files: str | None = None  # Format 2 kept only a list of the files, with this digest.
    within: str | None = None  # This is the workspace's path in the project whose files a gate protects.

    @property
    def manifest(self) -> str | None:
        return self.saved.manifest if self.saved else self.files


class Protection(Record):
    """This is how the files that a gate protects differ from those that the run began with."""

    patterns: list[str]
    start_known: bool
    changed: list[str] = []
    removed: list[str] = []
    added: list[str] = []
    unlisted: int = 0
    key: str | None = None  # A request with this key accepts exactly these changes.

    @property
    def paths(self) -> list[str]:
        return [*self.changed, *self.removed, *self.added]

    def describe(self) -> str:
        if not self.start_known:
            return "The run's start is not known, so changes to protected files cannot be told."
        lists = {"changed": self.changed, "removed": self.removed, "added": self.added}
        found = "; ".join(f"{how} {name_some(paths)}" for how, paths in lists.items() if paths)
        rest = within(", and ", self.unlisted, " not listed")
        return f"Protected files since the run began: {found or 'unchanged'}{rest}."


class Judged(Record):
    """This is what a verdict rests on. So it stays as it is when the workspace moves on."""

    checkpoint: Checkpoint | None = None
    flaw: str | None = None  # No acceptance can mend this.
    changes: dict[str, Protection] = {}  # By gate, this is how its protected files differ.
    seals: list[str] = []  # These are of a person's review, or of a gate that has tested this very checkpoint.
    open_boxes: dict[str, int] = {}  # By each list that its task names, this many are not ticked.


class Seal(Record):
    id: str
    path: str
    digest: str
    gate: str
    authority: GateAuthority
    at: datetime
    seq: int = 0
    commit: str | None = None
    protection: Protection | None = None
    proof: Proof | None = None


class Instrument(Record):
    name: str
    path: str
    digest: str
    copy_path: str


class Message(Record):
    """These are words for the agent from a person, or from whoever sent a signal."""

    seq: int
    text: str
    about: str | None = None  # This is the action that it came with.
    by: Actor
    at: datetime
    delivered_at: datetime | None = None


TO_DO: dict[HostTaskKind, str] = {
    "stop": "stop its processes, which may still be running",
    "sweep": "stop what it left running",
    "save": "save its work",
    "judge": "check its seals, for the verdict",
    "retry": "start its agent again",
    "answer": "wake its agent for the answer, if it has stopped",
    "list": "list what it left running",
    "vacate": "stop what was running there when the run moved",
}


class HostTask(Record):
    """This is what another host has asked of the run's own."""

    kind: HostTaskKind
    by: Actor
    at: datetime
    seq: int  # of the event that asked for it
    note: str | None = None
    host: str | None = None  # one that the run has left


class Notice(Record):
    key: str
    due_at: datetime | None = None


class Run(Record):
    id: str
    objective: str
    workspace: str | None = None
    root: str | None = None  # This is the folder above the workspace that its checkpoints are of.
    came_from: str | None = None  # Its agent was started in this other project, whose terms it keeps.
    outputs: list[str] = []  # Its supervisor's own output goes to these files, so they are no part of the work.
    host: str
    done_when: list[str] = []
    mandate: list[str] = []
    mandate_by: MandateBy = "agent"
    added_limits: list[str] = []  # by agents, to a mandate that is not theirs
    set_done_when: list[str] = []  # those of `done_when` that a person set
    project: str | None = None  # for a workspace in a linked worktree, the same place in the main checkout
    repository: str | None = None  # the top of its main checkout, or of its plain project
    branch: str | None = None  # at its start
    beginning: Baseline | None = None
    own_beginning: Baseline | None = None  # for its report, where other runs have worked since `beginning`
    parent: str | None = None
    automatic: bool = False  # a hook opened it for a sub-agent
    capabilities: list[str] = []
    forked_from: str | None = None
    follows: str | None = None  # A person has sent that run back, and this one goes on with its work.
    successor: str | None = None
    only_for_seal: bool = False
    created_at: datetime
    began_at: datetime | None = None  # for a run that nobody declared, when its agent started

    state: State = "active"
    attempt: int = 1
    seq: int = 0
    head: str = ""
    updated_at: datetime

    owner: Owner | None = None
    displaced_owners: list[str] = []  # of this attempt
    handovers: list[str] = []  # These are the latest ones, between agents.
    is_revoked: bool = False  # Its agent has no token in force.
    conversations: list[Conversation] = []
    kept_processes: list[str] = []  # its own jobs that outlived a park or its end, and so a conversation's marker
    supervision: Supervision | None = None
    loop: Loop | None = None
    night: Night | None = None
    task: Task | None = None  # Its parent is a night.
    outage: Outage | None = None
    bills: dict[str, Bill] = {}  # These are by conversation, and have its children's. A night's are by task.
    messages: list[Message] = []  # These are the latest, and all that its agent has yet to get.
    last_words: str | None = None  # Its latest launch ended with these.
    log: str | None = None  # That launch's output is in this file, on its host.
    interruption: str | None = None  # why nobody works on it
    question: str | None = None  # that its client has put to a person
    work: SavedWork | None = None  # the latest that was saved outside a park
    checkpoint: Checkpoint | None = None  # This is the latest since its start.
    left_as: Checkpoint | None = None  # Its agent stopped with this one, and has not gone on.
    pauses: list[Pause] = []  # These are the latest.
    workspace_problem: str | None = None  # No agent is launched there without a person.
    unsaved: str | None = None  # This is why its latest checkpoint failed.
    tally: ChangeSummary | None = None  # as of its latest save, or its end
    forced_restarts: int = 0
    progress: Progress
    recovery: Recovery | None = None
    refused_recovery: RefusedRecovery | None = None  # the latest, since the last park
    requests: dict[str, Request] = {}
    signals: dict[str, str] = {}
    waiters: dict[str, Waiter] = {}
    follow_ups: dict[str, FollowUp] = {}
    park: Park | None = None
    resume: Resume | None = None
    wake: Wake | None = None
    woken_process: str | None = None  # the latest wake command, which outlives its wake
    wakes_sent: int = 0
    wakes_since_progress: int = 0
    errands: list[HostTask] = []
    failed_errand: str | None = None  # in words
    notice: Notice | None = None
    told: list[str] = []  # announcements that still apply, by key; as `KEY CHANNEL` while another channel is owed one
    seals: dict[str, Seal] = {}
    proofs: dict[str, Proof] = {}  # This is the latest of each gate that can prove the work.
    instruments: dict[str, Instrument] = {}

    outcome: str | None = None
    verdict: Verdict = "not_proven"
    verdict_reason: str | None = None
    judged: Judged | None = None
    summary: str | None = None
    left_running: list[str] = []
    dismissed_by: Actor | None = None  # who has seen its failure or interruption
    keeps_date: bool = False

    @property
    def live_park(self) -> Park | None:
        """Return the park that holds the run now, as opposed to its latest."""
        if self.state in ("stopping", "parked"):
            return self.park
        return None

    @property
    def place(self) -> str | None:
        """Return its repository. A run of release 0.1.0 knows only its workspace."""
        return self.repository or self.project or self.workspace

    @property
    def top(self) -> str | None:
        return self.root or self.workspace

    @property
    def start(self) -> Baseline | None:
        return self.own_beginning or self.beginning

    @property
    def started_at(self) -> datetime:
        return self.start.at if self.start else self.began_at or self.created_at

    @property
    def latest_checkpoint(self) -> Checkpoint | None:
        return self.checkpoint or self.stopped_at or self.work or (self.start.saved if self.start else None)

    @property
    def stopped_at(self) -> Checkpoint | None:
        """Return the state in which its agent left the work, unless it has gone on since."""
        return self.left_as or (self.live_park.work if self.live_park else None)

    @property
    def latest_branch(self) -> str | None:
        seen = self.tally or self.checkpoint or (self.park and self.park.work) or self.work
        return seen.branch if seen else self.branch

    @property
    def token(self) -> str | None:
        """Return the one that its attempt belongs to."""
        return self.owner.token if self.owner else None

    @property
    def agent(self) -> str | None:
        """Return the remote agent to which it is private."""
        return self.owner.agent if self.owner else None

    @property
    def holder(self) -> str:
        """Local agents all count as one, since each of them can reach the store."""
        return f"agent {self.agent}" if self.agent else "local"

    @property
    def has_failed(self) -> bool:
        return self.outcome in ("failed", "timed_out")

    @property
    def can_still_be_proven(self) -> bool:
        return self.outcome == "succeeded" and self.verdict == "not_proven"

    @property
    def has_passed_its_gates(self) -> bool:
        """Say whether its seals held when it was judged. It may still await a person's acceptance."""
        return self.verdict != "not_proven" or (self.judged is not None and self.judged.flaw is None)

    @property
    def awaits_clean_check(self) -> bool:
        """Say whether its scene has yet to be shown clean. A park that is made final is looked at once more."""
        return self.state == "stopping" or bool(self.live_park and self.live_park.made_final_by)

    @property
    def conversation(self) -> Conversation | None:
        return next((each for each in self.conversations if each.until is None), None)

    @property
    def is_a_sub_agents(self) -> bool:
        return self.conversation is not None and self.conversation.within is not None

    @property
    def is_placeholder(self) -> bool:
        """Say whether it gives way to another run of the same sub-agent."""
        return self.automatic and self.attempt == 1 and self.state == "active"

    @property
    def is_supervised(self) -> bool:
        """Say whether it is a supervisor's just now. `supervision` stays when another agent takes over."""
        return self.owner is not None and self.owner.kind == "supervisor"

    @property
    def running_loop(self) -> Loop | None:
        if self.loop and not self.loop.ended and self.is_supervised:
            return self.loop
        return None

    @property
    def left_to(self) -> LeftTo | None:
        """Say whose matter it is that its loop has ended, if not its own."""
        return self.loop.left_to if self.loop and self.state != "finished" else None

    @property
    def spent(self) -> Spent:
        return total_of(each.spent for each in self.bills.values())

    @property
    def unheard(self) -> list[Message]:
        return [each for each in self.messages if each.delivered_at is None]

    @property
    def how_it_left(self) -> str:
        """Say what its supervised agent said last, and where the rest is, as sentences to follow another."""
        said = within(" Its last words, as reported: \u201c", self.last_words, "\u201d")
        return said + within(" Its output is in ", self.log, ".") if self.is_supervised else ""

    @property
    def standing_outage(self) -> Outage | None:
        if self.outage and self.outage.stands:
            return self.outage
        return None

    @property
    def outage_waiter(self) -> Waiter | None:
        return next((each for each in self.waiters.values() if each.operation == OUTAGE_OPERATION), None)

    @property
    def awaited_signals(self) -> list[str]:
        conditions = (
            self.live_park.contract.when if self.live_park else [each.condition for each in self.waiters.values()]
        )
        return [each.target for each in conditions if each.spec.kind == "signal"]

    @property
    def fired_waiters(self) -> list[Waiter]:
        return [waiter for waiter in self.waiters.values() if waiter.fired]

    @property
    def ready(self) -> bool:
        """Say whether `resume_run` has news for the agent."""
        park = self.live_park
        if park is None:
            return bool(self.fired_waiters)
        return not park.made_final_by and (park.status != "pending" or park.released_by is not None)

    def requests_with(self, *statuses: RequestStatus) -> list[Request]:
        return [request for request in self.requests.values() if request.status in statuses]

    @property
    def denials(self) -> list[Request]:
        """A person who declines to answer a question forbids nothing."""
        return [request for request in self.requests_with("denied") if request.kind != "question"]

    def requests_awaited_by(self, park: Park) -> list[Request]:
        """Return those whose decision is part of its contract."""
        return [self.requests[each.target] for each in park.contract.when if each.spec.kind == "decision"]

    def latest_seals(self) -> list[Seal]:
        """A later seal of the same path and gate supersedes an earlier one."""
        ordered = sorted(self.seals.values(), key=lambda seal: seal.seq)
        return list({(seal.path, seal.gate): seal for seal in ordered}.values())
