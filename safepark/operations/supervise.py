"""Supervising a whole unattended agent: finish truthfully, restart after a crash, and park instead of looping."""

import asyncio
import json
import os
import signal
from dataclasses import asdict, dataclass
from pathlib import Path

from safepark import markers
from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.forced_stop import stop_without_recovery
from safepark.core.model import Actor, Owner, Run, Supervision, supervisor_id
from safepark.core.states import WORKING, refuse_if_made_final, wrong_state
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.home import write_whole
from safepark.host.commands import PausedLaunch, own_module
from safepark.host.job import KEEP_OUTPUT, Job, shell_status
from safepark.host.paths import usable_workspace
from safepark.host.scene.identity import identify, ticks_now
from safepark.operations.api_failure import failure_in_output, failure_on_record, park_for
from safepark.operations.finish import leftovers
from safepark.operations.park import complete_park, scene_lock, stop_processes_of
from safepark.remedies import Remedy
from safepark.text import command_line, outside_text

_FATAL_SIGNALS = {getattr(signal, name, None) for name in ("SIGKILL", "SIGSEGV", "SIGABRT", "SIGBUS")}
SUPERVISOR = Actor(kind="supervisor")
STOPPED_FOR_NOW = 75  # EX_TEMPFAIL: the run is parked, waiting or someone else's


@dataclass(frozen=True)
class Launch:
    """Kept in a private file for `retry`, since the log holds the command line only with its credentials masked."""

    argv: list[str]
    folder: str
    restart_limit: int
    timeout: float | None = None

    @staticmethod
    def file(engine: Engine, run_id: str) -> Path:
        return engine.home / "launches" / f"{run_id}.json"

    @classmethod
    def load(cls, engine: Engine, run_id: str) -> "Launch":
        return cls(**json.loads(cls.file(engine, run_id).read_bytes()))

    def record(self, draft: Draft, process: str | None) -> None:
        supervision = Supervision(
            command=command_line(self.argv), restart_limit=self.restart_limit, timeout_seconds=self.timeout
        )
        owner = Owner(kind="supervisor", id=supervisor_id(draft.run_id), process=process)
        draft.emit(events.Launched(supervision=supervision, owner=owner))


async def supervise(engine: Engine, run_id: str, launch: Launch, objective: str | None = None) -> tuple[Run, int]:
    """Returns the run as it was left, and the status to exit with."""
    earlier = await engine.log.find(run_id)
    if earlier and earlier.state == "active" and earlier.supervision and not _is_taken(engine, earlier):
        await stop_processes_of(engine, earlier)  # a supervisor that died alone has left its agent running
    async with engine.change(run_id, SUPERVISOR) as draft:
        if not draft.exists:
            objective = outside_text(objective) or f"Run {command_line(launch.argv)}"
            draft.emit(
                events.RunStarted(objective=objective, workspace=usable_workspace(launch.folder), host=engine.host)
            )
        run = draft.run
        if run.state != "active" or _is_taken(engine, run):
            return run, _status(run)
        write_whole(Launch.file(engine, run_id), json.dumps(asdict(launch)).encode())
        if run.supervision:
            _after_crash(draft, launch, "its supervisor died")
        else:
            launch.record(draft, identify(os.getpid()))
    return await keep_running(engine, run, launch)


async def keep_running(engine: Engine, run: Run, launch: Launch) -> tuple[Run, int]:
    """Run the launch that the log has just recorded, and any that follow it."""
    code: int | None = None
    due = run.state in WORKING  # a retried wait lasts until the agent resumes it
    while due and _is_mine(run):
        variables = {markers.ATTEMPT: str(run.attempt)}
        if engine.settings.limits:
            variables[KEEP_OUTPUT] = "1"
        job = Job(engine.home, run.id, launch.argv, variables)
        code = await _run_within_limit(engine, run, launch, job)
        run = await _after_exit(engine, await engine.log.load(run.id), launch, job, code)
        due = run.state == "active"
    if run.state == "stopping":
        run = await complete_park(engine, run.id)
    if run.outcome == "failed" and code:
        return run, shell_status(code)
    return run, _status(run)


async def _run_within_limit(engine: Engine, run: Run, launch: Launch, job: Job) -> int | None:
    running = asyncio.ensure_future(job.run())
    await asyncio.wait([running], timeout=launch.timeout)
    if not running.done():
        async with engine.change(run.id, SUPERVISOR) as draft:
            if draft.run.state == "active" and _is_mine(draft.run):
                why = f"The command hung: it was still running after its {launch.timeout:g} s."
                stop_without_recovery(draft, why, "timed_out", failing_command=_reproduce(launch))
        if _is_mine(draft.run):
            await stop_processes_of(engine, draft.run)
            job.kill()  # even if it looks like a shared daemon, which a sweep spares
    return await running


async def _after_exit(engine: Engine, run: Run, launch: Launch, job: Job, code: int | None) -> Run:
    crashed = _crash(code)
    failure = None
    if code and not crashed:
        failure = failure_on_record(str(engine.home), run.id, launch.argv, launch.folder, job.created_at)
        failure = failure or failure_in_output(engine.settings, job.output, engine.clock.now())
    if (run.live_park or (run.state == "active" and crashed)) and _is_mine(run):
        await stop_processes_of(engine, run)  # also what its own park had to spare
    left = await leftovers(engine, run)
    async with engine.change(run.id, SUPERVISOR) as draft:
        if draft.run.state != "active" or not _is_mine(draft.run):
            return draft.run
        if job.asked_to_stop:
            stop_without_recovery(draft, "Its supervisor was told to stop.", failing_command=_reproduce(launch))
        elif crashed:
            _after_crash(draft, launch, crashed)
        elif failure:
            park_for(draft, failure, _reproduce(launch))
        else:
            draft.emit(
                events.Finished(
                    outcome="succeeded" if code == 0 else "failed",
                    summary=f"The command exited with {code}.",
                    verdict_reason="an exit code is no proof; the agent cited no seal",
                    **left,
                )
            )
    return draft.run


async def retry_run(engine: Engine, run_id: str, person: Actor) -> Run:
    """Launch the command again, detached and in this process's environment, after a park or a wait that is over."""
    run = await engine.log.load(run_id)
    if not (run.live_park or _has_news_for_nobody(engine, run)):
        raise wrong_state(run)
    refuse_if_made_final(run)
    if run.supervision is None or not Launch.file(engine, run_id).exists():
        raise Refusal(
            "wrong_state",
            f"Run {run_id} was not started by `safepark run` on this host, so there is no command to launch.",
            Remedy("release_it_instead", run_id=run_id),
        )
    launch = Launch.load(engine, run_id)
    if run.live_park:  # an agent that parked itself may still be there; a wait's jobs are meant to be
        await stop_processes_of(engine, run)
    environment = markers.unmarked() | {"SAFEPARK_HOME": str(engine.home)}
    log = engine.home / "logs" / f"run-{run_id}.log"
    with PausedLaunch(own_module("safepark.supervision", run_id), launch.folder, log, environment) as launched:
        async with scene_lock(engine, run_id), engine.change(run_id, person) as draft:
            if _position(draft.run) != _position(run):
                raise Refusal(
                    "already_resumed", f"Run {run_id} has been restarted meanwhile.", Remedy("look_at_it_again")
                )
            refuse_if_made_final(draft.run)
            if run.live_park:  # a wait is left for resume_run to end, since only that tells the agent what fired
                draft.emit(events.Released(note="retry"))
                draft.emit(events.Resumed(how="retry", claim="supervisor", ticks=ticks_now()))
            launch.record(draft, launched.process)
        launched.go()
    return draft.run


def _has_news_for_nobody(engine: Engine, run: Run) -> bool:
    return run.state == "waiting" and run.ready and not engine.workspace_of(run).is_worked_on()


def _position(run: Run) -> tuple[object, ...]:
    return run.attempt, run.owner, run.resume and run.resume.at


def _crash(code: int | None) -> str | None:
    if code is None:
        return "its keeper died, and its exit code is not known"
    if code < 0:
        number = -code
    elif code - 128 in _FATAL_SIGNALS:  # a shell around the agent reports a signal as 128 plus its number
        number = code - 128
    else:
        return None
    return f"it was killed by signal {number} ({signal.strsignal(number)})"


def _after_crash(draft: Draft, launch: Launch, how: str) -> None:
    count = draft.run.forced_restarts + 1
    draft.emit(events.Crashed(how=how, forced_restarts=count))
    if count >= launch.restart_limit:
        why = f"The command crashed {count} times, which is its restart limit; last, {how}."
        stop_without_recovery(draft, why, "failed", failing_command=_reproduce(launch))
    else:
        draft.emit(events.TakenOver(how="relaunch", claim="supervisor", ticks=ticks_now()))
        launch.record(draft, identify(os.getpid()))


def _is_taken(engine: Engine, run: Run) -> bool:
    workspace = engine.workspace_of(run)
    if run.supervision:
        return workspace.owner_is_present()
    return workspace.is_worked_on()


def _is_mine(run: Run) -> bool:
    return run.owner is not None and run.owner.process == identify(os.getpid())


def _reproduce(launch: Launch) -> str:
    return f"{command_line(['cd', launch.folder])} && {command_line(launch.argv)}"


def _status(run: Run) -> int:
    if run.state != "finished":
        return STOPPED_FOR_NOW
    if run.outcome == "succeeded":
        return 0
    return 1
