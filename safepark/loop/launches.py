"""A supervisor's command, and one launch of it under the keeper, from its start to its exit."""

import asyncio
import json
import os
import signal
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.clients.failures import UNREADABLE, ApiFailure
from safepark.clients.options import Start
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
    State,
    Supervision,
    supervisor_id,
)
from safepark.core.rules.stops import stop_without_recovery
from safepark.engine import Engine
from safepark.entry.resume_command import save_origin
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal
from safepark.home import write_whole
from safepark.host.origin import Origin
from safepark.host.processes.identity import boot_id, identify, ticks_now
from safepark.host.processes.job import KEEP_OUTPUT, Job
from safepark.loop.api_failure import failure_in_output, last_failure
from safepark.text import command_line

_FATAL_SIGNALS = {getattr(signal, name, None) for name in ("SIGKILL", "SIGSEGV", "SIGABRT", "SIGBUS")}
_WINDOWS_FAULTS = 0xC0000000
_LOOK_SECONDS = 1
SUPERVISOR = Actor(kind="supervisor")


@dataclass(frozen=True)
class Launch:
    """Kept in a private file for `retry`, since the log holds the command line only with its credentials masked."""

    argv: list[str]
    folder: str
    restart_limit: int
    timeout: float | None = None
    stdin: str | None = None  # None leaves it the supervisor's own

    @staticmethod
    def file(engine: Engine, run_id: str) -> Path:
        return engine.home / "launches" / f"{run_id}.json"

    @classmethod
    def load(cls, engine: Engine, run_id: str) -> "Launch":
        return cls(**json.loads(cls.file(engine, run_id).read_bytes()))

    def save(self, engine: Engine, run_id: str) -> None:
        write_whole(self.file(engine, run_id), json.dumps(asdict(self)).encode())

    def record(self, draft: Draft, process: str | None) -> None:
        supervision = Supervision(
            command=command_line(self.argv), restart_limit=self.restart_limit, timeout_seconds=self.timeout
        )
        draft.emit(events.Launched(supervision=supervision, owner=supervisor_of(draft.run_id, process)))

    @property
    def client(self) -> Client | None:
        """The one that the command is. A script around it may do what only running it again would repeat."""
        return next((each for each in CLIENTS.values() if each.split_command(self.argv)), None)

    @property
    def origin(self) -> Origin:
        """As this process would start it."""
        return Origin.of_command(self.client or Client(), None, self.argv, os.environ)

    @property
    def reproduction(self) -> str:
        return f"{command_line(['cd', self.folder])} && {command_line(self.argv)}"


def supervisor_of(run_id: str, process: str | None) -> Owner:
    return Owner(kind="supervisor", id=supervisor_id(run_id), process=process)


def is_mine(run: Run) -> bool:
    return run.owner is not None and run.owner.process == identify(os.getpid())


class Exit(NamedTuple):
    run: Run  # as it stood then
    code: int | None
    crash: str | None
    failure: ApiFailure | None
    asked_to_stop: bool
    began_at: float


@dataclass
class Watching:
    """What a supervisor does while its agent runs, beyond keeping the launch's time limit."""

    variables: Mapping[str, str] = field(default_factory=dict)
    leaves_in: Collection[State] = ()  # the states in which an agent that does not exit is ended
    deadline: datetime | None = None
    on_look: Callable[[Run], None] = lambda run: None


async def launch_once(engine: Engine, run_id: str, launch: Launch, watching: Watching) -> Exit:
    variables = dict(watching.variables)
    if engine.settings.limits:
        variables[KEEP_OUTPUT] = "1"
    with ExitStack() as files:
        stdin = None
        if launch.stdin is not None:
            stdin = files.enter_context(tempfile.TemporaryFile(buffering=0))
            stdin.write(os.fsencode(launch.stdin))
            stdin.seek(0)
        job = Job(engine.home, run_id, launch.argv, variables, stdin)
        running = asyncio.ensure_future(job.run())
        was_ended = await _Overseer(engine, run_id, launch, watching).until_exit(job, running)
        code = await running
    run = await _bind_conversation(engine, await engine.log.load(run_id), launch, job.created_at)
    crash, failure = _crash(code), None
    if was_ended:
        crash = None
    elif not crash:
        if run.conversation:
            failure = last_failure(engine, run, run.conversation, job.created_at)
        if code:
            failure = failure or failure_in_output(engine.settings, job.output)
    return Exit(run, code, crash, failure, job.asked_to_stop, job.created_at)


class _Overseer:
    def __init__(self, engine: Engine, run_id: str, launch: Launch, watching: Watching) -> None:
        self._engine = engine
        self._run_id = run_id
        self._launch = launch
        self._watching = watching
        self._hangs_at = time.monotonic() + (float("inf") if launch.timeout is None else launch.timeout)
        self._needed_at = time.monotonic()

    async def until_exit(self, job: Job, running: "asyncio.Future[int | None]") -> bool:
        """Whether the job had to be ended."""
        while True:
            await asyncio.wait([running], timeout=min(_LOOK_SECONDS, max(0.05, self._hangs_at - time.monotonic())))
            if running.done():
                return False
            with suppress(Refusal):  # a store that is away is no reason to leave the agent alone
                run = await self._engine.log.load(self._run_id)
                self._watching.on_look(run)
                if time.monotonic() >= self._hangs_at:
                    run = await self._park_as_hung()
                elif not self._is_over(run):
                    continue
                if is_mine(run) or run.outcome == "aborted" or is_my_wake(run):
                    await stop_processes_of(self._engine, run)
                elif self._launch.stdin is None:  # another agent has the run, and this one may be a person's client
                    return False
                job.kill()  # even if it looks like a shared daemon, which a sweep spares
                return True

    def _is_over(self, run: Run) -> bool:
        watching, now = self._watching, time.monotonic()
        if not (is_mine(run) and run.state in watching.leaves_in):
            self._needed_at = now
        is_late = watching.deadline is not None and self._engine.clock.now() >= watching.deadline
        return is_late or run.outcome == "aborted" or now - self._needed_at > self._engine.settings.linger_seconds

    async def _park_as_hung(self) -> Run:
        async with self._engine.change(self._run_id, SUPERVISOR) as draft:
            if draft.run.state == "active" and is_mine(draft.run):
                why = f"The command hung: it was still running after its {self._launch.timeout:g} s."
                stop_without_recovery(draft, why, "timed_out", failing_command=self._launch.reproduction)
        return draft.run


def is_my_wake(run: Run) -> bool:
    """Whether this process carries a wake that has not been answered."""
    return run.wake is not None and run.wake.process == identify(os.getpid())


async def _bind_conversation(engine: Engine, run: Run, launch: Launch, since: float) -> Run:
    """With no hooks and no call of a tool, it is known only if it is the folder's one conversation since the launch."""
    client, found = launch.client, {}
    if client is None or run.conversation or run.state not in WORKING or not is_mine(run):
        return run
    with suppress(*UNREADABLE):
        found = client.conversations_since(Start(os.path.realpath(launch.folder), os.environ), since)
    if len(found) != 1:
        return run
    ((known, transcript),) = found.items()
    now = ticks_now()
    conversation = Conversation(
        client=client.name, id=known, boot=boot_id(), since=now, cwd=launch.folder, transcript=transcript
    )
    if not run.running_loop:
        save_origin(engine, run.id, Origin.of_command(client, known, launch.argv, os.environ))
    async with engine.change(run.id) as draft:
        if draft.run.state in WORKING:
            draft.observe(events.ConversationBound(conversation=conversation, ticks=now))
    return draft.run


def _crash(code: int | None) -> str | None:
    if code is None:
        return "its keeper died, and its exit code is not known"
    if code >= _WINDOWS_FAULTS:
        return f"it ended with the fault {code:#x}"
    if code < 0:
        number = -code
    elif code - 128 in _FATAL_SIGNALS:  # a shell around the agent reports a signal as 128 plus its number
        number = code - 128
    else:
        return None
    return f"it was killed by signal {number} ({signal.strsignal(number)})"


def survives_crash(draft: Draft, launch: Launch, how: str) -> bool:
    """Count the crash, and at the limit park the run."""
    count = draft.run.forced_restarts + 1
    draft.emit(events.Crashed(how=how, forced_restarts=count))
    if count >= launch.restart_limit:
        why = f"The command crashed {count} times, which is its restart limit; last, {how}."
        stop_without_recovery(draft, why, "failed", failing_command=launch.reproduction)
    return count < launch.restart_limit


def next_attempt(draft: Draft, how: ResumeWay, process: str | None, same_conversation: bool) -> None:
    """Open it on the agent's behalf, for the supervisor that is that process."""
    run, now, conversation = draft.run, ticks_now(), None
    if same_conversation and run.conversation:
        conversation = run.conversation.model_copy(update={"process": None, "boot": boot_id(), "since": now})
    opening = events.Resumed if run.live_park else events.TakenOver
    owner = supervisor_of(run.id, process)
    draft.emit(opening(how=how, claim=SUPERVISORS_CLAIM, ticks=now, owner=owner, conversation=conversation))
