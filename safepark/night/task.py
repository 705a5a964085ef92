"""A task has the same loop as any run, with three differences.

Its limits are its night's. It gives its turn up whenever it would wait. And its work is proven on the tip of the
night's branch, where it then lands.
"""

import asyncio
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol

from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.effects.night import night_of, task_of
from safepark.core.model.loop import Away, Loop
from safepark.core.model.night import ListedTask, Night
from safepark.core.model.run import SUPERVISOR, Run
from safepark.core.model.spending import Spent
from safepark.core.rules.next_step import Exit, GateOutcome, Policy
from safepark.core.rules.night import (
    has_ended_its_turn,
    is_due_for_proof,
    open_questions,
    park_for_an_answer,
    unless_it_asks,
)
from safepark.core.rules.rounds import A_NOTE, UNCOUNTED, Ending, free_agents, reason_to_end
from safepark.core.rules.verdict import Finish
from safepark.engine import Engine
from safepark.entry.checkpoints import why_not_saved
from safepark.entry.stopping import stop_processes_of
from safepark.loop.display import Display
from safepark.loop.handover import is_mine, this_process
from safepark.loop.patience import Patience
from safepark.loop.supervisor import Supervisor
from safepark.night.work import TaskWork
from safepark.proof.bind import binding_of
from safepark.text import as_a_sentence, name_some


class ItsNight(Protocol):
    """This is what a task asks of the night's supervisor, whose process it runs in."""

    run: Run
    work: TaskWork
    patience: Patience
    landing: asyncio.Lock  # No other task lands while one holds this.

    @property
    def spent(self) -> Spent: ...
    def reason_to_stop(self, may_lack_prices: bool = False) -> Ending | None: ...
    def halt(self, ending: Ending) -> None: ...
    def hear_of(self, task: Run, doing: str | None) -> None: ...
    def say(self, line: str) -> None: ...
    async def note_away(self, away: Away) -> None: ...
    async def is_branch_free(self) -> bool: ...
    async def close(self, task: Run) -> None: ...


class _Report(Display):
    """The agent's output goes only to its log, since several may be at work."""

    def __init__(self, engine: Engine, night: ItsNight, run_id: str) -> None:
        super().__init__(engine, False, ExitStack())
        self._night, self._run_id = night, run_id

    @property
    def shows_the_output(self) -> bool:
        return True

    def follow(self, log: Path) -> None:
        pass

    def show(self, run: Run, doing: str | None = None) -> None:
        self._night.hear_of(run, doing)

    def say(self, line: str) -> None:
        self._night.say(f"{self._run_id}: {line}")


class TaskSupervisor(Supervisor):
    def __init__(self, engine: Engine, run: Run, command: AgentCommand, policy: Policy, night: ItsNight) -> None:
        super().__init__(engine, run, command, policy, _Report(engine, night, run.id))
        self._night, self._work, self._patience = night, night.work, night.patience
        self._landing, self._is_landing = AsyncExitStack(), False
        self._commit: str | None = None
        self._began = engine.clock.now()

    @property
    def _list(self) -> Night:
        return night_of(self._night.run)

    @cached_property
    def _listed(self) -> ListedTask:
        return self._work.as_written(self._list).task(task_of(self._run).number)

    # Its night's limits

    def _reason_to_end(self, run: Run, loop: Loop) -> Ending | None:
        uncapped = loop.model_copy(update={"max_cost": None, "max_tokens": None, "uncounted": False})
        own, outage = reason_to_end(run, uncapped, self._engine.clock.now(), False), run.standing_outage
        if own and outage and outage.kind != "at_once" and outage.retry_at is None:
            return own._replace(left_to="night")  # Any other task would meet the same.
        return own or (self._limit_reached(run) if run.state == "active" or run.ready else None)

    def _limit_reached(self, run: Run, may_lack_prices: bool = False) -> Ending | None:
        self._night.hear_of(run, None)
        ending = self._night.reason_to_stop(may_lack_prices)
        return ending and ending._replace(left_to="night")

    def _seconds_left(self) -> float | None:
        """Work that a person accepts after the deadline is still proven."""
        deadline = self._night.run.loop.deadline if self._night.run.loop else None
        if deadline is None or deadline <= self._began:
            return None
        return max(0, (deadline - self._engine.clock.now()).total_seconds())

    def _spent(self, run: Run) -> Spent:
        return self._night.spent

    @property
    def _has_an_agent(self) -> bool:
        assert self._night.run.loop is not None
        return bool(free_agents(self._night.run.loop, self._engine.clock.now()))

    async def _is_waiting(self, run: Run, loop: Loop) -> bool:
        return not self._has_an_agent or await super()._is_waiting(run, loop)

    def _may_resume(self, run: Run) -> bool:
        return self._has_an_agent and super()._may_resume(run)

    async def _wait(self, run: Run) -> bool:
        return False

    async def _take_recovery(self) -> None:
        """An agent that another task has found to be limited is not tried again."""
        assert self._night.run.loop is not None and self._run.loop is not None
        if news := [each for each in self._night.run.loop.away if each not in self._run.loop.away]:
            async with self._engine.change(self._run.id) as draft:
                for away in news if draft.run.state != "finished" else ():
                    draft.observe(events.AgentAway(away=away))
            self._run = draft.run
        await super()._take_recovery()

    def _tell(self, run: Run) -> None:
        self._display.show(run)

    # Before a launch

    async def _launch_when_due(self) -> bool:
        run = await self._load()
        if self._exit is None and is_due_for_proof(run) and is_mine(run) and not await self._repair(run):
            self._exit = Exit(this_process(), 0, last_words=run.last_words)
            return True
        return await super()._launch_when_due()

    async def _repair(self, run: Run) -> Ending | None:
        """Its worktree may have been cleared, or left half moved."""
        is_whole = self._work.folders.is_whole(task_of(run).number) and not task_of(run).set_aside
        return None if is_whole else await self._rebase(run)

    async def _catch_up(self, run: Run) -> Ending | None:
        if ending := await self._repair(run) or await super()._catch_up(await self._load()):
            return ending
        run = self._run
        # An agent that only waits has jobs there, which must not have the files changed under them.
        is_back = run.live_park or (run.loop and run.loop.launch_due and not (run.resume and run.resume.how == "wait"))
        if not is_back or run.waiters or not self._work.is_behind(run, self._list):
            return None
        with suppress(OSError):  # The rebase then says what is wrong.
            if (await self._work.changed(run)).obstacle:  # Its agent may undo that first.
                return None
        return await self._rebase(run)

    async def _rebase(self, run: Run) -> Ending | None:
        await stop_processes_of(self._engine, run)
        try:
            self._run = await self._work.rebase(run, self._list)
        except OSError as error:
            return Ending(f"Its work cannot be put on top of {self._list.branch}: {why_not_saved(error)}.")
        return None

    # After a launch

    async def _follow_exit(self) -> None:
        assert self._exit is not None
        if has_ended_its_turn(await self._load(), self._exit) and open_questions(self._run):
            async with self._engine.change(self._run.id, SUPERVISOR) as draft:
                park_for_an_answer(draft)
        has_parked = (await self._load()).state in ("waiting", "stopping", "parked")
        await super()._follow_exit()
        run, exit = await self._load(), self._exit
        if task_of(run).commit:
            await self._night.close(run)
        elif self._is_landing or exit.gate:
            await asyncio.to_thread(self._work.set_boxes, run, self._listed, False)
        await self._landing.aclose()
        self._is_landing, self._commit = False, None
        for away in run.loop.away if run.loop and exit.failure else ():
            await self._night.note_away(away)
        if exit.spent_unseen(has_parked):
            self._night.halt(Ending(UNCOUNTED))

    async def _prove(self, run: Run, exit: Exit) -> Exit:
        """Others may land while its gate runs. It is then proven once more, and this time they wait."""
        try:
            exit = await self._prove_on_the_tip(run, exit)
            if _has_passed(exit) and not self._is_landing:
                await self._landing.enter_async_context(self._night.landing)
                self._is_landing = True
            if _has_passed(exit) and not await self._night.is_branch_free():
                return exit._replace(gate=None, was_cut_off=True)
            if _has_passed(exit) and self._work.is_behind(self._run, self._list):
                exit = await self._prove_on_the_tip(await self._load(), exit)
            if _has_passed(exit) and exit.gate:
                self._commit = await self._work.commit(await self._load(), self._listed, list(exit.gate.seals))
        except OSError as error:
            return exit._replace(gate=GateOutcome("fault", f"Its work cannot be committed: {why_not_saved(error)}."))
        return exit

    async def _prove_on_the_tip(self, run: Run, exit: Exit) -> Exit:
        work = self._work
        if work.is_behind(run, self._list):
            if ending := await self._rebase(run):
                return exit._replace(gate=GateOutcome("fault", ending.why))
            run = self._run
            if not task_of(run).awaits_proof:
                problem = f"Its work conflicts with what has landed meanwhile: {name_some(task_of(run).conflicts)}."
                return exit._replace(gate=GateOutcome("failed", problem), changed=True, state=None)
        if marked := await asyncio.to_thread(work.has_conflicts, run):
            return exit._replace(
                gate=GateOutcome("failed", f"These still have the marks of a conflict: {name_some(marked)}.")
            )
        await asyncio.to_thread(work.set_boxes, run, self._listed, False)
        changed = await work.changed(run)
        if changed.obstacle:
            return exit._replace(gate=GateOutcome("fault", as_a_sentence(changed.obstacle), way_on=A_NOTE))
        await asyncio.to_thread(work.folders.restore_settings, task_of(run).number, await work.loan())
        # The tick is proven with the rest, and is no work by itself.
        await asyncio.to_thread(work.set_boxes, run, self._listed, bool(changed.paths))
        exit = await super()._prove(run, exit)
        return unless_it_asks(await self._load(), exit)

    def _record_finish(self, draft: Draft, finish: Finish) -> None:
        finish.record(draft)
        if self._commit and draft.run.verdict != "not_proven":
            draft.observe(events.WorkLanded(commit=self._commit))
            for seal_id in finish.seals:
                draft.observe(binding_of(self._engine, draft.run.seals[seal_id], self._commit))

    async def _wind_up(self) -> Run:
        await self._landing.aclose()
        run = await super()._wind_up()
        if run.state in ("stopping", "parked") and not run.workspace_problem:
            with suppress(OSError):  # Its checkpoint has the work all the same.
                await self._work.keep(run, self._listed)
        return run


def _has_passed(exit: Exit) -> bool:
    return exit.gate is not None and exit.gate.kind == "passed"
