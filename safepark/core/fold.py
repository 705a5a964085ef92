"""State as a pure fold: what each event does to a run, beyond the move that `states.TRANSITIONS` gives it."""

from collections.abc import Iterable
from functools import singledispatch

from safepark.core import events
from safepark.core.logged import LoggedEvent
from safepark.core.model import (
    Instrument,
    Notice,
    Park,
    Progress,
    Recovery,
    Request,
    RequestStatus,
    Resume,
    Run,
    Seal,
    Wake,
)
from safepark.core.states import TRANSITIONS, require
from safepark.core.steps import fold_steps
from safepark.text import clip

_KEPT_PROCESSES = 200
_KEPT_CONVERSATIONS = 8


def apply(run: Run | None, event: LoggedEvent) -> Run:
    """The run after the event. It is changed in place: callers own the copy that they pass."""
    happened = event.event
    if run is None:
        run = _start(happened, event)
    else:
        require(run, type(happened))
        _take_effect(happened, run, event)
        run.state = TRANSITIONS[type(happened)].leads_to or run.state
    run.seq = event.seq
    run.head = event.hash
    run.attempt = event.attempt
    run.updated_at = event.at
    if run.wake and not run.ready:
        run.wake = None
    return run


def replay(events: Iterable[LoggedEvent], run: Run | None = None) -> Run | None:
    for event in events:
        run = apply(run, event)
    return run


def _start(event: events.Event, logged: LoggedEvent) -> Run:
    assert isinstance(event, events.RunStarted), "a log begins with run_started"
    fields = {"progress": Progress(), **event.stored_data()}
    return Run(id=logged.run_id, created_at=logged.at, updated_at=logged.at, **fields)


@singledispatch
def _take_effect(event: events.Event, run: Run, logged: LoggedEvent) -> None:
    """An event with no function below is only on record."""


def _park(run: Run) -> Park:
    assert run.park is not None, "the table allows park events only after stop_decided"
    return run.park


def _recovery(run: Run) -> Recovery:
    assert run.recovery is not None, "steps are recorded only against a blocker"
    return run.recovery


# Work


@_take_effect.register
def _join(event: events.Joining, run: Run, logged: LoggedEvent) -> None:
    run.owner = event.owner or run.owner
    if event.ticks is None:
        return
    current, new = run.conversation, event.conversation
    if current and new and (new.id, new.boot) == (current.id, current.boot):
        new.since = current.since
        run.conversations.remove(current)
    elif current:
        current.until = event.ticks
    if new:
        run.conversations = [*run.conversations, new][-_KEPT_CONVERSATIONS:]


@_take_effect.register
def _record_progress(event: events.ProgressRecorded, run: Run, logged: LoggedEvent) -> None:
    progress, done = run.progress, event.done or []
    fold_steps(progress, event.stored_data())
    told = []
    if event.note is not None:
        told.append(event.note)
    if not done:  # otherwise the evidence stands with the steps
        told += event.evidence or []
    progress.note = clip("; ".join(told), 2000) or progress.note
    progress.at = logged.at
    progress.attempt = run.attempt
    progress.call = event.call
    run.wakes_since_progress = 0
    for request in run.requests.values():
        if request.claimed_at and any(request.id in step for step in done):
            request.confirmed = True


@_take_effect.register
def _diagnose(event: events.BlockerDiagnosed, run: Run, logged: LoggedEvent) -> None:
    run.recovery = Recovery(blocker=event.blocker)


@_take_effect.register
def _detail_blocker(event: events.BlockerDetailed, run: Run, logged: LoggedEvent) -> None:
    recovery = _recovery(run)
    recovery.blocker = recovery.blocker.model_copy(update=event.stored_data())


@_take_effect.register
def _evaluate(event: events.RecoveryEvaluated, run: Run, logged: LoggedEvent) -> None:
    recovery, step = _recovery(run), event.step
    paths = [each.path for each in recovery.steps]
    position = [*paths, step.path].index(step.path)
    earlier, later = recovery.steps[:position], recovery.steps[position + 1 :]
    if step.outcome == "viable":
        later = []
    recovery.steps = [*earlier, step, *later]
    recovery.request_id = step.request_id or recovery.request_id


@_take_effect.register
def _launch(event: events.Launched, run: Run, logged: LoggedEvent) -> None:
    launches = run.supervision.launches if run.supervision else 0
    run.supervision = event.supervision.model_copy(update={"launches": launches + 1})
    _join(event, run, logged)


@_take_effect.register
def _crash(event: events.Crashed, run: Run, logged: LoggedEvent) -> None:
    run.forced_restarts = event.forced_restarts


@_take_effect.register
def _end(event: events.Ending, run: Run, logged: LoggedEvent) -> None:
    run.outcome = event.outcome
    run.summary = event.summary
    run.verdict = event.verdict or "not_proven"
    run.verdict_reason = event.verdict_reason
    run.left_running = event.left_running or []
    run.waiters, run.follow_ups = {}, {}
    run.wake, run.notice = None, None


@_take_effect.register
def _finish(event: events.Finished, run: Run, logged: LoggedEvent) -> None:
    _end(event, run, logged)
    run.kept_processes = event.left_processes or run.kept_processes


# Parking and resuming


@_take_effect.register
def _decide_stop(event: events.StopDecided, run: Run, logged: LoggedEvent) -> None:
    if event.blocker:
        run.recovery = Recovery(blocker=event.blocker)
    run.park = Park(
        attempt=run.attempt,
        at=logged.at,
        by=logged.actor,
        call=event.call or "",
        outcome=event.outcome,
        recovery=_recovery(run),
        recovery_skipped=bool(event.recovery_skipped),
        unfinished_recovery=event.unfinished_recovery,
        account=event.account,
        contract=event.contract,
        keep_running=event.keep_running or [],
        quiet_seconds=event.quiet_seconds or 0,
        spared=event.spared or [],
        dropped_waiters=[f"{each.operation} ({each.observed.status})" for each in run.waiters.values()],
        checks=list(event.checks or []),
    )
    steps = {"done": event.account.completed}
    if event.account.remaining:
        steps["remaining"] = event.account.remaining
    fold_steps(run.progress, steps)
    run.waiters = {}
    run.wake, run.recovery = None, None


@_take_effect.register
def _name_exceptions(event: events.ExceptionsNamed, run: Run, logged: LoggedEvent) -> None:
    _park(run).keep_running = event.keep_running
    _park(run).quiet_seconds = event.quiet_seconds


@_take_effect.register
def _note_stopped(event: events.ProcessesStopped, run: Run, logged: LoggedEvent) -> None:
    park = run.live_park
    if park:
        park.stopped = [*park.stopped, *event.processes][:_KEPT_PROCESSES]
        park.stopped_count += event.count
    gone = tuple(f"pid {each.pid}:" for each in event.processes if not each.survived)
    run.left_running = [line for line in run.left_running if not line.startswith(gone)]


@_take_effect.register
def _note_scene(event: events.SceneChecked, run: Run, logged: LoggedEvent) -> None:
    _park(run).scene = event.scene
    run.kept_processes = event.scene.kept_processes


@_take_effect.register
def _accept_scene(event: events.SceneAccepted, run: Run, logged: LoggedEvent) -> None:
    _park(run).accepted_by = logged.actor


@_take_effect.register
def _note_work(event: events.WorkSaved, run: Run, logged: LoggedEvent) -> None:
    _park(run).work = event.work


@_take_effect.register
def _complete_park(event: events.Parked, run: Run, logged: LoggedEvent) -> None:
    _park(run).parked_at = logged.at


@_take_effect.register
def _stop_safely(event: events.SafeStopped, run: Run, logged: LoggedEvent) -> None:
    _end(event, run, logged)
    park = _park(run)
    park.parked_at = park.parked_at or logged.at


@_take_effect.register
def _note_contract(event: events.ContractChecked, run: Run, logged: LoggedEvent) -> None:
    _park(run).status = event.status
    _park(run).checks = list(event.checks)


@_take_effect.register
def _release(event: events.Released, run: Run, logged: LoggedEvent) -> None:
    _park(run).released_by = logged.actor
    _park(run).release_note = event.note


@_take_effect.register
def _make_final(event: events.RestartRuledOut, run: Run, logged: LoggedEvent) -> None:
    park = _park(run)
    park.made_final_by = logged.actor
    park.contract.final = True
    park.contract.reason = event.reason
    park.keep_running = event.keep_running


@_take_effect.register
def _go_on(event: events.GoingOn, run: Run, logged: LoggedEvent) -> None:
    used = [waiter.condition for waiter in run.fired_waiters if waiter.observed.status == "met"]
    if run.live_park:
        used = run.live_park.contract.when
        _leave_park(event, run, run.live_park)
    elif isinstance(event, events.TakenOver):
        run.recovery = None
    for condition in used:
        if condition.spec.kind == "signal":
            run.signals.pop(condition.target, None)
    run.waiters = {key: waiter for key, waiter in run.waiters.items() if not waiter.fired}
    run.workspace = event.workspace or run.workspace
    run.host = event.host or run.host
    if not isinstance(event, events.WaitEnded):
        run.displaced_owners = []
    elif event.displaced:
        run.displaced_owners = [*run.displaced_owners, event.displaced][-_KEPT_CONVERSATIONS:]
    run.wake, run.resume = None, None
    if event.how:
        run.resume = Resume(claim=event.claim or "", at=logged.at, how=event.how)
    _join(event, run, logged)


def _leave_park(event: events.GoingOn, run: Run, park: Park) -> None:
    park.progress = run.progress.model_copy(update={"omitted": dict(run.progress.omitted)})
    if event.how == "recovery_only":
        run.recovery = Recovery(blocker=park.recovery.blocker, request_id=park.recovery.request_id)
    if event.how in ("released", "retry"):
        run.forced_restarts = 0
    # The park dealt with what its conversations started; their later work is not this run's.
    resuming = event.conversation
    run.conversations = [each for each in run.conversations if resuming and each.id == resuming.id]
    for each in run.conversations:
        each.since = event.ticks or 0


@_take_effect.register
def _keep_reply(event: events.Briefed, run: Run, logged: LoggedEvent) -> None:
    assert run.resume is not None
    run.resume.result = event.result


# Waiting and waking


@_take_effect.register
def _register(event: events.WaiterRegistered, run: Run, logged: LoggedEvent) -> None:
    run.waiters[event.waiter.id] = event.waiter


@_take_effect.register
def _note_observation(event: events.WaiterObserved, run: Run, logged: LoggedEvent) -> None:
    waiter = run.waiters[event.waiter_id]
    waiter.observed = event.observed
    waiter.late_seconds = event.late_seconds or 0


@_take_effect.register
def _cancel(event: events.WaiterCancelled, run: Run, logged: LoggedEvent) -> None:
    waiter = run.waiters.pop(event.waiter_id)
    if not waiter.fired:  # a follow-up that never came due was no check
        run.follow_ups.pop(waiter.operation, None)


@_take_effect.register
def _plan_follow_up(event: events.FollowUpPlanned, run: Run, logged: LoggedEvent) -> None:
    run.follow_ups[event.operation] = event.plan


@_take_effect.register
def _signal(event: events.Signalled, run: Run, logged: LoggedEvent) -> None:
    if event.waiter_id:
        run.waiters[event.waiter_id].signalled = True
    else:
        run.signals[event.name] = event.note or ""


@_take_effect.register
def _record_wake(event: events.WakeRecorded, run: Run, logged: LoggedEvent) -> None:
    run.wake = Wake(id=event.id, reason=event.reason, at=logged.at, route=event.route, due_at=event.due_at)


@_take_effect.register
def _track_wake(event: events.WakeStep, run: Run, logged: LoggedEvent) -> None:
    wake = run.wake
    assert wake is not None
    wake.due_at = event.due_at
    wake.process = None
    match event:
        case events.WakeHandedOver():
            wake.handed_to = event.to
        case events.WakeAbandoned():
            wake.abandoned = event.why
        case events.WakeSent():
            wake.sends += 1
            wake.sent_at = logged.at
            wake.process = run.woken_process = event.process
            run.wakes_sent += 1
            run.wakes_since_progress += 1


@_take_effect.register
def _schedule_notice(event: events.NoticeDue, run: Run, logged: LoggedEvent) -> None:
    run.notice = Notice(key=event.key, due_at=event.due_at)


@_take_effect.register
def _close_notice(event: events.NoticeSent, run: Run, logged: LoggedEvent) -> None:
    run.notice = Notice(key=event.key)


# Authority and seals


@_take_effect.register
def _raise_request(event: events.RequestRaised, run: Run, logged: LoggedEvent) -> None:
    run.requests[event.id] = Request(asked_at=logged.at, **event.stored_data())


@_take_effect.register
def _decide_request(event: events.RequestDecided, run: Run, logged: LoggedEvent) -> None:
    _close_request(run, run.requests[event.request_id], event.decision, event.note, logged)


@_take_effect.register
def _expire_request(event: events.RequestExpired, run: Run, logged: LoggedEvent) -> None:
    _close_request(run, run.requests[event.request_id], "expired", None, logged)


def _close_request(run: Run, request: Request, status: RequestStatus, note: str | None, logged: LoggedEvent) -> None:
    request.status = status
    request.note = note
    request.decided_by = logged.actor
    request.decided_at = logged.at
    if run.recovery is None:
        return
    for step in run.recovery.steps:
        if step.request_id == request.id and step.outcome == "pending":
            step.outcome = "viable" if status == "approved" else "exhausted"
            step.answered_by = f"{status} by {logged.actor.describe()}"


@_take_effect.register
def _claim_action(event: events.ActionClaimed, run: Run, logged: LoggedEvent) -> None:
    run.requests[event.request_id].claimed_at = logged.at


@_take_effect.register
def _seal(event: events.Sealed, run: Run, logged: LoggedEvent) -> None:
    run.seals[event.seal.id] = Seal(at=logged.at, seq=logged.seq, **event.seal.model_dump())


@_take_effect.register
def _bind_seal(event: events.SealBound, run: Run, logged: LoggedEvent) -> None:
    run.seals[event.seal_id].commit = event.commit


@_take_effect.register
def _freeze(event: events.InstrumentFrozen, run: Run, logged: LoggedEvent) -> None:
    run.instruments[event.name] = Instrument(**event.stored_data())
