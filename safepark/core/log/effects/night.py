"""These effects carry a night through its list, and a task to its landing."""

from safepark.core.log import events
from safepark.core.log.effects.checkpoints import start_anew
from safepark.core.log.effects.work import take_effect
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.night import Night, Task
from safepark.core.model.run import Run


def night_of(run: Run) -> Night:
    assert run.night is not None, "a night's events follow night_planned"
    return run.night


def task_of(run: Run) -> Task:
    assert run.task is not None, "a task's events follow task_assigned"
    return run.task


@take_effect.register
def _plan(event: events.NightPlanned, run: Run, logged: LoggedEvent) -> None:
    run.night = event.night.model_copy(deep=True)


@take_effect.register
def _add(event: events.TaskAdded, run: Run, logged: LoggedEvent) -> None:
    night_of(run).tasks.append(event.task.model_copy())


@take_effect.register
def _open(event: events.TaskOpened, run: Run, logged: LoggedEvent) -> None:
    listed = night_of(run).task(event.number)
    listed.run_id, listed.stage = event.run_id, "open"
    if run.loop:
        run.loop.lost_supervisors = 0


@take_effect.register
def _note_stop(event: events.TaskStopped, run: Run, logged: LoggedEvent) -> None:
    night = night_of(run)
    earlier = night.stopped if night.cause == event.cause else []
    night.cause, night.stopped = event.cause, list(dict.fromkeys([*earlier, event.number]))


@take_effect.register
def _close(event: events.TaskClosed, run: Run, logged: LoggedEvent) -> None:
    night = night_of(run)
    night.task(event.number).stage = "closed"
    if event.landing:
        night.task(event.number).landings.append(event.landing)
        night.tip, night.cause, night.stopped = event.landing.commit, None, []
        night.red = {gate: [each for each in red if each not in event.landing.fixed] for gate, red in night.red.items()}


@take_effect.register
def _accept_branch(event: events.BranchAccepted, run: Run, logged: LoggedEvent) -> None:
    night_of(run).tip = event.commit
    night_of(run).foreign.append(event.commit)


@take_effect.register
def _assign(event: events.TaskAssigned, run: Run, logged: LoggedEvent) -> None:
    run.task = event.task.model_copy(deep=True)


@take_effect.register
def _set_aside(event: events.WorkSetAside, run: Run, logged: LoggedEvent) -> None:
    task_of(run).set_aside = event.commit


@take_effect.register
def _rebase(event: events.WorkRebased, run: Run, logged: LoggedEvent) -> None:
    start_anew(event, run, logged)
    task = task_of(run)
    run.branch, run.work = task.branch, None
    task.base, task.set_aside, task.is_rebased = event.base, None, True
    task.conflicts = list(dict.fromkeys([*task.conflicts, *(event.conflicts or ())]))
    task.awaits_proof &= not event.conflicts


@take_effect.register
def _land(event: events.WorkLanded, run: Run, logged: LoggedEvent) -> None:
    task_of(run).commit = event.commit
