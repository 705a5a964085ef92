"""These effects park and resume a run."""

from safepark.core.log import events
from safepark.core.log.effects.work import (
    KEPT_CONVERSATIONS,
    at_work_again,
    end,
    fold_steps,
    join,
    recovery_of,
    take_effect,
)
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import SUPERVISORS_CLAIM, Park, Recovery, Resume, Run

_KEPT_PROCESSES = 200


def _park(run: Run) -> Park:
    assert run.park is not None, "the table allows park events only after stop_decided"
    return run.park


@take_effect.register
def _decide_stop(event: events.StopDecided, run: Run, logged: LoggedEvent) -> None:
    if event.call:  # The agent itself is parking, so the workspace is as it has left it.
        at_work_again(run)
    if event.blocker:
        run.recovery = Recovery(blocker=event.blocker)
    run.park = Park(
        attempt=run.attempt,
        at=logged.at,
        by=logged.actor,
        call=event.call or "",
        outcome=event.outcome,
        recovery=recovery_of(run),
        recovery_skipped=bool(event.recovery_skipped),
        unfinished_recovery=event.unfinished_recovery,
        account=event.account,
        logs_at=event.logs_at or {},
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
    run.wake, run.recovery, run.refused_recovery, run.dismissed_by = None, None, None, None
    run.interruption, run.question, run.left_running = None, None, []


@take_effect.register
def _witness(event: events.Witnessed, run: Run, logged: LoggedEvent) -> None:
    _park(run).witness = event.witness


@take_effect.register
def _name_exceptions(event: events.ExceptionsNamed, run: Run, logged: LoggedEvent) -> None:
    _park(run).keep_running = event.keep_running
    _park(run).quiet_seconds = event.quiet_seconds


@take_effect.register
def _note_stopped(event: events.ProcessesStopped, run: Run, logged: LoggedEvent) -> None:
    park = run.live_park
    if park:
        park.stopped = [*park.stopped, *event.processes][:_KEPT_PROCESSES]
        park.stopped_count += event.count
    gone = tuple(f"{each.label}:" for each in event.processes if not each.survived)
    run.left_running = [line for line in run.left_running if not line.startswith(gone)]


@take_effect.register
def _note_scene(event: events.SceneChecked, run: Run, logged: LoggedEvent) -> None:
    _park(run).scene = event.scene
    run.kept_processes = event.scene.kept_processes


@take_effect.register
def _accept_scene(event: events.SceneAccepted, run: Run, logged: LoggedEvent) -> None:
    _park(run).accepted_by = logged.actor


@take_effect.register
def _complete_park(event: events.Parked, run: Run, logged: LoggedEvent) -> None:
    _park(run).parked_at = logged.at


@take_effect.register
def _stop_safely(event: events.SafeStopped, run: Run, logged: LoggedEvent) -> None:
    end(event, run, logged)
    park = _park(run)
    park.parked_at = park.parked_at or logged.at


@take_effect.register
def _note_contract(event: events.ContractChecked, run: Run, logged: LoggedEvent) -> None:
    _park(run).status = event.status
    _park(run).checks = list(event.checks)


@take_effect.register
def _release(event: events.Released, run: Run, logged: LoggedEvent) -> None:
    _park(run).released_by = logged.actor
    _park(run).release_note = event.note


@take_effect.register
def _make_final(event: events.RestartRuledOut, run: Run, logged: LoggedEvent) -> None:
    park = _park(run)
    park.made_final_by = logged.actor
    park.contract.final = True
    park.contract.reason = event.reason
    park.keep_running = event.keep_running


@take_effect.register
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
    if event.workspace:
        run.workspace, run.root = event.workspace, event.root
    if event.claim != SUPERVISORS_CLAIM:  # A supervisor has yet to launch its agent.
        at_work_again(run)
    run.host = event.host or run.host
    if not isinstance(event, events.WaitEnded):
        run.displaced_owners = []
    elif event.displaced:
        run.displaced_owners = [*run.displaced_owners, event.displaced][-KEPT_CONVERSATIONS:]
    _begin_anew(event, run, logged)


def _begin_anew(event: events.GoingOn, run: Run, logged: LoggedEvent) -> None:
    run.wake, run.resume, run.question, run.failed_errand = None, None, None, None
    # On a host that it comes back to, what it left there is its own again.
    run.errands = [each for each in run.errands if each.host not in (None, run.host)]
    _note_handover(event, run, logged)
    if event.how:
        run.resume = Resume(claim=event.claim or "", at=logged.at, how=event.how)
    if run.outage:
        run.outage.stands = False
    if run.loop:
        run.loop.launch_due = event.claim == SUPERVISORS_CLAIM
    join(event, run, logged)


def _note_handover(event: events.GoingOn | events.HandedOver, run: Run, logged: LoggedEvent) -> None:
    if event.handed_from and event.owner:
        handover = (
            f"Attempt {logged.attempt} was handed from {event.handed_from.describe()} to {event.owner.describe()}."
        )
        run.handovers = [*run.handovers[-KEPT_CONVERSATIONS:], handover]


@take_effect.register
def _hand_over(event: events.HandedOver, run: Run, logged: LoggedEvent) -> None:
    if event.handed_from or run.is_revoked:
        run.wake = None  # Its news is recorded anew, for the agent that it has now.
    _note_handover(event, run, logged)
    join(event, run, logged)


@take_effect.register
def _revoke_token(event: events.TokenRevoked, run: Run, logged: LoggedEvent) -> None:
    run.is_revoked, run.wake = True, None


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


@take_effect.register
def _keep_reply(event: events.Briefed, run: Run, logged: LoggedEvent) -> None:
    assert run.resume is not None
    run.resume.result = event.result
