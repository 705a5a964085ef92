"""These effects carry a loop on."""

from safepark.core.log import events
from safepark.core.log.effects.work import join, take_effect
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.loop import Loop
from safepark.core.model.run import Run

_KEPT_STATES = 50


def _loop(run: Run) -> Loop:
    assert run.loop is not None, "a loop's events follow loop_started"
    return run.loop


@take_effect.register
def _start_loop(event: events.LoopStarted, run: Run, logged: LoggedEvent) -> None:
    agent, replan = event.agent or 0, run.loop.replan if run.loop else None
    if run.loop and run.loop.agent != agent:
        replan = "Its conversation is another agent's."
    run.loop = Loop(**event.terms.model_dump(), agent=agent, away=event.away or [], replan=replan)
    if run.night:
        run.night.cause, run.night.stopped = None, []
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
    loop.lost_supervisors, loop.uncounted = 0, bool(event.uncounted)
    loop.shortfall, loop.gate_output = None, event.gate_output
    if event.changed is None:
        loop.replan = event.replan or loop.replan
        return
    loop.shortfall, loop.failures, loop.replan = event.how, event.failures, event.replan
    loop.launch_due = False  # A task may have had this round with no launch.
    if run.task:
        run.task.awaits_proof = False
    loop.sent_back = loop.sent_back + 1 if event.sent_back else 0
    if event.state:
        loop.states = [*loop.states, event.state][-_KEPT_STATES:]
    has_moved = event.changed and not event.no_progress
    loop.idle_rounds = 0 if has_moved else loop.idle_rounds + 1
    loop.refusals = (0 if has_moved else loop.refusals) + 1 if event.refused else 0


@take_effect.register
def _note_away(event: events.AgentAway, run: Run, logged: LoggedEvent) -> None:
    loop = _loop(run)
    loop.away = [*(each for each in loop.away if each.agent != event.away.agent), event.away]
    if run.outage:  # The run waits only for the first of them to come back.
        run.outage.retry_at = min((each.until for each in loop.away if each.until), default=None)


@take_effect.register
def _take_recovery(event: events.RecoveryTaken, run: Run, logged: LoggedEvent) -> None:
    if event.path == "reroute":
        run.outage = None
    if run.loop and event.path != "reauthorize":
        run.loop.replan = None
    if run.loop and event.agent is not None:
        run.loop.agent = event.agent
        run.loop.away = [each for each in run.loop.away if each.agent != event.agent]
    join(event, run, logged)


@take_effect.register
def _end_loop(event: events.LoopEnded, run: Run, logged: LoggedEvent) -> None:
    loop = _loop(run)
    loop.ended, loop.way_on, loop.left_to = event.why, event.way_on, event.left_to
    if run.wake:
        run.wake.route = None
