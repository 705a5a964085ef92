"""These effects concern waiters, wakes, host tasks and notices."""

from safepark.core.log import events
from safepark.core.log.effects.work import take_effect
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import TO_DO, HostTask, Notice, Run, Wake


@take_effect.register
def _register(event: events.WaiterRegistered, run: Run, logged: LoggedEvent) -> None:
    run.waiters[event.waiter.id] = event.waiter


@take_effect.register
def _note_observation(event: events.WaiterObserved, run: Run, logged: LoggedEvent) -> None:
    waiter = run.waiters[event.waiter_id]
    waiter.observed = event.observed
    waiter.late_seconds = event.late_seconds or 0


@take_effect.register
def _cancel(event: events.WaiterCancelled, run: Run, logged: LoggedEvent) -> None:
    waiter = run.waiters.pop(event.waiter_id)
    if not waiter.fired:  # a follow-up that never came due was no check
        run.follow_ups.pop(waiter.operation, None)


@take_effect.register
def _plan_follow_up(event: events.FollowUpPlanned, run: Run, logged: LoggedEvent) -> None:
    run.follow_ups[event.operation] = event.plan


@take_effect.register
def _signal(event: events.Signalled, run: Run, logged: LoggedEvent) -> None:
    if event.waiter_id:
        run.waiters[event.waiter_id].signalled = True
    else:
        run.signals[event.name] = event.note or ""


@take_effect.register
def _record_wake(event: events.WakeRecorded, run: Run, logged: LoggedEvent) -> None:
    run.wake = Wake(id=event.id, reason=event.reason, at=logged.at, route=event.route, due_at=event.due_at)
    run.wake.awaits_host = event.awaits_host


@take_effect.register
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
        case events.WakeObstructed():
            wake.obstacle = event.why
        case events.WakeSent():
            wake.sends += 1
            wake.sent_at = logged.at
            wake.obstacle = None
            wake.left_in_conversation = event.route == "conversation" and event.process is None
            wake.process = run.woken_process = event.process
            _count_wake(run)


def _count_wake(run: Run) -> None:
    """The one that follows a failure of the model API is not the agent's doing."""
    if run.standing_outage:
        run.standing_outage.stands = False
    else:
        run.wakes_sent += 1
        run.wakes_since_progress += 1


@take_effect.register
def _add_host_task(event: events.HostTaskDue, run: Run, logged: LoggedEvent) -> None:
    task = HostTask(kind=event.kind, by=logged.actor, at=logged.at, seq=logged.seq, note=event.note, host=event.host)
    run.errands, run.failed_errand = [*run.errands, task], None


@take_effect.register
def _close_host_task(event: events.HostTaskDone, run: Run, logged: LoggedEvent) -> None:
    run.errands = [each for each in run.errands if (each.kind, each.host) != (event.kind, event.host)]
    if event.problem:
        run.failed_errand = f"Host {event.host or run.host} could not {TO_DO[event.kind]}. {event.problem}"


@take_effect.register
def _note_leftovers(event: events.LeftoversSeen, run: Run, logged: LoggedEvent) -> None:
    run.left_running = event.left_running
    run.kept_processes = event.left_processes or run.kept_processes


@take_effect.register
def _schedule_notice(event: events.NoticeDue, run: Run, logged: LoggedEvent) -> None:
    run.notice = Notice(key=event.key, due_at=event.due_at)


@take_effect.register
def _close_notice(event: events.NoticeSent, run: Run, logged: LoggedEvent) -> None:
    told = event.told or []
    run.told = [each for each in run.told if each.split()[0] not in told] + told
    if not event.is_partial and (run.notice is None or run.notice.key == event.key):
        run.notice = Notice(key=event.key)


@take_effect.register
def _drop_notice(event: events.NoticeLapsed, run: Run, logged: LoggedEvent) -> None:
    if event.keys:
        run.told = [each for each in run.told if each not in event.keys]
    else:
        run.notice, run.told = None, []
