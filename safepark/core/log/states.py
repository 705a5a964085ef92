"""One table has every event, the states in which it may happen, and where it leads.

The fold consults this table for each event, so no operation can move a run any other way. The diagram in the
docs is drawn from it. `source` says whose word an event is: the agent's (reported), the server's own
(observed), or a person's (decided).
"""

from typing import Literal, NamedTuple, TypedDict

from safepark.core.log import events
from safepark.core.log.events import Event
from safepark.core.model.run import Run, State
from safepark.errors import Refusal
from safepark.remedies import Remedy, RemedyName

Source = Literal["reported", "observed", "decided"]


class Rule(NamedTuple):
    allowed_in: tuple[State, ...]
    leads_to: State | None
    source: Source
    opens_attempt: bool = False


WORKING: tuple[State, ...] = ("active", "waiting")
IN_PARK: tuple[State, ...] = ("stopping", "parked")
LIVE = WORKING + IN_PARK
ANY: tuple[State, ...] = (*LIVE, "finished")

# fmt: off
TRANSITIONS: dict[type[Event], Rule] = {
    events.RunStarted:        Rule((),            "active",   "reported"),
    events.WaiterRegistered:  Rule(WORKING,       "waiting",  "reported"),
    events.WaitEnded:         Rule(WORKING,       "active",   "observed"),
    events.StopDecided:       Rule(WORKING,       "stopping", "reported"),
    events.Parked:            Rule(("stopping",), "parked",   "observed"),
    events.ParkReopened:      Rule(("parked",),   "stopping", "observed"),
    events.SafeStopped:       Rule(IN_PARK,       "finished", "observed"),
    events.Resumed:           Rule(IN_PARK,       "active",   "observed", opens_attempt=True),
    events.TakenOver:         Rule(("active",),   "active",   "observed", opens_attempt=True),
    events.Finished:          Rule(WORKING,       "finished", "reported"),
    events.Aborted:           Rule(LIVE,          "finished", "decided"),
    events.VerdictRenewed:    Rule(("finished",), "finished", "observed"),
    events.Noted:             Rule(ANY,           None, "decided"),
    events.SentBack:          Rule(("finished",), None, "decided"),
    events.MessageSent:       Rule(LIVE,          None, "decided"),
    events.MessagesDelivered: Rule(ANY,           None, "observed"),
    events.SpendingSeen:      Rule(ANY,           None, "observed"),
    events.LaunchEnded:       Rule(ANY,           None, "reported"),
    events.Dismissed:         Rule(ANY,           None, "decided"),

    events.TermsSet:          Rule(LIVE,          None, "decided"),
    events.TermsInherited:    Rule(LIVE,          None, "observed"),
    events.DenialInherited:   Rule(LIVE,          None, "observed"),
    events.ConversationBound: Rule(WORKING,       None, "observed"),
    events.HandedOver:        Rule(LIVE,          None, "decided"),
    events.TokenRevoked:      Rule(LIVE,          None, "observed"),
    events.ProgressRecorded:  Rule(WORKING,       None, "reported"),
    events.BlockerDiagnosed:  Rule(WORKING,       None, "reported"),
    events.BlockerDetailed:   Rule(WORKING,       None, "reported"),
    events.RecoveryEvaluated: Rule(WORKING,       None, "reported"),
    events.RecoveryRefused:   Rule(WORKING,       None, "observed"),
    events.WaiterFired:       Rule(WORKING,       None, "observed"),
    events.WaiterRechecked:   Rule(WORKING,       None, "observed"),
    events.WaiterCancelled:   Rule(WORKING,       None, "reported"),
    events.FollowUpPlanned:   Rule(WORKING,       None, "observed"),
    events.ActionClaimed:     Rule(WORKING,       None, "observed"),
    events.InstrumentFrozen:  Rule(WORKING,       None, "observed"),
    events.Launched:          Rule(WORKING,       None, "observed"),
    events.Crashed:           Rule(("active",),   None, "observed"),
    events.Witnessed:         Rule(("stopping",), None, "observed"),
    events.ExceptionsNamed:   Rule(("stopping",), None, "reported"),
    events.SceneChecked:      Rule(IN_PARK,       None, "observed"),
    events.SceneAccepted:     Rule(IN_PARK,       None, "decided"),
    events.WorkSaved:         Rule(ANY,           None, "observed"),
    events.WorkNotSaved:      Rule(ANY,           None, "observed"),
    events.WorkMoved:         Rule(LIVE,          None, "observed"),
    events.WorkspaceChanged:  Rule(LIVE,          None, "observed"),
    events.Undone:            Rule(ANY,           None, "decided"),
    events.ContractChecked:   Rule(IN_PARK,       None, "observed"),
    events.Released:          Rule(IN_PARK,       None, "decided"),
    events.RestartRuledOut:   Rule(IN_PARK,       None, "decided"),
    events.Signalled:         Rule(LIVE,          None, "observed"),
    events.RequestRaised:     Rule(ANY,           None, "reported"),
    events.GateFailed:        Rule(ANY,           None, "observed"),
    events.Sealed:            Rule(ANY,           None, "observed"),
    events.Briefed:           Rule(("active",),   None, "observed"),
    events.WakeRecorded:      Rule(LIVE,          None, "observed"),
    events.WakeHandedOver:    Rule(LIVE,          None, "observed"),
    events.WakeSent:          Rule(LIVE,          None, "observed"),
    events.WakeUnanswered:    Rule(LIVE,          None, "observed"),
    events.WakeAbandoned:     Rule(LIVE,          None, "observed"),
    events.WakeObstructed:    Rule(LIVE,          None, "observed"),
    events.ApiFailed:         Rule(LIVE,          None, "observed"),
    events.Interrupted:       Rule(("active",),   None, "observed"),
    events.QuestionSeen:      Rule(LIVE,          None, "observed"),
    events.QuestionGone:      Rule(LIVE,          None, "observed"),
    events.LoopStarted:       Rule(LIVE,          None, "decided"),
    events.SupervisorReplaced: Rule(LIVE,         None, "observed"),
    events.RoundEnded:        Rule(LIVE,          None, "observed"),
    events.AgentAway:         Rule(LIVE,          None, "observed"),
    events.RecoveryTaken:     Rule(LIVE,          None, "observed"),
    events.LoopEnded:         Rule(LIVE,          None, "observed"),
    events.NightPlanned:      Rule(("active",),   None, "decided"),
    events.TaskAdded:         Rule(LIVE,          None, "decided"),
    events.BranchAccepted:    Rule(LIVE,          None, "decided"),
    events.TaskOpened:        Rule(ANY,           None, "observed"),
    events.TaskStopped:       Rule(ANY,           None, "observed"),
    events.TaskClosed:        Rule(ANY,           None, "observed"),
    events.TaskAssigned:      Rule(LIVE,          None, "observed"),
    events.WorkSetAside:      Rule(LIVE,          None, "observed"),
    events.WorkRebased:       Rule(ANY,           None, "observed"),
    events.WorkLanded:        Rule(("finished",), None, "observed"),
    events.HostTaskDue:         Rule(ANY,           None, "reported"),
    events.HostTaskDone:        Rule(ANY,           None, "observed"),
    events.LeftoversSeen:     Rule(ANY,           None, "observed"),
    events.NoticeDue:         Rule(ANY,           None, "observed"),
    events.NoticeLapsed:      Rule(ANY,           None, "observed"),
    events.NoticeSent:        Rule(ANY,           None, "observed"),
    events.ProcessesStopped:  Rule(ANY,           None, "observed"),
    events.RequestDecided:    Rule(ANY,           None, "decided"),
    events.QuestionAnswered:  Rule(ANY,           None, "decided"),
    events.RequestWithdrawn:  Rule(ANY,           None, "reported"),
    events.RequestExpired:    Rule(ANY,           None, "observed"),
    events.SealBound:         Rule(ANY,           None, "observed"),
}
# fmt: on

RULES = {event.type: rule for event, rule in TRANSITIONS.items()}  # by stored name

# The events that close an attempt carry a signature over the head of the log.
SIGNED = frozenset(name for name, rule in RULES.items() if rule.leads_to in ("parked", "finished"))

_WAY_ON: dict[State, RemedyName] = {
    "active": "go_on_working",
    "waiting": "wait_or_resume",
    "stopping": "complete_the_park",
    "parked": "resume_once_met",
    "finished": "start_another_run",
}


def require(run: Run, event_type: type[Event]) -> None:
    """Refuse unless such an event may happen now."""
    if run.state not in TRANSITIONS[event_type].allowed_in:
        raise wrong_state(run)


def wrong_state(run: Run, remedy: Remedy | None = None) -> Refusal:
    remedy = remedy or Remedy(_WAY_ON[run.state])
    return Refusal("wrong_state", f"Run {run.id} is {run.state}.", remedy, **header_of(run))


class RunHeader(TypedDict):
    run_id: str
    state: State
    attempt: int


def header_of(run: Run) -> RunHeader:
    """Return what every reply about a run begins with."""
    return {"run_id": run.id, "state": run.state, "attempt": run.attempt}


def refuse_if_made_final(run: Run) -> None:
    """Such a run may still be `stopping`, but nothing restarts it."""
    if run.live_park and run.live_park.made_final_by:
        message = f"Run {run.id} is being ended for good by {run.live_park.made_final_by.describe()}."
        raise Refusal("wrong_state", message, Remedy("stop_working_on_it"), **header_of(run))
