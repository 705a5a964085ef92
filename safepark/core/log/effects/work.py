"""Joining a run, working on it and ending it."""

from safepark.core.log import events
from safepark.core.log.effects.dispatch import take_effect
from safepark.core.log.effects.steps import fold_steps
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import Recovery, RefusedRecovery, Run
from safepark.text import clip

KEPT_CONVERSATIONS = 8


def recovery_of(run: Run) -> Recovery:
    assert run.recovery is not None, "steps are recorded only against a blocker"
    return run.recovery


@take_effect.register
def join(event: events.Joining, run: Run, logged: LoggedEvent) -> None:
    run.owner = event.owner or run.owner
    if not run.is_supervised:  # a loop's grants are not for whoever takes the run from it
        run.loop = None
    run.interruption, run.left_running, run.dismissed_by = None, [], None
    if event.ticks is None:
        return
    current, new = run.conversation, event.conversation
    if current and new and (new.id, new.boot) == (current.id, current.boot):
        new.since = current.since
        run.conversations.remove(current)
    elif current:
        current.until = event.ticks
    if new:
        run.conversations = [*run.conversations, new][-KEPT_CONVERSATIONS:]


@take_effect.register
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
    if run.outage:
        run.outage.count = 0
    for request in run.requests.values():
        if request.claimed_at and any(request.id in step for step in done):
            request.confirmed = True


@take_effect.register
def _diagnose(event: events.BlockerDiagnosed, run: Run, logged: LoggedEvent) -> None:
    run.recovery = Recovery(blocker=event.blocker, called=event.called)
    if run.refused_recovery and run.refused_recovery.blocker.cause != event.blocker.cause:
        run.recovery.changed_from = run.refused_recovery


@take_effect.register
def _refuse_recovery(event: events.RecoveryRefused, run: Run, logged: LoggedEvent) -> None:
    recovery = recovery_of(run)
    # A second refusal must not hide that the cause was changed after the first.
    run.refused_recovery = recovery.changed_from or RefusedRecovery(blocker=recovery.blocker, why=event.why)


@take_effect.register
def _detail_blocker(event: events.BlockerDetailed, run: Run, logged: LoggedEvent) -> None:
    recovery = recovery_of(run)
    recovery.blocker = recovery.blocker.model_copy(update=event.stored_data())


@take_effect.register
def _evaluate(event: events.RecoveryEvaluated, run: Run, logged: LoggedEvent) -> None:
    recovery, step = recovery_of(run), event.step
    paths = [each.path for each in recovery.steps]
    position = [*paths, step.path].index(step.path)
    earlier, later = recovery.steps[:position], recovery.steps[position + 1 :]
    if step.outcome == "viable":
        later = []
    recovery.steps = [*earlier, step, *later]
    recovery.request_id = step.request_id or recovery.request_id


@take_effect.register
def _launch(event: events.Launched, run: Run, logged: LoggedEvent) -> None:
    launches = run.supervision.launches if run.supervision else 0
    run.supervision = event.supervision.model_copy(update={"launches": launches + 1})
    if run.loop:
        run.loop.launch_due = False
    join(event, run, logged)


@take_effect.register
def _crash(event: events.Crashed, run: Run, logged: LoggedEvent) -> None:
    run.forced_restarts = event.forced_restarts


@take_effect.register
def end(event: events.Ending, run: Run, logged: LoggedEvent) -> None:
    run.outcome = event.outcome
    run.summary = event.summary
    run.verdict = event.verdict or "not_proven"
    run.verdict_reason = event.verdict_reason
    run.left_running = event.left_running or []
    run.waiters, run.follow_ups = {}, {}
    run.wake, run.notice = None, None
    run.interruption, run.question, run.dismissed_by = None, None, None


@take_effect.register
def _dismiss(event: events.Dismissed, run: Run, logged: LoggedEvent) -> None:
    run.dismissed_by = logged.actor


@take_effect.register
def _finish(event: events.Finished, run: Run, logged: LoggedEvent) -> None:
    end(event, run, logged)
    run.tally = event.tally
    run.kept_processes = event.left_processes or run.kept_processes
