"""An overseer looks at a launch each second, and ends an agent that must not go on."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from safepark.clients.command import AgentCommand
from safepark.clients.failures import ApiFailure
from safepark.core.log import events
from safepark.core.log.states import WORKING
from safepark.core.model.loop import FailureKind
from safepark.core.model.run import SUPERVISOR, Conversation, Run
from safepark.core.rules.next_step import Exit, Policy
from safepark.core.rules.rounds import Ending
from safepark.core.rules.stops import stop_without_recovery
from safepark.engine import Engine
from safepark.entry.resume_command import note_origin
from safepark.entry.spending import Meter
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal
from safepark.home.client_records import reading_records
from safepark.home.notes import stall_of
from safepark.host.processes.identity import boot_id, ticks_now
from safepark.host.processes.job import Job
from safepark.loop.handover import is_mine, is_my_wake, this_process
from safepark.loop.worktrees import WorktreeSearch, where_it_works
from safepark.text import plain_text

_LOOK_SECONDS = 1
_SEARCH_SECONDS = 0.1  # The agent must not reach its gate before the run has followed it.
_RECORD_SECONDS = 30
_PATIENCE = 6  # times `wake.retry_seconds`, with a client that keeps trying its model API
Limit = Callable[[Run, bool], Ending | None]  # The flag says that its client keeps to a budget, priced or not.


class Overseer:
    def __init__(
        self,
        engine: Engine,
        run: Run,
        command: AgentCommand,
        policy: Policy,
        meter: Meter,
        limit: Limit,
        log: Path | None,
    ) -> None:
        self._engine, self._run, self._command, self._policy = engine, run, command, policy
        self._meter, self._limit, self._log = meter, limit, log
        self._hangs_at = time.monotonic() + (float("inf") if policy.timeout is None else policy.timeout)
        self._needed_at = self._recorded_at = self._answered_at = time.monotonic()

    async def until_exit(
        self, job: Job, running: "asyncio.Future[int | None]", search: WorktreeSearch, tell: Callable[[Run], None]
    ) -> Exit | None:
        """Return why the job had to be ended, if it had."""
        while True:
            pace = _SEARCH_SECONDS if search.is_on(self._run) else _LOOK_SECONDS
            await asyncio.wait([running], timeout=min(pace, max(0.05, self._hangs_at - time.monotonic())))
            if running.done():
                return None
            with suppress(Refusal):  # A store that is away is no reason to leave the agent alone.
                run = await search.follow(await self._engine.log.load(self._run.id))
                run = self._run = await self._count(run, job.created_at)
                tell(run)
                if (why := await self._reason_to_end(run, job.created_at)) is None:
                    continue
                run = await self._engine.log.load(run.id)
                if is_mine(run) or run.outcome == "aborted" or is_my_wake(run):
                    await stop_processes_of(self._engine, run)
                elif self._command.stdin is None:  # Another agent has the run, and this one may be a person's client.
                    return None
                job.kill()  # It may look like a shared daemon, which a sweep spares.
                return why

    async def _count(self, run: Run, since: float) -> Run:
        """Return it with what it has spent by now, which is put on record less often."""
        if not self._policy.stays:
            return run
        run = await bind_conversation(self._engine, run, self._command, since)
        if time.monotonic() > self._recorded_at + _RECORD_SECONDS:
            self._recorded_at = time.monotonic()
            return await self._meter.record(run)
        return await self._meter.read(run)

    async def _reason_to_end(self, run: Run, since: float) -> Exit | None:
        ended, client = Exit(this_process(), None), self._command.client
        loop = run.running_loop if self._policy.stays and run.state != "finished" else None
        if loop and self._limit(run, bool(client and client.keeps_to_a_budget)):
            return ended._replace(was_cut_off=True)
        if time.monotonic() >= self._hangs_at:
            hang = f"The command hung: it was still running after its {self._policy.timeout:g} s."
            if not loop:
                await self._park_as_hung(hang)
            return ended._replace(hang=hang)
        if loop and (failure := self._endless_failure(run, since)):
            return ended._replace(failure=failure)
        return ended if self._is_over(run) else None

    def _endless_failure(self, run: Run, since: float) -> ApiFailure | None:
        client = self._command.client
        stall = stall_of(self._engine.home, run.conversation.id) if run.conversation else None
        failure = None
        if stall and stall.retrying and stall.at >= since:
            failure = ApiFailure(cast(FailureKind, stall.retrying), stall.said, "Its client's hook", time.time())
        elif client and client.retrying and client.retrying in self._last_line():
            failure = ApiFailure("outage", client.retrying, "Its client", time.time())
        if failure is None:
            self._answered_at = time.monotonic()
            return None
        failure.keeps_trying = True
        patience = _PATIENCE * max(1, self._engine.settings.wake.retry_seconds)
        return failure if time.monotonic() > self._answered_at + patience else None

    def _last_line(self) -> str:
        with suppress(OSError), open(self._log or "", "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 500))
            return plain_text(file.read().decode(errors="replace")).rstrip().rpartition("\n")[2]
        return ""

    def _is_over(self, run: Run) -> bool:
        policy, now = self._policy, time.monotonic()
        # Under a plain `safepark run`, a person may be at the client.
        is_done = (run.state == "parked" and policy.duty != "command") or (run.state == "finished" and policy.stays)
        if not (is_mine(run) and is_done):
            self._needed_at = now
        deadline = run.loop.deadline if run.loop and policy.stays else None
        is_late = deadline is not None and self._engine.clock.now() >= deadline
        return is_late or run.outcome == "aborted" or now - self._needed_at > self._engine.settings.linger_seconds

    async def _park_as_hung(self, why: str) -> None:
        async with self._engine.change(self._run.id, SUPERVISOR) as draft:
            if draft.run.state == "active" and is_mine(draft.run):
                stop_without_recovery(draft, why, "timed_out", failing_command=self._command.reproduction)


async def bind_conversation(engine: Engine, run: Run, command: AgentCommand, since: float) -> Run:
    """With no hooks and no call of a tool, it is known only if it is the folder's one conversation since the launch."""
    command = where_it_works(command, run)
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
        if draft.run.state in WORKING and not draft.run.conversation:
            draft.observe(events.ConversationBound(conversation=conversation, ticks=now))
    return draft.run
