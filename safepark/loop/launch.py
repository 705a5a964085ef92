"""A launch runs an agent's command once under the keeper, from its start to its exit.

This module also starts a supervisor that outlives its starter: for a wake, a retry, or a loop that has lost its own.
"""

import asyncio
import json
import os
import signal
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from safepark import markers
from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.run import (
    SUPERVISORS_CLAIM,
    Actor,
    Conversation,
    Owner,
    ResumeWay,
    Run,
    Supervision,
    supervisor_id,
)
from safepark.core.rules.next_step import Duty, Exit, Policy, is_supervised_by
from safepark.core.rules.stops import stop_without_recovery
from safepark.engine import Engine
from safepark.entry.resume_command import note_origin
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal
from safepark.home.client_records import reading_records
from safepark.home.commands import LaunchFile, launch_file
from safepark.home.files import read_file, write_file
from safepark.home.notes import session_of
from safepark.host.processes.commands import PausedLaunch, own_module
from safepark.host.processes.identity import boot_id, identify, is_alive, ticks_now
from safepark.host.processes.job import KEEP_OUTPUT, Job
from safepark.loop.api_failure import failure_in_output, last_failure
from safepark.loop.worktrees import WorktreeSearch
from safepark.text import clip, command_line, outside_text, plain_text

SUPERVISOR = Actor(kind="supervisor")
_FATAL_SIGNALS = {getattr(signal, name, None) for name in ("SIGKILL", "SIGSEGV", "SIGABRT", "SIGBUS")}
_WINDOWS_FAULTS = 0xC0000000
_LAST_WORDS = 600
_LOOK_SECONDS = 1
_SEARCH_SECONDS = 0.1  # The agent must not reach its gate before the run has followed it.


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


# One launch


def where_it_works(command: AgentCommand, run: Run) -> AgentCommand:
    """Once the run has followed its client into a worktree, every launch is in that one."""
    if command.worktree and run.workspace not in (None, os.path.realpath(command.folder)):
        return command.in_its_worktree(run.workspace or "")
    return command


async def launch_once(
    engine: Engine,
    run: Run,
    command: AgentCommand,
    policy: Policy,
    variables: Mapping[str, str],
    tell: Callable[[Run], None],
) -> tuple[Run, Exit]:
    """Return the run as the agent has left it, and how that ended. `tell` is shown the run each second."""
    if engine.settings.limits or (run.running_loop and run.running_loop.gate):
        variables = {**variables, KEEP_OUTPUT: "1"}
    search = WorktreeSearch(engine, command)
    run = await search.follow(run)  # It may name one that is there already.
    with ExitStack() as files:
        stdin = None
        if command.stdin is not None:
            stdin = files.enter_context(tempfile.TemporaryFile(buffering=0))
            stdin.write(os.fsencode(command.stdin))
            stdin.seek(0)
        job = Job(engine.home, run.id, command.argv, variables, stdin, command.folder or None)
        running = asyncio.ensure_future(job.run())
        was_ended = await _Overseer(engine, run, command, policy, tell).until_exit(job, running, search)
        code = await running
    run = await search.follow(await engine.log.load(run.id), has_exited=True)
    run = await _bind_conversation(engine, run, where_it_works(command, run), job.created_at)
    crash, failure = None if was_ended else _crash(code), None
    if not (was_ended or crash):
        failure = last_failure(engine, run, job.created_at)
        if code:
            failure = failure or failure_in_output(engine.settings, job.output)
    if policy.stays and code == 0 and not failure:
        run = await search.require_found(run)
    left_an_agent = run.conversation is not None and is_alive(run.conversation.process)
    denial = _denial(engine, run, job.created_at) if policy.is_woken else None
    return run, Exit(
        this_process(), code, crash, failure, denial, left_an_agent=left_an_agent, last_words=_last_words(run, job)
    )


class _Overseer:
    """It ends an agent that hangs, passes the loop's deadline, or stays on when it is no longer needed."""

    def __init__(
        self, engine: Engine, run: Run, command: AgentCommand, policy: Policy, tell: Callable[[Run], None]
    ) -> None:
        self._engine, self._run, self._command, self._policy, self._tell = engine, run, command, policy, tell
        self._hangs_at = time.monotonic() + (float("inf") if policy.timeout is None else policy.timeout)
        self._needed_at = time.monotonic()

    async def until_exit(self, job: Job, running: "asyncio.Future[int | None]", search: WorktreeSearch) -> bool:
        """Say whether the job had to be ended."""
        while True:
            pace = _SEARCH_SECONDS if search.is_on(self._run) else _LOOK_SECONDS
            await asyncio.wait([running], timeout=min(pace, max(0.05, self._hangs_at - time.monotonic())))
            if running.done():
                return False
            with suppress(Refusal):  # A store that is away is no reason to leave the agent alone.
                run = self._run = await search.follow(await self._engine.log.load(self._run.id))
                self._tell(run)
                if time.monotonic() >= self._hangs_at:
                    run = await self._park_as_hung()
                elif not self._is_over(run):
                    continue
                if is_mine(run) or run.outcome == "aborted" or is_my_wake(run):
                    await stop_processes_of(self._engine, run)
                elif self._command.stdin is None:  # Another agent has the run, and this one may be a person's client.
                    return False
                job.kill()  # It may look like a shared daemon, which a sweep spares.
                return True

    def _is_over(self, run: Run) -> bool:
        policy, now = self._policy, time.monotonic()
        # Under a plain `safepark run`, a person may be at the client.
        is_done = (run.state == "parked" and policy.duty != "command") or (run.state == "finished" and policy.stays)
        if not (is_mine(run) and is_done):
            self._needed_at = now
        deadline = run.loop.deadline if run.loop and policy.stays else None
        is_late = deadline is not None and self._engine.clock.now() >= deadline
        return is_late or run.outcome == "aborted" or now - self._needed_at > self._engine.settings.linger_seconds

    async def _park_as_hung(self) -> Run:
        async with self._engine.change(self._run.id, SUPERVISOR) as draft:
            if draft.run.state == "active" and is_mine(draft.run):
                why = f"The command hung: it was still running after its {self._policy.timeout:g} s."
                stop_without_recovery(draft, why, "timed_out", failing_command=self._command.reproduction)
        return draft.run


async def _bind_conversation(engine: Engine, run: Run, command: AgentCommand, since: float) -> Run:
    """With no hooks and no call of a tool, it is known only if it is the folder's one conversation since the launch."""
    client, found = command.client, {}
    if client is None or run.conversation or run.state not in WORKING or not is_mine(run):
        return run
    with reading_records(engine.home, client.name):
        found = client.conversations_since(replace(command, folder=os.path.realpath(command.folder)), since)
    if len(found) != 1:
        return run
    ((known, transcript),) = found.items()
    now = ticks_now()
    conversation = Conversation(
        client=client.name, id=known, boot=boot_id(), since=now, cwd=command.folder, transcript=transcript
    )
    if not run.running_loop:
        note_origin(engine, run.id, replace(command, conversation=known))
    async with engine.change(run.id) as draft:
        if draft.run.state in WORKING:
            draft.observe(events.ConversationBound(conversation=conversation, ticks=now))
    return draft.run


def _last_words(run: Run, job: Job) -> str | None:
    """A headless client ends its output with its agent's answer."""
    words = " ".join(plain_text(job.output).split())
    return outside_text(words if len(words) <= _LAST_WORDS else f"\u2026{words[-_LAST_WORDS:]}") or run.progress.latest


def _crash(code: int | None) -> str | None:
    if code is None:
        return "its keeper died, and its exit code is not known"
    if code >= _WINDOWS_FAULTS:
        return f"it ended with the fault {code:#x}"
    if code < 0:
        number = -code
    elif code - 128 in _FATAL_SIGNALS:  # A shell around the agent reports a signal as 128 plus its number.
        number = code - 128
    else:
        return None
    return f"it was killed by signal {number} ({signal.strsignal(number)})"


def _denial(engine: Engine, run: Run, since: float) -> str | None:
    session = session_of(engine.home, run.conversation.id if run.conversation else "")
    if not session.denied or session.started < since:
        return None
    asked = clip(outside_text(session.denied) or "", 200)
    text = f"The woken agent's client refused it a tool, with nobody to ask: {asked}"
    if engine.settings.wake.permissions == "same":
        return f"{text}."
    return f'{text}. With wake.permissions = "same" it would have the grants that it was started with.'


# Handing a launch to another supervisor


def save_launch(engine: Engine, run_id: str, command: AgentCommand, policy: Policy) -> None:
    write_file(launch_file(engine.home, run_id), _as_file(command, policy)._asdict())


def load_launch(engine: Engine, run_id: str, duty: Duty) -> tuple[AgentCommand, Policy] | None:
    """Raises `DamagedFile`."""
    launch = read_file(launch_file(engine.home, run_id), LaunchFile)
    return from_file(launch, duty) if launch else None


def _as_file(command: AgentCommand, policy: Policy) -> LaunchFile:
    return LaunchFile(list(command.argv), command.folder, policy.restart_limit, policy.timeout, command.stdin)


def from_file(launch: LaunchFile, duty: Duty) -> tuple[AgentCommand, Policy]:
    """The command gets this process's environment."""
    command = AgentCommand(launch.argv, launch.folder, markers.unmarked(), launch.stdin)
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


def run_log(home: Path, run_id: str) -> Path:
    return home / "logs" / f"run-{run_id}.log"


def wake_log(home: Path, run_id: str) -> Path:
    return home / "logs" / f"wake-{run_id}.log"
