"""This module puts a run into a supervisor's hands.

One may outlive its starter: for a wake, a retry, or a loop that has lost its own.
"""

import json
import os
from pathlib import Path

from safepark import markers
from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.loop import Supervision
from safepark.core.model.run import SUPERVISORS_CLAIM, Owner, ResumeWay, Run, supervisor_id
from safepark.core.rules.next_step import Duty, Policy, is_supervised_by
from safepark.engine import Engine
from safepark.home.commands import LaunchFile, launch_file
from safepark.home.files import read_file, write_file
from safepark.host.processes.commands import PausedLaunch, own_module
from safepark.host.processes.identity import boot_id, identify, ticks_now
from safepark.text import command_line


def supervisor_of(run_id: str, process: str | None) -> Owner:
    return Owner(kind="supervisor", id=supervisor_id(run_id), process=process)


def this_process() -> str | None:
    return identify(os.getpid())


def is_mine(run: Run) -> bool:
    return is_supervised_by(run, this_process())


def is_my_wake(run: Run) -> bool:
    """Say whether this process carries a wake that has not been answered."""
    return run.wake is not None and run.wake.process == this_process()


def record_launch(draft: Draft, command: AgentCommand, policy: Policy, process: str | None) -> None:
    supervision = Supervision(
        command=command_line(command.argv), restart_limit=policy.restart_limit, timeout_seconds=policy.timeout
    )
    draft.emit(events.Launched(supervision=supervision, owner=supervisor_of(draft.run_id, process)))


def next_attempt(draft: Draft, how: ResumeWay, process: str | None, same_conversation: bool) -> None:
    """Open it on the agent's behalf, for the supervisor that is that process."""
    run, now, conversation = draft.run, ticks_now(), None
    if same_conversation and run.conversation:
        conversation = run.conversation.model_copy(update={"process": None, "boot": boot_id(), "since": now})
    opening = events.Resumed if run.live_park else events.TakenOver
    owner = supervisor_of(run.id, process)
    draft.emit(opening(how=how, claim=SUPERVISORS_CLAIM, ticks=now, owner=owner, conversation=conversation))


def save_launch(engine: Engine, run_id: str, command: AgentCommand, policy: Policy) -> None:
    write_file(launch_file(engine.home, run_id), _as_file(command, policy)._asdict())


def load_launch(engine: Engine, run_id: str, duty: Duty) -> tuple[AgentCommand, Policy] | None:
    """Raises `DamagedFile`."""
    launch = read_file(launch_file(engine.home, run_id), LaunchFile)
    return from_file(launch, duty) if launch else None


def _as_file(command: AgentCommand, policy: Policy) -> LaunchFile:
    return LaunchFile(
        list(command.argv),
        command.folder,
        policy.restart_limit,
        policy.timeout,
        command.stdin,
        [list(each) for each in command.fallbacks],
        command.task,
    )


def from_file(launch: LaunchFile, duty: Duty) -> tuple[AgentCommand, Policy]:
    """The command gets this process's environment."""
    command = AgentCommand(launch.argv, launch.folder, markers.unmarked(), launch.stdin, launch.fallbacks, launch.task)
    return command, Policy(duty, launch.restart_limit, launch.timeout)


def wake_policy(engine: Engine, run: Run, duty: Duty) -> Policy:
    """A woken agent has the limits of the run's first launch, where that had any."""
    settings, first = engine.settings, run.supervision
    if first is None:
        return Policy(duty, settings.restart_limit, settings.wake.work_seconds)
    return Policy(duty, first.restart_limit, first.timeout_seconds or settings.wake.work_seconds)


class DetachedSupervisor(PausedLaunch):
    """It gets the launch on its standard input, which unlike its command line no other user can read."""

    def __init__(self, run_id: str, command: AgentCommand, policy: Policy, log: Path) -> None:
        argv = own_module("safepark.supervision", run_id, policy.duty)
        super().__init__(argv, command.folder, log, command.environment)
        self._launch = _as_file(command, policy)

    def __enter__(self) -> "DetachedSupervisor":
        return self

    def begin(self) -> None:
        self.go(json.dumps(self._launch._asdict()))


def attempt_log(home: Path, run: Run) -> Path:
    return home / "logs" / f"attempt-{run.attempt}-{run.id}.log"


def run_log(home: Path, run_id: str) -> Path:
    return home / "logs" / f"run-{run_id}.log"


def wake_log(home: Path, run_id: str) -> Path:
    return home / "logs" / f"wake-{run_id}.log"
