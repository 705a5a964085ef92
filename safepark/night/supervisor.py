"""A night's supervisor gives its tasks their turns, holds its limits, and moves its branch.

Each task's supervisor runs in this process. All that they need is in the log, so each look at the night begins there,
and another process can take this one's place at any moment.
"""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import replace

from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.effects.night import night_of, task_of
from safepark.core.log.states import LIVE
from safepark.core.model.loop import Away, Loop
from safepark.core.model.night import Landing, ListedTask, Night
from safepark.core.model.run import SUPERVISOR, Run
from safepark.core.model.spending import Bill, Spent, total_of
from safepark.core.rules import night as rules
from safepark.core.rules.next_step import Policy
from safepark.core.rules.rounds import TOLD_TO_STOP, Ending, end_loop, free_agents, held_back_until, started_again
from safepark.core.rules.terms import terms_in
from safepark.engine import Engine
from safepark.entry.checkpoints import why_not_saved
from safepark.entry.spending import Meter
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal
from safepark.home.commands import launch_file
from safepark.home.locks import locked
from safepark.host.processes.job import hearing_signals
from safepark.loop.awake import Awake
from safepark.loop.display import Display
from safepark.loop.handover import is_mine, supervisor_of, this_process
from safepark.loop.patience import PASSING, Patience
from safepark.loop.tasks import hold_task, launch_of
from safepark.night.task import TaskSupervisor
from safepark.night.work import TaskWork
from safepark.operations.park import complete_park
from safepark.records.words import night_status, status_line
from safepark.text import clip, counted, name_some, within

_LOOK_SECONDS = 1
_RECORD_SECONDS = 30


class NightSupervisor:
    """Whoever starts one has recorded it as the night's owner."""

    def __init__(self, engine: Engine, run: Run) -> None:
        self._engine, self.run, self._closing = engine, run, ExitStack()
        self.work, self.patience, self.landing = TaskWork(engine, night_of(run)), Patience(), asyncio.Lock()
        self._display = Display(engine, True, self._closing)
        self._awake = Awake(self.say, self._closing)
        self._turns: dict[str, asyncio.Task[tuple[Run, int]]] = {}
        self._bills = {run_id: bill.spent for run_id, bill in run.bills.items()}
        self._at_work: dict[str, tuple[Run, str | None]] = {}
        self._lines: dict[str, str] = {}
        self._halted: Ending | None = None
        self._held: Ending | None = None
        self._recorded_at = engine.clock.now()

    @property
    def _night(self) -> Night:
        return night_of(self.run)

    @property
    def _loop(self) -> Loop:
        assert self.run.loop is not None
        return self.run.loop

    async def see_through(self) -> Run:
        with self._closing, hearing_signals(self.patience.hear):
            async with locked(self._engine.home, f"night-{self._night.name}"):
                await self.patience.until_it_works(self._clear_what_was_left, self.say)
                while await self.patience.until_it_works(self._look, self.say):
                    if self._turns:
                        await asyncio.wait(
                            self._turns.values(), timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                        )
                    else:
                        await self._engine.revive_watcher()
                        await self.patience.unless_stopped(asyncio.sleep(_LOOK_SECONDS))
        return self.run

    async def tidy(self) -> None:
        """This is for a night that was aborted. It waits for any supervisor to leave."""
        async with locked(self._engine.home, f"night-{self._night.name}"):
            await self._clear_what_was_left()
            await self._look()

    async def _clear_what_was_left(self) -> None:
        """A supervisor may have died between a landing and the clearing of that worktree and branch."""
        self.run = await self._engine.log.load(self.run.id)
        for listed in [each for each in self._night.landed if each.stage == "closed"]:
            task = await self._engine.log.load(listed.run_id)
            has_a_branch = await asyncio.to_thread(self.work.repository.tip_of, task_of(task).branch)
            if has_a_branch or (self.work.folders.root / str(listed.number)).exists():
                await self.work.clear(task, self.run)

    # One look at the night

    async def _look(self) -> bool:
        """Say whether there is more to do."""
        await self._end_turns()
        self.run = await self._engine.log.load(self.run.id)
        live = await self._live_tasks()
        await self._record_spending(live)
        if self.run.state == "finished":
            if not self._turns:
                await asyncio.to_thread(self.work.folders.clear_the_rest)
            return bool(self._turns)
        if not is_mine(self.run) or await self.patience.is_left_to_watcher():
            return bool(self._turns)
        held = [each.loop for each in live if each.left_to == "night" and each.loop]
        self._held = Ending(held[0].ended or "", held[0].way_on) if held else None
        try:
            live = [await self._adopt(each) for each in live]
            await self._pass_messages_on(live)
            await self._give_turns(live)
        except (OSError, Refusal) as error:
            if isinstance(error, Refusal) and error.code in PASSING:
                raise
            why = why_not_saved(error) if isinstance(error, OSError) else error.message
            self.halt(Ending(f"A task cannot be started: {why.rstrip('.')}."))
        self._show()
        return bool(self._turns) or not await self._comes_to_rest(live)

    async def _end_turns(self) -> None:
        for run_id, turn in [each for each in self._turns.items() if each[1].done()]:
            del self._turns[run_id]
            task, _ = turn.result()
            self.hear_of(task, None)
            self._at_work.pop(run_id, None)
            if why := rules.why_it_stopped(task):
                await self._record(events.TaskStopped(number=task_of(task).number, cause=rules.cause_of(task, why)))
            if why and len(self._night.stopped) >= rules.IN_A_ROW:
                way_on = task.loop.way_on if task.loop else None
                self.halt(
                    Ending(f"{rules.IN_A_ROW} tasks in a row have stopped for one cause: {clip(why, 600)}", way_on)
                )

    async def _live_tasks(self) -> list[Run]:
        """Close those that have finished first, and take in those that a person has sent back."""
        log = self._engine.log
        live = {each.id: each for each in await log.runs(states=LIVE, parent=self.run.id) if each.task}
        for listed in self._night.tasks:
            if listed.stage == "open" and listed.run_id not in {*live, *self._turns}:
                await self.close(await log.load(listed.run_id))
        for task in live.values():
            listed = self._night.task(task_of(task).number)
            if listed.stage != "open" and listed.run_id not in self._turns:
                await self._record(events.TaskOpened(number=listed.number, run_id=task.id))
        return sorted(live.values(), key=lambda each: task_of(each).number)

    async def _record(self, event: events.Event) -> None:
        async with self._engine.change(self.run.id) as draft:
            draft.observe(event)
        self.run = draft.run

    async def _adopt(self, task: Run) -> Run:
        """One whose supervisor has died may still have an agent at work, which nobody counts."""
        if is_mine(task) or not task.running_loop:
            return task
        async with self._engine.change(task.id) as draft:
            if draft.run.running_loop and draft.run.state != "finished":
                draft.observe(events.SupervisorReplaced(owner=supervisor_of(task.id, this_process())))
        if draft.run.state == "active" and not draft.run.waiters:
            await stop_processes_of(self._engine, draft.run)
        task = await Meter(self._engine).record(draft.run)
        self._bills[task.id] = task.spent
        return task

    async def _pass_messages_on(self, live: list[Run]) -> None:
        """What a person tells the night is for each of its tasks, now and later."""
        if unheard := self.run.unheard:
            for task in live:
                async with self._engine.change(task.id) as draft:
                    self._pass_on(draft, since=unheard[0].seq)
            await self._record(events.MessagesDelivered(up_to=unheard[-1].seq))

    def _pass_on(self, task: Draft, since: int = 0) -> None:
        known = {(each.text, each.about) for each in task.run.unheard}
        for message in self.run.messages if task.run.state != "finished" else ():
            if message.seq >= since and (message.text, message.about) not in known:
                task.decide(events.MessageSent(text=message.text, about=message.about), message.by)

    # Turns

    async def _give_turns(self, live: list[Run]) -> None:
        now, jobs = self._engine.clock.now(), self._night.jobs
        may_launch = self.reason_to_stop(may_lack_prices=bool(self._turns)) is None and bool(
            free_agents(self._loop, now)
        )
        may_prove = self.run.state == "active" and not (self._halted or self.patience.was_told_to_stop)
        for task in live:
            is_its_latest = self._night.task(task_of(task).number).run_id == task.id
            if (
                is_its_latest
                and task.id not in self._turns
                and len(self._turns) < jobs
                and rules.wants_a_turn(task, now)
            ):
                needs_no_launch = (may_prove and rules.is_due_for_proof(task)) or (task.live_park and not task.ready)
                if may_launch or needs_no_launch:
                    await self._give_a_turn(task)
        # One that waits for the model API keeps its place, or the night would open task after task to no end.
        waiting = sum(
            each.id not in self._turns and bool(each.running_loop and held_back_until(each, now)) for each in live
        )
        queued = [each for each in self._night.tasks if each.stage == "queued"]
        for listed in queued[: max(0, jobs - len(self._turns) - waiting)] if may_launch else ():
            await self._give_a_turn(await self._open(listed))

    async def _open(self, listed: ListedTask) -> Run:
        engine = self._engine
        placement, task = await self.work.prepare(self._night, listed.number, self._text_of(listed.number))
        workspace = self.work.folders.workspace_of(listed.number)
        placement.parent, placement.ancestors = self.run.id, [self.run, *await engine.log.ancestors_of(self.run)]
        if self.run.project != placement.project:  # The night was started in a linked worktree.
            placement.came_from = self.run.project
        placement.terms = [terms_in(engine.settings.for_folders(workspace, placement.project, self.run.project))]
        async with engine.change(listed.run_id, SUPERVISOR) as draft:
            if draft.exists:
                raise OSError(f"there is another run {listed.run_id}")
            placement.open(draft, events.RunStarted(objective=listed.title, workspace=workspace, host=engine.host))
            draft.emit(events.TaskAssigned(task=task))
            owner = supervisor_of(listed.run_id, this_process())
            draft.emit(events.LoopStarted(terms=rules.terms_for_a_task(self._loop), owner=owner))
            self._pass_on(draft)
        await self._record(events.TaskOpened(number=listed.number, run_id=listed.run_id))
        self.say(f"Task {listed.number} of {len(self._night.tasks)} is {listed.run_id}: {clip(listed.title, 100)}")
        self._lines[listed.run_id] = status_line(draft.run)
        return draft.run

    async def _give_a_turn(self, task: Run) -> None:
        assert task.loop is not None
        command, policy = self._command_for(task)
        if rules.terms_of(task.loop) != (terms := rules.terms_for_a_task(self._loop)):
            async with self._engine.change(task.id, SUPERVISOR) as draft:
                if draft.run.running_loop and draft.run.state != "finished":
                    draft.emit(started_again(task.loop, terms, supervisor_of(task.id, this_process())))
            task = draft.run
        self._turns[task.id] = asyncio.create_task(
            TaskSupervisor(self._engine, task, command, policy, self).see_through()
        )

    def _text_of(self, number: int) -> str:
        return self.work.as_written(self._night).task(number).text

    def _command_for(self, task: Run) -> tuple[AgentCommand, Policy]:
        """It is the night's, unless a person has handed this task to another."""
        command, policy = launch_of(
            self._engine, task if launch_file(self._engine.home, task.id).exists() else self.run
        )
        environment = dict(command.environment)
        command = replace(command, stdin="", task=self._text_of(task_of(task).number))
        for agent in command.agents:
            environment |= agent.client.for_a_worktree(agent) if agent.client else {}
        return replace(command, folder=task.workspace or "", environment=environment), policy

    # What its tasks ask

    @property
    def spent(self) -> Spent:
        return total_of(self._bills.values())

    def reason_to_stop(self, may_lack_prices: bool = False) -> Ending | None:
        if self.patience.was_told_to_stop:
            return Ending(TOLD_TO_STOP)
        if self.run.state != "active" or not is_mine(self.run):
            return Ending(self.run.live_park.recovery.blocker.summary if self.run.live_park else "Its night has ended.")
        limit = rules.limit_reached(self._loop, self.spent, self._engine.clock.now(), may_lack_prices)
        return self._halted or limit or self._held

    def halt(self, ending: Ending) -> None:
        self._halted = self._halted or ending

    def hear_of(self, task: Run, doing: str | None) -> None:
        if task.spent.tokens > self._bills.get(task.id, Spent()).tokens:
            self._bills[task.id] = task.spent
        if task.id in self._turns:
            self._at_work[task.id] = task, doing
        if (line := status_line(task)) != self._lines.get(task.id) and not task.left_to and not task_of(task).commit:
            self._lines[task.id] = line
            self.say(line)

    def say(self, line: str) -> None:
        self._display.say(line)

    async def note_away(self, away: Away) -> None:
        if away not in self._loop.away and (away.until is None or away.until > self._engine.clock.now()):
            with suppress(Refusal):  # The night may have been aborted, and else the next task finds the same.
                await self._record(events.AgentAway(away=away))

    async def is_branch_free(self) -> bool:
        """To move a branch that a person has checked out would change their checkout, so this waits for them."""
        repository, branch = self.work.repository, self._night.branch
        while where := await asyncio.to_thread(repository.checked_out_at, branch):
            if self.reason_to_stop():
                self.halt(
                    Ending(f"Its branch is checked out in {where}, so nothing can land. Switch to another there.")
                )
                return False
            await self._ask(
                f"A task is ready to land, but {branch} is checked out in {where}. Switch to another there."
            )
            await self.patience.unless_stopped(asyncio.sleep(_LOOK_SECONDS))
        await self._ask(None)
        tip = await asyncio.to_thread(repository.tip_of, branch)
        if tip not in (None, self._night.tip):
            self.halt(_moved_by_another(self._night, tip or ""))
        return tip in (None, self._night.tip)

    async def _ask(self, question: str | None) -> None:
        if question != self.run.question and self.run.state == "active":
            await self._record(events.QuestionSeen(question=question) if question else events.QuestionGone())
            self.say(question or "Its branch is free again.")

    async def close(self, task: Run) -> None:
        """Its own log says that it has landed. The branch and the night's log follow that."""
        listed, commit = self._night.task(task_of(task).number), task_of(task).commit
        if listed.stage != "open" or listed.run_id != task.id:
            return
        self._bills[task.id] = task.spent
        if commit and task_of(task).base == self._night.tip and await asyncio.to_thread(self._move_branch, commit):
            await self._record(events.TaskClosed(number=listed.number, landing=_landing_of(task, commit)))
            self.say(f"Task {listed.number} has landed as {commit[:8]}. {status_line(task)}")
            await self.work.clear(task, self.run)
            return
        await stop_processes_of(self._engine, task)
        await self.work.clear(task, self.run)
        await self._record(events.TaskClosed(number=listed.number))

    def _move_branch(self, commit: str) -> bool:
        """A branch that a person has merged and deleted is made again."""
        repository, night = self.work.repository, self._night
        tip = repository.tip_of(night.branch)
        if tip in (None, night.tip) and not repository.checked_out_at(night.branch):
            repository.move(night.branch, commit, tip)
        return repository.tip_of(night.branch) == commit

    # Its end

    async def _record_spending(self, live: list[Run]) -> None:
        for task in live:
            if task.spent.tokens > self._bills.get(task.id, Spent()).tokens:
                self._bills[task.id] = task.spent
        bills = {run_id: Bill(client="safepark", spent=spent) for run_id, spent in self._bills.items() if spent.tokens}
        news, now = (
            {run_id: bill for run_id, bill in bills.items() if bill != self.run.bills.get(run_id)},
            self._engine.clock.now(),
        )
        if news and (not self._turns or (now - self._recorded_at).total_seconds() > _RECORD_SECONDS):
            self._recorded_at = now
            await self._record(events.SpendingSeen(bills=news))

    def _show(self) -> None:
        self._awake.follow(self.run)
        self._display.show_status(
            night_status(self.run, self.spent, list(self._at_work.values()), self._engine.clock.now())
        )

    async def _comes_to_rest(self, live: list[Run]) -> bool:
        """No task has a turn. Say whether none will get one without a person."""
        night, now, ending = self._night, self._engine.clock.now(), self.reason_to_stop()
        if all(each.stage == "closed" for each in night.tasks) and not live and self.run.state == "active":
            return await self._finish()
        is_stopped = self._halted or self._held or self.patience.was_told_to_stop or self.run.state != "active"
        has_queued = any(each.stage == "queued" for each in night.tasks)
        if not (is_stopped or has_queued) and live and all(rules.waits_for_a_person(each, now) for each in live):
            ending = Ending(
                f"It waits for you on {counted(len(live), 'task')}: {name_some([each.id for each in live])}.",
                left_to="tasks",
            )
        if ending is None:
            return False
        for task in live if not ending.left_to else ():
            has_failed_alike = len(night.stopped) >= rules.IN_A_ROW and task_of(task).number in night.stopped
            await hold_task(self._engine, task, ending, also_if_ended=has_failed_alike)
        async with self._engine.change(self.run.id, SUPERVISOR) as draft:
            end_loop(draft, ending)
        self.run = await complete_park(self._engine, self.run.id)
        return True

    async def _finish(self) -> bool:
        """The lock keeps a task from being sent back to a night that is finishing."""
        async with locked(self._engine.home, f"start-{self._night.name}"):
            if await self._engine.log.runs(states=LIVE, parent=self.run.id):
                return False
            await asyncio.to_thread(self.work.folders.clear_the_rest)
            async with self._engine.change(self.run.id, SUPERVISOR) as draft:
                if draft.run.state == "active" and all(each.stage == "closed" for each in night_of(draft.run).tasks):
                    rules.finish_night(draft)
        self.run = draft.run
        return self.run.state == "finished"


def _moved_by_another(night: Night, tip: str) -> Ending:
    return Ending(
        f"Someone else has moved {night.branch} to {tip[:12]}, which is not proven. To put it back: "
        f"git branch -f {night.branch} {night.tip[:12]}. A retry goes on from wherever it is then."
    )


def _landing_of(task: Run, commit: str) -> Landing:
    files = name_some([each.path for each in task.tally.files]) if task.tally else ""
    said = within(" It said: ", clip(" ".join((task.progress.note or task.last_words or "").split()), 300))
    return Landing(
        run_id=task.id,
        commit=commit,
        verdict=task.verdict,
        fixed=[name for each in task.proofs.values() for name in each.fixed],
        summary=clip(f"It changed {files}.", 300) + said,
    )
