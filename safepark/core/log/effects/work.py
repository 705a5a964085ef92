"""These effects join an agent to a run, record its work, and end it."""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any

from safepark.canonical import fingerprint
from safepark.core.log import events
from safepark.core.log.events import Event
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import DoneStep, Message, Progress, Recovery, RefusedRecovery, Run, Wake
from safepark.text import clip

KEPT_STEPS = 100
_WIDTH = 500
KEPT_CONVERSATIONS = 8
_KEPT_MESSAGES = 20


@singledispatch
def take_effect(event: Event, run: Run, logged: LoggedEvent) -> None:
    """An event with no function of its own is only on record."""


def fold_steps(progress: Progress, reported: Mapping[str, Any]) -> None:
    """A step is in one list only. `remaining` replaces the earlier list, but never hides a step that was begun."""
    done = dict.fromkeys(map(_short, reported.get("done", [])))
    evidence = clip("; ".join(reported.get("evidence", [])), _WIDTH) or None
    newly_started = dict.fromkeys(step for step in map(_short, reported.get("started", [])) if step not in done)
    earlier = {each.step: each.evidence for each in progress.done if each.step in done}

    finished = [each for each in progress.done if each.step not in done and each.step not in newly_started]
    finished += [DoneStep(step=step, evidence=evidence or earlier.get(step)) for step in done]
    started = dict.fromkeys(step for step in progress.started if step not in done) | newly_started
    remaining = progress.remaining
    if "remaining" in reported:
        remaining = list(dict.fromkeys(map(_short, reported["remaining"])))
        progress.omitted.pop("remaining", None)
    remaining = [step for step in remaining if step not in done and step not in started]

    for name, count in (("done", len(finished)), ("started", len(started)), ("remaining", len(remaining))):
        if count > KEPT_STEPS:
            progress.omitted[name] = progress.omitted.get(name, 0) + count - KEPT_STEPS
    progress.done = finished[-KEPT_STEPS:]
    progress.started = list(started)[-KEPT_STEPS:]
    progress.remaining = remaining[:KEPT_STEPS]


def _short(step: str) -> str:
    if len(step) <= _WIDTH:
        return step
    return f"{clip(step, _WIDTH)} #{fingerprint(step)[:6]}"


def at_work_again(run: Run) -> None:
    """What changes in the workspace from here on may be its agent's doing."""
    run.left_as, run.workspace_problem = None, None


def recovery_of(run: Run) -> Recovery:
    assert run.recovery is not None, "steps are recorded only against a blocker"
    return run.recovery


@take_effect.register
def join(event: events.Joining, run: Run, logged: LoggedEvent) -> None:
    if event.owner:
        run.owner, run.is_revoked = event.owner, False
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
    if run.state == "active":
        at_work_again(run)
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
    if run.task:
        run.task.awaits_proof = run.task.is_rebased = False
    at_work_again(run)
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
    run.dismissed_by, run.keeps_date = logged.actor, bool(event.keeps_date)


@take_effect.register
def _finish(event: events.Finished, run: Run, logged: LoggedEvent) -> None:
    end(event, run, logged)
    run.tally, run.judged = event.tally, event.judged
    run.kept_processes = event.left_processes or run.kept_processes


@take_effect.register
def _keep_message(event: events.MessageSent, run: Run, logged: LoggedEvent) -> None:
    delivered = [each for each in run.messages if each.delivered_at][-_KEPT_MESSAGES:]
    message = Message(seq=logged.seq, text=event.text, about=event.about, by=logged.actor, at=logged.at)
    run.messages = [*delivered, *run.unheard, message]


@take_effect.register
def _deliver(event: events.MessagesDelivered, run: Run, logged: LoggedEvent) -> None:
    for message in run.unheard:
        if message.seq <= event.up_to:
            message.delivered_at = logged.at


@take_effect.register
def _send_back(event: events.SentBack, run: Run, logged: LoggedEvent) -> None:
    run.successor = event.successor


@take_effect.register
def _note_spending(event: events.SpendingSeen, run: Run, logged: LoggedEvent) -> None:
    earlier = run.spent.tokens
    run.bills = run.bills | event.bills
    outage = run.outage
    if outage and not outage.stands and outage.kind != "at_once" and run.spent.tokens > earlier:
        outage.count = 0  # Its model has answered since.


@take_effect.register
def _end_launch(event: events.LaunchEnded, run: Run, logged: LoggedEvent) -> None:
    run.last_words, run.log = event.last_words, event.log
    if run.task:
        run.task.awaits_proof = bool(event.awaits_proof)


@take_effect.register
def _note_outage(event: events.ApiFailed, run: Run, logged: LoggedEvent) -> None:
    run.outage = event.outage.model_copy()
    wake = run.wake
    if wake and wake.route not in (None, "supervisor"):  # whatever was sent has met no model
        run.wake = Wake(id=wake.id, reason=wake.reason, at=wake.at, route=wake.route, due_at=event.outage.retry_at)


@take_effect.register
def _interrupt(event: events.Interrupted, run: Run, logged: LoggedEvent) -> None:
    run.interruption = event.why
    run.left_running = event.left_running or []


@take_effect.register
def _note_question(event: events.QuestionSeen, run: Run, logged: LoggedEvent) -> None:
    run.question = event.question


@take_effect.register
def _drop_question(event: events.QuestionGone, run: Run, logged: LoggedEvent) -> None:
    run.question = None
    if run.state == "active":
        at_work_again(run)
