"""Supervising a whole unattended agent: finish truthfully, restart after a crash, and park instead of looping."""

import os

from safepark import markers
from safepark.checks.caller import Caller
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.run import Run
from safepark.core.rules.stops import park_for, record_outage, stop_without_recovery
from safepark.core.rules.terms import PersonsTerms, set_terms
from safepark.engine import Engine
from safepark.entry.begin import Placement, find_placement
from safepark.entry.resume_command import save_origin
from safepark.entry.stopping import is_being_woken, stop_processes_of
from safepark.host.paths import usable_workspace
from safepark.host.processes.identity import identify
from safepark.host.processes.job import shell_status
from safepark.loop.launches import (
    SUPERVISOR,
    Exit,
    Launch,
    Watching,
    is_mine,
    launch_once,
    next_attempt,
    survives_crash,
)
from safepark.operations.endings import save_work
from safepark.operations.finish import leftovers
from safepark.operations.park import complete_park, hold_conversation
from safepark.text import command_line, outside_text

STOPPED_FOR_NOW = 75  # EX_TEMPFAIL: the run is parked, waiting or someone else's
TOLD_TO_STOP = "Its supervisor was told to stop."


async def supervise(
    engine: Engine, run_id: str, launch: Launch, objective: str | None = None, terms: PersonsTerms | None = None
) -> tuple[Run, int]:
    """Returns the run as it was left, and the status to exit with."""
    await stop_orphans(engine, run_id)
    placement = await placement_of(engine, run_id, launch, terms)
    async with engine.change(run_id, SUPERVISOR) as draft:
        run = open_run(engine, draft, launch, objective, placement)
        if run.state != "active" or run.running_loop or is_taken(engine, run):
            return run, exit_status(run)
        launch.save(engine, run_id)
        save_origin(engine, run_id, launch.origin)
        if run.supervision:
            _after_crash(draft, launch, "its supervisor died")
        else:
            launch.record(draft, identify(os.getpid()))
    return await keep_running(engine, run, launch)


async def stop_orphans(engine: Engine, run_id: str) -> None:
    """A supervisor that died alone has left its agent running."""
    earlier = await engine.log.find(run_id)
    if earlier and earlier.state == "active" and earlier.supervision and not is_taken(engine, earlier):
        await stop_processes_of(engine, earlier)


async def placement_of(engine: Engine, run_id: str, launch: Launch, terms: PersonsTerms | None) -> Placement:
    is_new = await engine.log.find(run_id) is None
    starter = Caller(SUPERVISOR, run_id=os.environ.get(markers.RUN))
    placement = await find_placement(engine, starter, usable_workspace(launch.folder), declared=is_new)
    placement.terms += filter(None, [terms])
    return placement


def open_run(engine: Engine, draft: Draft, launch: Launch, objective: str | None, placement: Placement) -> Run:
    if not draft.exists:
        objective = outside_text(objective) or f"Run {command_line(launch.argv)}"
        placement.open(
            draft, events.RunStarted(objective=objective, workspace=usable_workspace(launch.folder), host=engine.host)
        )
    elif draft.run.state != "finished" and draft.run.workspace == usable_workspace(launch.folder):
        for terms in placement.terms:
            set_terms(draft, terms)
    return draft.run


async def keep_running(engine: Engine, run: Run, launch: Launch) -> tuple[Run, int]:
    """Run the launch that the log has just recorded, and any that follow it."""
    code: int | None = None
    due = run.state in WORKING  # a retried wait lasts until the agent resumes it
    while due and is_mine(run):
        ended = await launch_once(engine, run.id, launch, Watching({markers.ATTEMPT: str(run.attempt)}))
        code = ended.code
        run = await _after_exit(engine, launch, ended)
        due = run.state == "active"
    run = await wind_up(engine, run)
    if run.outcome == "failed" and code:
        return run, shell_status(code)
    return run, exit_status(run)


async def _after_exit(engine: Engine, launch: Launch, ended: Exit) -> Run:
    run = ended.run
    await clear_up_after(engine, ended)
    left = await leftovers(engine, run)
    async with engine.change(run.id, SUPERVISOR) as draft:
        if draft.run.state != "active" or not is_mine(draft.run):
            return draft.run
        if ended.asked_to_stop:
            stop_without_recovery(draft, TOLD_TO_STOP, failing_command=launch.reproduction)
        elif ended.crash:
            _after_crash(draft, launch, ended.crash)
        elif ended.failure and ended.code:
            park_for(draft, record_outage(draft, ended.failure, engine.settings), launch.reproduction)
            hold_conversation(engine, draft.run)
        else:
            draft.emit(
                events.Finished(
                    outcome="succeeded" if ended.code == 0 else "failed",
                    summary=f"The command exited with {ended.code}.",
                    verdict_reason="an exit code is no proof; the agent cited no seal",
                    **left,
                )
            )
    return draft.run


async def clear_up_after(engine: Engine, ended: Exit) -> None:
    """Stop what a crash has left, and what the agent's own park had to spare."""
    run = ended.run
    if is_mine(run) and not is_being_woken(run) and (run.live_park or (run.state == "active" and ended.crash)):
        await stop_processes_of(engine, run)


async def wind_up(engine: Engine, run: Run) -> Run:
    """The last thing that any supervisor does."""
    if run.state == "stopping":
        return await complete_park(engine, run.id)
    if is_mine(run):
        return await save_work(engine, run)
    return run


def _after_crash(draft: Draft, launch: Launch, how: str) -> None:
    if survives_crash(draft, launch, how):
        next_attempt(draft, "relaunch", identify(os.getpid()), same_conversation=False)
        launch.record(draft, identify(os.getpid()))


def is_taken(engine: Engine, run: Run) -> bool:
    workspace = engine.workspace_of(run)
    if run.supervision:
        return workspace.owner_is_present()
    return workspace.is_worked_on()


def exit_status(run: Run) -> int:
    if run.state != "finished":
        return STOPPED_FOR_NOW
    if run.outcome == "succeeded":
        return 0
    return 1
