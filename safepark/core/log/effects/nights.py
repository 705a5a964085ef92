"""What befalls a run that nobody attends, and the loop that carries it on."""

from safepark.core.log import events
from safepark.core.log.effects.dispatch import take_effect
from safepark.core.log.effects.work import join
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import Loop, Run, Wake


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


def _loop(run: Run) -> Loop:
    assert run.loop is not None, "a loop's events follow loop_started"
    return run.loop


@take_effect.register
def _start_loop(event: events.LoopStarted, run: Run, logged: LoggedEvent) -> None:
    run.loop = Loop(**event.terms.model_dump())
    run.wake = None  # it is recorded anew, for the supervisor
    join(event, run, logged)


@take_effect.register
def _replace_supervisor(event: events.SupervisorReplaced, run: Run, logged: LoggedEvent) -> None:
    if not event.after_reboot:
        _loop(run).lost_supervisors += 1
    join(event, run, logged)


@take_effect.register
def _end_round(event: events.RoundEnded, run: Run, logged: LoggedEvent) -> None:
    loop = _loop(run)
    loop.rounds += 1
    loop.lost_supervisors = 0
    loop.shortfall, loop.gate_output = None, event.gate_output
    if event.changed is None:
        return
    loop.shortfall = event.how
    loop.idle_rounds += 1
    if event.changed:
        loop.idle_rounds = 0


@take_effect.register
def _end_loop(event: events.LoopEnded, run: Run, logged: LoggedEvent) -> None:
    _loop(run).ended = event.why
    if run.wake:
        run.wake.route = None
