"""`safepark run --until-done`: a supervisor that stays through waits, parks and outages.

All that it knows is in the log, so another can take its place at any moment.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Awaitable
from contextlib import suppress

from safepark.core.log import events
from safepark.core.log.states import WORKING
from safepark.core.model.run import Loop, LoopTerms, Run
from safepark.core.rules.stops import stop_without_recovery
from safepark.core.rules.terms import PersonsTerms
from safepark.engine import Engine
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal, invalid
from safepark.host.paths import usable_workspace
from safepark.host.processes.commands import is_shutting_down
from safepark.host.processes.identity import identify
from safepark.host.processes.job import hearing_signals, is_stop
from safepark.host.processes.table import process_table
from safepark.host.scene.writers import own_output_in
from safepark.loop.launches import SUPERVISOR, Launch, Watching, is_mine, launch_once, next_attempt, supervisor_of
from safepark.loop.rounds import as_supervisor, continues_conversation, judge_round, plan_round, work_digest
from safepark.loop.supervise import (
    TOLD_TO_STOP,
    exit_status,
    is_taken,
    open_run,
    placement_of,
    stop_orphans,
    wind_up,
)
from safepark.operations.endings import save_work
from safepark.operations.park import complete_park
from safepark.operations.resume import resume_run
from safepark.records.words import status_line
from safepark.text import counted, name_some, printable

_MOST_IDLE_ROUNDS = 3


async def run_until_done(
    engine: Engine,
    run_id: str,
    launch: Launch,
    terms: LoopTerms,
    objective: str | None = None,
    persons_terms: PersonsTerms | None = None,
) -> tuple[Run, int]:
    """Returns the run as it was left, and the status to exit with."""
    placement = await placement_of(engine, run_id, launch, persons_terms)
    _check_terms(engine, launch, terms, placement.project)
    await stop_orphans(engine, run_id)
    me, workspace = supervisor_of(run_id, identify(os.getpid())), usable_workspace(launch.folder)
    if workspace:
        terms.logs = own_output_in(process_table(engine.settings), workspace)
    async with engine.change(run_id, SUPERVISOR) as draft:
        run = open_run(engine, draft, launch, objective, placement)
        if run.state == "finished" or is_taken(engine, run) or not (run.running_loop or run.state == "active"):
            return run, exit_status(run)
        launch.save(engine, run_id)
        launch.origin.save(engine.home, run_id)
        draft.emit(events.LoopStarted(terms=terms, owner=me))
    return await Night(engine, run, launch).see_through()


def _check_terms(engine: Engine, launch: Launch, terms: LoopTerms, project: str | None) -> None:
    """Now, while the person is still there."""
    settings = engine.settings.for_folders(usable_workspace(launch.folder), project)
    gates = [name for name, gate in settings.gates.items() if gate.command]
    if terms.gate and terms.gate not in gates:
        raise invalid(
            "--gate",
            f"the settings have no gate {terms.gate!r} with a command (they have: {name_some(gates) or 'none'})",
        )
    if terms.gate and usable_workspace(launch.folder) is None:
        raise invalid("--gate", f"{launch.folder} is no project folder, so there is nothing to seal")
    if terms.gate:
        engine.keys.require_private()
    if terms.deadline and terms.deadline <= engine.clock.now():
        raise invalid("--deadline", "it has already passed")
    if launch.client and sys.stdin and sys.stdin.isatty() and not launch.client.is_headless(launch.argv):
        raise invalid("CMD", f"{launch.client.program} would stay open after its turn; give its headless form")


class Night:
    def __init__(self, engine: Engine, run: Run, launch: Launch) -> None:
        self._engine = engine
        self._run = run
        self._launch = launch
        self._stop_signal: int | None = None
        self._told_to_stop = asyncio.Event()
        self._last_line = ""

    async def see_through(self) -> tuple[Run, int]:
        with hearing_signals(self._hear):
            while await self._goes_on():
                pass
            run = self._run
            if run.state == "finished" and is_mine(run):
                await stop_processes_of(self._engine, run)
            if run.state == "finished" or not run.running_loop:  # otherwise the watcher goes on with it
                run = await wind_up(self._engine, await self._engine.log.load(run.id))
        return run, exit_status(run)

    async def _goes_on(self) -> bool:
        try:
            return await self._step()
        except Refusal as refusal:
            if refusal.code not in ("store_unavailable", "bad_settings") or self._told_to_stop.is_set():
                raise
            self._say(f"{self._run.id} cannot go on for now: {refusal.message}")
            await self._unless_stopped(asyncio.sleep(5))
            return True

    async def _step(self) -> bool:
        run = self._run = await self._engine.log.load(self._run.id)
        loop = run.running_loop
        if run.state == "finished" or loop is None or not is_mine(run):
            return False
        if await self._is_left_to_watcher():
            return False
        why = self._reason_to_end(run, loop)
        if why:
            await end_loop(self._engine, run.id, why)
        elif run.state == "active" and not await self._is_waiting(run, loop):
            await self._round(run, loop)
        elif not await self._resume(run):
            self._tell(run)
            await self._unless_stopped(self._await_change(run))
        return True

    async def _is_left_to_watcher(self) -> bool:
        """Neither a terminal that hangs up nor a machine that goes down is a person's wish to stop."""
        if self._stop_signal == getattr(signal, "SIGHUP", 0):
            return True
        return self._stop_signal == signal.SIGTERM and await is_shutting_down()

    def _reason_to_end(self, run: Run, loop: Loop) -> str | None:
        park = run.live_park
        if park and not park.contract.when and not run.ready:
            return park.recovery.blocker.summary
        if self._told_to_stop.is_set():
            return TOLD_TO_STOP
        if loop.deadline and self._engine.clock.now() >= loop.deadline:
            return "Its deadline has passed."
        if loop.idle_rounds >= _MOST_IDLE_ROUNDS:
            return f"{loop.idle_rounds} rounds in a row changed nothing. {loop.shortfall}"
        if loop.rounds >= loop.max_attempts:
            return f"It has had its {counted(loop.max_attempts, 'attempt')}. {loop.shortfall or ''}".strip()
        return None

    async def _is_waiting(self, run: Run, loop: Loop) -> bool:
        """Whether the agent has ended its round to wait, on waiters that an earlier resume left pending."""
        if loop.launch_due or not run.waiters:
            return False
        turns = [events.Launched.type, events.RoundEnded.type, events.Crashed.type]
        return await self._engine.log.latest_of(run.id, turns) == events.RoundEnded.type

    async def _round(self, run: Run, loop: Loop) -> None:
        engine, me = self._engine, identify(os.getpid())
        if not loop.launch_due:
            await stop_processes_of(engine, run)
            same = continues_conversation(engine, run, self._launch)
            async with engine.change(run.id, SUPERVISOR) as draft:
                if draft.run.state != "active" or not is_mine(draft.run):
                    return
                next_attempt(draft, "next_round" if loop.shortfall else "relaunch", me, same)
            run = draft.run
        launch, variables = await plan_round(engine, run, self._launch)
        digest = await work_digest(engine, run, loop)
        async with engine.change(run.id, SUPERVISOR) as draft:
            if draft.run.state != "active" or not is_mine(draft.run) or self._told_to_stop.is_set():
                return
            self._launch.record(draft, me)
        self._tell(draft.run)
        watching = Watching(variables, ["parked", "finished"], loop.deadline, self._tell)
        ended = await launch_once(engine, run.id, launch, watching)
        left = None
        if loop.deadline:
            left = (loop.deadline - engine.clock.now()).total_seconds()
        if not self._told_to_stop.is_set() and (left is None or left > 0):
            await self._unless_stopped(judge_round(engine, self._launch, ended, loop, digest), left)
        await self._after_round()

    async def _after_round(self) -> None:
        run = await self._engine.log.load(self._run.id)
        if run.state == "stopping":
            await complete_park(self._engine, run.id)
        elif run.state != "finished" and not self._told_to_stop.is_set():
            await save_work(self._engine, run)

    async def _resume(self, run: Run) -> bool:
        """On the agent's behalf, so that no model is asked unless the news still holds."""
        outage = run.standing_outage
        is_held_back = outage and outage.retry_at and outage.retry_at > self._engine.clock.now()
        if not run.ready or (is_held_back and not (run.live_park and run.live_park.released_by)):
            return False
        caller = as_supervisor(run)
        if run.conversation and continues_conversation(self._engine, run, self._launch):
            caller.conversation = run.conversation.model_copy(update={"process": None})
        try:
            await resume_run(self._engine, caller, lambda found: {"attempt": found.run.attempt, **found.news()}, run.id)
        except Refusal as refusal:
            if refusal.code in ("store_unavailable", "bad_settings"):
                raise
            return False
        return True

    async def _await_change(self, run: Run) -> None:
        await self._engine.revive_watcher()
        with self._engine.log.feed.listen(run.id, poll_seconds=0.25) as listener:
            await listener.changes(1)

    async def _unless_stopped(self, work: Awaitable[None], seconds: float | None = None) -> None:
        task, told = asyncio.ensure_future(work), asyncio.ensure_future(self._told_to_stop.wait())
        await asyncio.wait([task, told], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        task.cancel()
        told.cancel()
        with suppress(asyncio.CancelledError):
            await task

    def _hear(self, number: int) -> None:
        if is_stop(number):
            self._stop_signal = number
            self._told_to_stop.set()

    def _tell(self, run: Run) -> None:
        self._say(status_line(run))

    def _say(self, line: str) -> None:
        if line != self._last_line:
            self._last_line = line
            with suppress(OSError):  # its terminal may have gone
                print(
                    f"safepark: {self._engine.clock.now().astimezone():%H:%M:%S} {printable(line)}",
                    file=sys.stderr,
                    flush=True,
                )


async def end_loop(engine: Engine, run_id: str, why: str) -> None:
    """From here on, only a person starts the agent."""
    async with engine.change(run_id, SUPERVISOR) as draft:
        if draft.run.running_loop and draft.run.state != "finished":
            if draft.run.state in WORKING:
                stop_without_recovery(draft, why)
            draft.emit(events.LoopEnded(why=why))
