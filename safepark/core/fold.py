"""State as a pure fold: what each event does to a run, beyond the move that `states.RULES` gives it."""

from collections.abc import Callable, Iterable
from datetime import datetime

from safepark.core.conditions import Observation
from safepark.core.logged import LoggedEvent
from safepark.core.model import (
    Conversation,
    EvaluatedStep,
    FollowUp,
    Instrument,
    Notice,
    Owner,
    Park,
    Progress,
    Recovery,
    Request,
    Resume,
    Run,
    Seal,
    Supervision,
    Waiter,
    Wake,
)
from safepark.core.reports import Blocker, KeptJob
from safepark.core.scene import SavedWork, Scene, Stopped
from safepark.core.states import RULES, require
from safepark.core.steps import fold_steps
from safepark.text import clip

Effect = Callable[[Run, LoggedEvent], None]
_EFFECTS: dict[str, Effect] = {}
_KEPT_PROCESSES = 200
_KEPT_CONVERSATIONS = 8


def apply(run: Run | None, event: LoggedEvent) -> Run:
    """The run after the event. It is changed in place: callers own the copy that they pass."""
    if run is None:
        fixed = {"id": event.run_id, "created_at": event.at, "updated_at": event.at}
        run = Run.model_validate({"progress": Progress(), **event.data, **fixed})
    else:
        require(run, event.type)
        if effect := _EFFECTS.get(event.type):
            effect(run, event)
        run.state = RULES[event.type].leads_to or run.state
    run.seq, run.head, run.attempt, run.updated_at = event.seq, event.hash, event.attempt, event.at
    if run.wake and not run.ready:
        run.wake = None
    return run


def replay(events: Iterable[LoggedEvent], run: Run | None = None) -> Run | None:
    for event in events:
        run = apply(run, event)
    return run


def _on(*event_types: str) -> Callable[[Effect], Effect]:
    def register(effect: Effect) -> Effect:
        _EFFECTS.update(dict.fromkeys(event_types, effect))
        return effect

    return register


def _park(run: Run) -> Park:
    assert run.park is not None, "the table allows park events only after stop_decided"
    return run.park


def _moment(event: LoggedEvent, name: str) -> datetime | None:
    return datetime.fromisoformat(event.data[name]) if name in event.data else None


# Work


@_on("conversation_bound")
def _bind(run: Run, event: LoggedEvent) -> None:
    if "owner" in event.data:
        run.owner = Owner.model_validate(event.data["owner"])
    if "ticks" not in event.data:
        return
    new = Conversation.model_validate(event.data["conversation"]) if "conversation" in event.data else None
    if current := run.conversation:
        if new and (new.id, new.boot) == (current.id, current.boot):
            new.since = current.since
            run.conversations.remove(current)
        else:
            current.until = event.data["ticks"]
    run.conversations = [*run.conversations, *filter(None, [new])][-_KEPT_CONVERSATIONS:]


@_on("progress_recorded")
def _record_progress(run: Run, event: LoggedEvent) -> None:
    progress = run.progress
    fold_steps(progress, event.data)
    told = [event.data["note"]] if "note" in event.data else []
    told += [] if event.data.get("done") else event.data.get("evidence", [])
    progress.note = clip("; ".join(told), 2000) or progress.note
    progress.at, progress.attempt, progress.call = event.at, run.attempt, event.data["call"]
    run.wakes_since_progress = 0
    for request in run.requests.values():
        if request.claimed_at and any(request.id in step for step in event.data.get("done", [])):
            request.confirmed = True


@_on("blocker_diagnosed")
def _diagnose(run: Run, event: LoggedEvent) -> None:
    run.recovery = Recovery(blocker=Blocker.model_validate(event.data["blocker"]))


@_on("blocker_detailed")
def _detail_blocker(run: Run, event: LoggedEvent) -> None:
    assert run.recovery is not None
    run.recovery.blocker = run.recovery.blocker.model_copy(update=event.data)


@_on("recovery_evaluated")
def _evaluate(run: Run, event: LoggedEvent) -> None:
    assert run.recovery is not None
    step = EvaluatedStep.model_validate(event.data["step"])
    steps = run.recovery.steps
    position = next((index for index, each in enumerate(steps) if each.path == step.path), len(steps))
    run.recovery.steps = [*steps[:position], step, *([] if step.outcome == "viable" else steps[position + 1 :])]
    run.recovery.request_id = step.request_id or run.recovery.request_id


@_on("launched")
def _launch(run: Run, event: LoggedEvent) -> None:
    launches = run.supervision.launches if run.supervision else 0
    run.supervision = Supervision.model_validate({**event.data["supervision"], "launches": launches + 1})
    _bind(run, event)


@_on("crashed")
def _crash(run: Run, event: LoggedEvent) -> None:
    run.forced_restarts = event.data["forced_restarts"]


@_on("finished", "aborted", "safe_stopped")
def _finish(run: Run, event: LoggedEvent) -> None:
    run.outcome = event.data["outcome"]
    run.summary = event.data.get("summary")
    run.verdict = event.data.get("verdict", "not_proven")
    run.verdict_reason = event.data.get("verdict_reason")
    run.left_running = event.data.get("left_running", [])
    run.waiters, run.follow_ups, run.wake, run.notice = {}, {}, None, None
    if event.type == "safe_stopped":
        _park(run).parked_at = event.at


# Parking and resuming


@_on("stop_decided")
def _decide_stop(run: Run, event: LoggedEvent) -> None:
    dropped = [f"{each.operation} ({each.observed.status})" for each in run.waiters.values()]
    fixed = {"attempt": run.attempt, "at": event.at, "by": event.actor, "dropped_waiters": dropped}
    recovery = {"blocker": event.data["blocker"]} if "blocker" in event.data else run.recovery
    run.park = park = Park.model_validate({**event.data, **fixed, "recovery": recovery})
    remaining = {"remaining": park.account.remaining} if park.account.remaining else {}
    fold_steps(run.progress, {"done": park.account.completed, **remaining})
    run.waiters, run.wake, run.recovery = {}, None, None


@_on("exceptions_named")
def _name_exceptions(run: Run, event: LoggedEvent) -> None:
    _park(run).keep_running = [KeptJob.model_validate(each) for each in event.data["keep_running"]]
    _park(run).quiet_seconds = event.data["quiet_seconds"]


@_on("processes_stopped")
def _note_stopped(run: Run, event: LoggedEvent) -> None:
    if park := run.live_park:
        park.stopped = [*park.stopped, *map(Stopped.model_validate, event.data["processes"])][:_KEPT_PROCESSES]
        park.stopped_count += event.data["count"]


@_on("scene_checked")
def _note_scene(run: Run, event: LoggedEvent) -> None:
    _park(run).scene = scene = Scene.model_validate(event.data["scene"])
    run.kept_processes = scene.kept_processes


@_on("scene_accepted")
def _accept_scene(run: Run, event: LoggedEvent) -> None:
    _park(run).accepted_by = event.actor


@_on("work_saved")
def _note_work(run: Run, event: LoggedEvent) -> None:
    _park(run).work = SavedWork.model_validate(event.data["work"])


@_on("parked")
def _complete_park(run: Run, event: LoggedEvent) -> None:
    _park(run).parked_at = event.at


@_on("contract_checked")
def _note_contract(run: Run, event: LoggedEvent) -> None:
    _park(run).status = event.data["status"]
    _park(run).checks = [Observation.model_validate(each) for each in event.data["checks"]]


@_on("released")
def _release(run: Run, event: LoggedEvent) -> None:
    _park(run).released_by, _park(run).release_note = event.actor, event.data.get("note")


@_on("resumed", "taken_over", "wait_ended")
def _resume(run: Run, event: LoggedEvent) -> None:
    how = event.data.get("how")
    used = [waiter.condition for waiter in run.fired_waiters if waiter.observed.status == "met"]
    if park := run.live_park:
        used = park.contract.when
        park.progress = run.progress.model_copy(update={"omitted": dict(run.progress.omitted)})
        if how == "recovery_only":
            run.recovery = Recovery(blocker=park.recovery.blocker, request_id=park.recovery.request_id)
        if how in ("released", "retry"):
            run.forced_restarts = 0
        # The park dealt with what its conversations started; their later work is not this run's.
        run.conversations = [
            each for each in run.conversations if each.id == event.data.get("conversation", {}).get("id")
        ]
        for each in run.conversations:
            each.since = event.data["ticks"]
    elif event.type == "taken_over":
        run.recovery = None
    for condition in used:
        if condition.spec.kind == "signal":
            run.signals.pop(condition.target, None)
    run.waiters = {key: waiter for key, waiter in run.waiters.items() if not waiter.fired}
    run.workspace, run.host = event.data.get("workspace", run.workspace), event.data.get("host", run.host)
    run.wake = None
    run.resume = Resume(claim=event.data["claim"], at=event.at, how=how) if how else None
    _bind(run, event)


@_on("briefed")
def _keep_result(run: Run, event: LoggedEvent) -> None:
    assert run.resume is not None
    run.resume.result = event.data["result"]


# Waiting and waking


@_on("waiter_registered")
def _register(run: Run, event: LoggedEvent) -> None:
    waiter = Waiter.model_validate(event.data["waiter"])
    run.waiters[waiter.id] = waiter


@_on("waiter_fired", "waiter_rechecked")
def _fire(run: Run, event: LoggedEvent) -> None:
    waiter = run.waiters[event.data["waiter_id"]]
    waiter.observed = Observation.model_validate(event.data["observed"])
    waiter.late_seconds = event.data.get("late_seconds", 0)


@_on("waiter_cancelled")
def _cancel(run: Run, event: LoggedEvent) -> None:
    waiter = run.waiters.pop(event.data["waiter_id"])
    if not waiter.fired:  # a follow-up that never came due was no check
        run.follow_ups.pop(waiter.operation, None)


@_on("follow_up_planned")
def _plan_follow_up(run: Run, event: LoggedEvent) -> None:
    run.follow_ups[event.data["operation"]] = FollowUp.model_validate(event.data["plan"])


@_on("signalled")
def _signal(run: Run, event: LoggedEvent) -> None:
    if "waiter_id" in event.data:
        run.waiters[event.data["waiter_id"]].signalled = True
    else:
        run.signals[event.data["name"]] = event.data.get("note", "")


@_on("wake_recorded")
def _record_wake(run: Run, event: LoggedEvent) -> None:
    run.wake = Wake.model_validate({**event.data, "at": event.at})


@_on("wake_handed_over", "wake_sent", "wake_unanswered", "wake_abandoned")
def _track_wake(run: Run, event: LoggedEvent) -> None:
    wake = run.wake
    assert wake is not None
    wake.due_at, wake.process = _moment(event, "due_at"), event.data.get("process")
    if event.type == "wake_handed_over":
        wake.handed_to = event.data["to"]
    elif event.type == "wake_abandoned":
        wake.abandoned = event.data["why"]
    elif event.type == "wake_sent":
        wake.sends, wake.sent_at = wake.sends + 1, event.at
        run.woken_process = wake.process
        run.wakes_sent += 1
        run.wakes_since_progress += 1


@_on("notice_due", "notice_sent")
def _track_notice(run: Run, event: LoggedEvent) -> None:
    run.notice = Notice(key=event.data["key"], due_at=_moment(event, "due_at"))


# Authority and seals


@_on("request_raised")
def _raise_request(run: Run, event: LoggedEvent) -> None:
    request = Request.model_validate({**event.data, "asked_at": event.at})
    run.requests[request.id] = request


@_on("request_decided", "request_expired")
def _decide_request(run: Run, event: LoggedEvent) -> None:
    request = run.requests[event.data["request_id"]]
    request.status = event.data.get("decision", "expired")
    request.decided_by, request.decided_at, request.note = event.actor, event.at, event.data.get("note")
    for step in run.recovery.steps if run.recovery else []:
        if step.request_id == request.id and step.outcome == "pending":
            step.outcome = "viable" if request.status == "approved" else "exhausted"
            step.answered_by = f"{request.status} by {event.actor.describe()}"


@_on("action_claimed")
def _claim(run: Run, event: LoggedEvent) -> None:
    run.requests[event.data["request_id"]].claimed_at = event.at


@_on("sealed")
def _seal(run: Run, event: LoggedEvent) -> None:
    seal = Seal.model_validate({**event.data["seal"], "at": event.at, "seq": event.seq})
    run.seals[seal.id] = seal


@_on("seal_bound")
def _bind_seal(run: Run, event: LoggedEvent) -> None:
    run.seals[event.data["seal_id"]].commit = event.data["commit"]


@_on("instrument_frozen")
def _freeze(run: Run, event: LoggedEvent) -> None:
    run.instruments[event.data["name"]] = Instrument.model_validate(event.data)
