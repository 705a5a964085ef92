"""Every event, the states in which it may happen, and where it leads.

The fold consults this table for each event, so no operation can move a run any other way. The diagram in the
docs is drawn from it. `source` says whose word an event is: the agent's (reported), the server's own
(observed), or a person's (decided).
"""

from typing import Any, Literal, NamedTuple

from safepark.core.model import Run, State
from safepark.errors import Refusal

Source = Literal["reported", "observed", "decided"]


class Rule(NamedTuple):
    allowed_in: tuple[State, ...]
    leads_to: State | None
    source: Source


WORKING: tuple[State, ...] = ("active", "waiting")
IN_PARK: tuple[State, ...] = ("stopping", "parked")
LIVE = WORKING + IN_PARK
ANY: tuple[State, ...] = (*LIVE, "finished")

# fmt: off
RULES: dict[str, Rule] = {
    "run_started":        Rule((),            "active",   "reported"),
    "waiter_registered":  Rule(WORKING,       "waiting",  "reported"),
    "wait_ended":         Rule(WORKING,       "active",   "observed"),
    "stop_decided":       Rule(WORKING,       "stopping", "reported"),
    "parked":             Rule(("stopping",), "parked",   "observed"),
    "safe_stopped":       Rule(("stopping",), "finished", "observed"),
    "resumed":            Rule(IN_PARK,          "active",   "observed"),
    "taken_over":         Rule(("active",),   "active",   "observed"),
    "finished":           Rule(WORKING,       "finished", "reported"),
    "aborted":            Rule(LIVE,          "finished", "decided"),

    "conversation_bound": Rule(WORKING,       None, "observed"),
    "progress_recorded":  Rule(WORKING,       None, "reported"),
    "blocker_diagnosed":  Rule(WORKING,       None, "reported"),
    "blocker_detailed":   Rule(WORKING,       None, "reported"),
    "recovery_evaluated": Rule(WORKING,       None, "reported"),
    "waiter_fired":       Rule(WORKING,       None, "observed"),
    "waiter_rechecked":   Rule(WORKING,       None, "observed"),
    "waiter_cancelled":   Rule(WORKING,       None, "reported"),
    "follow_up_planned":  Rule(WORKING,       None, "observed"),
    "action_claimed":     Rule(WORKING,       None, "observed"),
    "instrument_frozen":  Rule(WORKING,       None, "observed"),
    "launched":           Rule(("active",),   None, "observed"),
    "crashed":            Rule(("active",),   None, "observed"),
    "exceptions_named":   Rule(("stopping",), None, "reported"),
    "scene_checked":      Rule(("stopping",), None, "observed"),
    "scene_accepted":     Rule(("stopping",), None, "decided"),
    "work_saved":         Rule(("stopping",), None, "observed"),
    "contract_checked":   Rule(IN_PARK,          None, "observed"),
    "released":           Rule(IN_PARK,          None, "decided"),
    "signalled":          Rule(LIVE,          None, "observed"),
    "request_raised":     Rule(LIVE,          None, "reported"),
    "gate_failed":        Rule(LIVE,          None, "observed"),
    "sealed":             Rule(LIVE,          None, "observed"),
    "briefed":            Rule(("active",),   None, "observed"),
    "wake_recorded":      Rule(LIVE,          None, "observed"),
    "wake_handed_over":   Rule(LIVE,          None, "observed"),
    "wake_sent":          Rule(LIVE,          None, "observed"),
    "wake_unanswered":    Rule(LIVE,          None, "observed"),
    "wake_abandoned":     Rule(LIVE,          None, "observed"),
    "notice_due":         Rule(LIVE,          None, "observed"),
    "notice_sent":        Rule(ANY,           None, "observed"),
    "processes_stopped":  Rule(ANY,           None, "observed"),
    "request_decided":    Rule(ANY,           None, "decided"),
    "request_expired":    Rule(ANY,           None, "observed"),
    "seal_bound":         Rule(ANY,           None, "observed"),
}
# fmt: on

# The events that close an attempt carry a signature over the head of the log.
SIGNED = frozenset(name for name, rule in RULES.items() if rule.leads_to in ("parked", "finished"))

_WAY_ON: dict[State, str] = {
    "active": "Go on with the work; park_run if you are blocked, finish_run when you are done.",
    "waiting": "Call wait_for_run, or resume_run to go on now.",
    "stopping": "Take no more work. Repeat park_run to complete the park; resume_run once its condition is met.",
    "parked": "Take no more work on it. Call resume_run once its restart condition is met.",
    "finished": "A finished run stays finished. Call start_run for new work.",
}


def require(run: Run, event_type: str) -> None:
    if run.state not in RULES[event_type].allowed_in:
        raise wrong_state(run)


def wrong_state(run: Run) -> Refusal:
    return Refusal("wrong_state", f"Run {run.id} is {run.state}.", _WAY_ON[run.state], **header_of(run))


def header_of(run: Run) -> dict[str, str | int]:
    return {"run_id": run.id, "state": run.state, "attempt": run.attempt}


def success(run: Run, next_call: str, **details: Any) -> dict[str, Any]:
    return {"ok": True, **header_of(run), "next": next_call, **details}
