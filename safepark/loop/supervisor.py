"""The supervisor launches an agent, asks `after_exit` what follows, and carries that out.

It is the one loop behind `safepark run`, `safepark run --until-done` and a wake, which differ only in their policy.
What a loop needs to go on is in the log, so another supervisor can take its place at any moment.
A night's task has a subclass of it.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from safepark.checks.caller import Caller
from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.loop import Loop
from safepark.core.model.run import SUPERVISOR, SUPERVISORS_CLAIM, Run
from safepark.core.model.scene import Drift
from safepark.core.model.spending import Spent
from safepark.core.rules.messages import deliver
from safepark.core.rules.next_step import (
    Exit,
    GateOutcome,
    Policy,
    Step,
    after_exit,
    cannot_go_on,
    record_step,
)
from safepark.core.rules.rounds import (
    Ending,
    end_loop,
    held_back_until,
    overspent,
    reason_to_end,
    recovery_before_a_launch,
)
from safepark.core.rules.verdict import Finish
from safepark.engine import Engine
from safepark.entry.checkpoints import catch_up, save_work
from safepark.entry.stopping import is_being_woken, stop_processes_of
from safepark.errors import Refusal, as_refusal
from safepark.host.processes.identity import ticks_now
from safepark.host.processes.job import hearing_signals, shell_status
from safepark.host.snapshots.compare import is_work
from safepark.loop.awake import Awake
from safepark.loop.display import Display
from safepark.loop.handover import is_mine, is_my_wake, next_attempt, record_launch, this_process
from safepark.loop.launch import Launcher
from safepark.loop.next_command import Commands
from safepark.loop.patience import PASSING, Patience
from safepark.operations.finish import interrupt, prepare_finish, seal_with_its_gates
from safepark.operations.park import complete_park
from safepark.operations.resume import resume_run
from safepark.records.words import recovery_in_words
from safepark.text import as_a_sentence, printable

STOPPED_FOR_NOW = 75  # This is EX_TEMPFAIL: the run is parked or waiting, or another agent has it.
_NOTES = re.compile(
    r"(?i)\.log$|(?:^|[/._-])(?:notes?|logs?|worklog|progress|attempts?|journal|scratch(?:pad)?|status|todo|plan|tried)"
    r"(?:[_-][\w-]*)?(?:\.(?:md|txt|jsonl))?$"
)
_Result = TypeVar("_Result")


def exit_status(run: Run, code: int | None = None) -> int:
    """A run that its command's exit has failed passes that `code` on."""
    if run.state != "finished":
        return STOPPED_FOR_NOW
    if run.night and run.outcome == "succeeded":
        return 0 if run.night.landed == run.night.tasks else STOPPED_FOR_NOW
    if run.outcome == "succeeded":
        return int(bool(run.loop and run.loop.gate) and run.verdict == "not_proven")
    return shell_status(code) if run.outcome == "failed" and code else 1


class Supervisor:
    """Whoever starts one has recorded it as the run's owner, or as the bearer of its wake."""

    def __init__(
        self, engine: Engine, run: Run, command: AgentCommand, policy: Policy, display: Display | None = None
    ) -> None:
        self._engine, self._run, self._policy = engine, run, policy
        self._commands, self._closing = Commands(engine, command, policy), ExitStack()
        self._display = display or Display(engine, policy.stays, self._closing)
        self._awake = Awake(self._display.say, self._closing)
        self._launcher = Launcher(engine, policy, self._display, self._tell, self._limit_reached)
        self._exit: Exit | None = None  # Of its latest launch.
        self._step = Step("leave")  # What has followed from that.
        self._at_launch = run
        self._drift: Drift | None = None  # This has changed since its agent stopped.
        self._has_caught_up = False
        self._patience = Patience()

    async def see_through(self) -> tuple[Run, int]:
        """Return the run as it was left, and the status to exit with."""
        with self._closing, hearing_signals(self._patience.hear):
            while await self._patiently(self._launch_when_due):
                await self._patiently(self._follow_exit)
            run = await self._wind_up()
        return run, exit_status(run, self._exit.code if self._exit and not self._policy.stays else None)

    async def _load(self) -> Run:
        self._run = await self._engine.log.load(self._run.id)
        return self._run

    # Before a launch

    async def _launch_when_due(self) -> bool:
        """Return once a launch has ended, or with False once none will be due any more."""
        while await self._await_turn():
            if await self._launch():
                return True
        return False

    async def _await_turn(self) -> bool:
        """Say whether the agent is to be launched. A loop waits here until it is."""
        run = await self._load()
        if not self._policy.stays:
            if self._exit:
                return self._step.action == "relaunch" and run.state == "active" and is_mine(run)
            return self._policy.is_woken or (run.state in WORKING and is_mine(run))  # A retried wait is still one.
        while run.state != "finished" and run.running_loop and is_mine(run):
            if await self._patience.is_left_to_watcher():
                break
            ending = self._reason_to_end(run, run.running_loop)
            is_due = run.state == "active" and not await self._is_waiting(run, run.running_loop)
            if ending is None and (is_due or self._may_resume(run)) and not self._has_caught_up:
                ending = await self._catch_up(run)
            if ending:
                async with self._engine.change(run.id, SUPERVISOR) as draft:
                    end_loop(draft, ending)
            elif is_due:
                return True
            elif not (self._may_resume(run) and await self._resume(run)):
                self._has_caught_up = False
                self._tell(run)
                if not await self._wait(run):
                    break
            run = await self._load()
        return False

    def _reason_to_end(self, run: Run, loop: Loop) -> Ending | None:
        return reason_to_end(run, loop, self._engine.clock.now(), self._patience.was_told_to_stop)

    def _limit_reached(self, run: Run, may_lack_prices: bool = False) -> Ending | None:
        """This is also asked each second of a launch, with what the run has spent by then."""
        return overspent(run.loop, run.spent, may_lack_prices) if run.loop else None

    def _spent(self, run: Run) -> Spent:
        """Return what counts against its cap."""
        return run.spent

    async def _is_waiting(self, run: Run, loop: Loop) -> bool:
        """Say whether the agent has ended its round to wait, on waiters that an earlier resume left pending."""
        if loop.launch_due or not run.waiters:
            return False
        turns = [events.Launched.type, events.RoundEnded.type, events.Crashed.type]
        return await self._engine.log.latest_of(run.id, turns) == events.RoundEnded.type

    async def _catch_up(self, run: Run) -> Ending | None:
        """Say why the agent cannot go on in its workspace, or has spent all while it had no supervisor."""
        run = await self._launcher.meter.record(run)
        self._run, self._drift, obstacle = await catch_up(self._engine, run)
        self._has_caught_up = True
        if why := as_a_sentence(obstacle) if obstacle else cannot_go_on(self._run):
            return Ending(why)
        return self._limit_reached(run)

    def _may_resume(self, run: Run) -> bool:
        return run.ready and not held_back_until(run, self._engine.clock.now())

    async def _resume(self, run: Run) -> bool:
        """Do it on the agent's behalf, so that no model is asked unless the news still holds."""
        caller = _as_supervisor(run)
        if run.conversation and self._commands.continued(run):
            caller.conversation = run.conversation.model_copy(update={"process": None})
        try:
            await resume_run(self._engine, caller, lambda found: {"attempt": found.run.attempt, **found.news()}, run.id)
        except Refusal as refusal:
            if refusal.code in PASSING:
                raise
            return False
        return True

    async def _wait(self, run: Run) -> bool:
        """Say whether to look at the run again."""
        await self._patience.unless_stopped(self._await_change(run))
        return True

    async def _await_change(self, run: Run) -> None:
        await self._engine.revive_watcher()
        if run.loop and run.loop.has_a_cap and run.state != "parked":  # Its jobs go on, and one may be a client.
            await self._launcher.meter.record(run)
        with self._engine.log.feed.listen(run.id, poll_seconds=0.25) as listener:
            await listener.changes(1)

    # The launch

    async def _launch(self) -> bool:
        """Say whether it has come to one. The run may have been taken over meanwhile."""
        run, policy, earlier = self._run, self._policy, self._exit
        loop = run.running_loop if policy.stays else None
        needs_attempt = not loop.launch_due if loop else earlier is not None
        if needs_attempt and not await self._open_attempt(run, loop):
            return False
        await self._take_recovery()
        next = await self._commands.next(self._run, self._drift, self._spent(self._run), is_first=earlier is None)
        heard = self._run.unheard if next.has_messages else []
        if loop or heard:
            async with self._engine.change(run.id, SUPERVISOR) as draft:
                if loop and (draft.run.state != "active" or not is_mine(draft.run) or self._patience.was_told_to_stop):
                    return False
                if loop:
                    record_launch(draft, self._commands.of_its_agent(draft.run), policy, this_process())
                deliver(draft, heard)
            self._run = draft.run
        self._tell(self._run)
        before, exit = self._run, Exit(this_process(), None)
        self._at_launch, self._has_caught_up = before, False
        if not self._patience.was_told_to_stop:
            self._run, exit = await self._launcher.launch(before, next.command, next.variables)
        moved_earlier = earlier is not None and not earlier.crash and (earlier.has_progressed or bool(earlier.changed))
        self._exit = exit._replace(
            has_progressed=moved_earlier or _steps_of(self._run) != _steps_of(before),
            launches=earlier.launches + 1 if earlier else 1,
        )
        return True

    async def _open_attempt(self, run: Run, loop: Loop | None) -> bool:
        await stop_processes_of(self._engine, run)
        is_same = self._commands.continued(run) is not None if loop else self._policy.duty == "conversation"
        async with self._engine.change(run.id, SUPERVISOR) as draft:
            if draft.run.state != "active" or not is_mine(draft.run):
                return False
            next_attempt(draft, "next_round" if loop and loop.shortfall else "relaunch", this_process(), is_same)
            if self._policy.duty == "command":
                record_launch(draft, self._commands.of_its_agent(run), self._policy, this_process())
        self._run = draft.run
        return True

    async def _take_recovery(self) -> None:
        """Leave the conversation for a new one, or for another agent, where that is due."""
        loop = self._run.running_loop if self._policy.stays else None
        recovery = loop and recovery_before_a_launch(loop, self._engine.clock.now())
        if recovery:
            async with self._engine.change(self._run.id, SUPERVISOR) as draft:
                if draft.run.state == "active" and is_mine(draft.run):
                    draft.emit(recovery.model_copy(update={"ticks": ticks_now()}))
            self._run = draft.run
            self._display.say(recovery_in_words(recovery, self._commands.of_its_agent(self._run).argv[0]))

    # After a launch

    async def _follow_exit(self) -> None:
        """Take one step after another, until the exit has been dealt with."""
        engine, policy = self._engine, self._policy
        while True:
            assert self._exit is not None
            run, seconds_left = await self._load(), self._seconds_left()
            self._exit = exit = self._exit._replace(
                was_told_to_stop=self._patience.was_told_to_stop, is_past_deadline=seconds_left == 0
            )
            self._step = step = after_exit(run, exit, policy)
            if step.stops_jobs and (is_my_wake(run) or not is_being_woken(run)):
                await stop_processes_of(engine, run)
            if step.action == "compare_work":
                self._exit = await self._save_round(run, exit)
            elif step.action == "run_gate":
                self._exit = await self._prove(run, exit)
            elif await self._conclude(run, step, exit):
                break
        if (policy.stays or step.action == "relaunch") and not self._patience.was_told_to_stop:
            await self._put_work_away(self._run)

    async def _conclude(self, run: Run, step: Step, exit: Exit) -> bool:
        """Record the last step. Returns False if the run has moved meanwhile, so that another step follows."""
        engine, finish = self._engine, None
        if step.action == "interrupt":
            self._run = await interrupt(engine, run, step.why)
        if step.action in ("leave", "interrupt"):
            return True
        if step.action == "finish":
            cited = [run.seals[each] for each in exit.gate.seals] if exit.gate else run.latest_seals()
            finish = await prepare_finish(engine, run, "succeeded" if exit.code == 0 else "failed", step.why, cited)
        reproduction = None if self._policy.is_woken else self._commands.of_its_agent(run).reproduction
        async with engine.change(run.id, SUPERVISOR) as draft:
            if after_exit(draft.run, exit, self._policy) != step:
                return False
            if finish:
                self._record_finish(draft, finish)
            else:
                record_step(draft, step, exit, self._policy, engine.settings, reproduction)
        self._run = draft.run
        return True

    def _record_finish(self, draft: Draft, finish: Finish) -> None:
        finish.record(draft)

    async def _save_round(self, run: Run, exit: Exit) -> Exit:
        """Add whether the work has changed in it. With no workspace, the agent's reports are all there is."""
        self._tell(run)
        if self._engine.workspace_of(run).folder is None:
            return exit._replace(changed=run.progress.call != self._at_launch.progress.call)
        saved = await save_work(self._engine, run, "round")
        is_same = saved.work is not None and saved.work.differs == 0 and saved.seq != run.seq
        state = await self._engine.checkpoints_of(saved).if_kept(saved.checkpoint)
        return exit._replace(
            changed=not is_same or run.checkpoint != self._at_launch.checkpoint,
            state=(await asyncio.to_thread(state.identity, _is_no_note))[:16] if state else None,
        )

    async def _prove(self, run: Run, exit: Exit) -> Exit:
        self._display.show(run, "its gate runs")
        return exit._replace(gate=await self._patience.unless_stopped(self._run_gate(run), self._seconds_left()))

    async def _run_gate(self, run: Run) -> GateOutcome:
        try:
            while True:  # Each call waits a while for the one execution.
                _, outcome = await seal_with_its_gates(self._engine, _as_supervisor(run), run.id)
                if outcome:
                    return outcome
        except (Refusal, OSError) as error:
            refusal = as_refusal(error)
            if refusal.code in PASSING:
                raise
            is_the_agents = refusal.code in ("gate_failed", "artifact_changed") or "reason" in refusal.details
            return GateOutcome(
                "failed" if is_the_agents else "fault", printable(refusal.message), refusal.details.get("output")
            )

    async def _put_work_away(self, run: Run) -> Run:
        if run.state == "stopping":
            with suppress(OSError):  # That is on record, and the watcher tries again.
                return await complete_park(self._engine, run.id)
            return await self._load()
        if is_mine(run) and run.state != "finished" and not (self._exit and self._exit.changed is not None):
            return await save_work(self._engine, run, "wait" if run.waiters else "round")
        return run

    async def _wind_up(self) -> Run:
        run = await self._load()
        if run.state == "finished" and is_mine(run):
            if self._policy.stays:
                await stop_processes_of(self._engine, run)
            if self._step.action == "finish":
                return run
            return await save_work(self._engine, await self._load(), "end")  # Its agent may have gone on after that.
        if self._policy.stays and run.running_loop:  # The watcher goes on with it.
            return run
        return run if self._step.action == "interrupt" else await self._put_work_away(run)

    # Waiting, signals and the terminal

    async def _patiently(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        return await (self._patience.until_it_works(work, self._display.say) if self._policy.stays else work())

    def _seconds_left(self) -> float | None:
        loop = self._run.loop if self._policy.stays else None
        if loop is None or loop.deadline is None:
            return None
        return max(0, (loop.deadline - self._engine.clock.now()).total_seconds())

    def _tell(self, run: Run) -> None:
        self._display.show(run)
        if self._policy.stays:
            self._awake.follow(run)


def _is_no_note(path: str) -> bool:
    return is_work(path) and not _NOTES.search(path)


def _as_supervisor(run: Run) -> Caller:
    return Caller(SUPERVISOR, run.owner, run_id=run.id, claim=SUPERVISORS_CLAIM)


def _steps_of(run: Run) -> object:
    """An agent that reports the same thing in each attempt has made no progress."""
    return run.progress.done, run.progress.started, run.progress.note
