"""This module builds a supervisor's next command: which agent, in which conversation, and what it is told."""

import os
from dataclasses import replace
from typing import NamedTuple

from safepark import markers
from safepark.canonical import fingerprint
from safepark.clients.command import AgentCommand
from safepark.clients.config import Kit
from safepark.core.model.run import Run
from safepark.core.model.scene import Drift
from safepark.core.model.spending import Spent
from safepark.core.rules.messages import as_told
from safepark.core.rules.next_step import Policy
from safepark.engine import Engine
from safepark.entry.program import this_program
from safepark.entry.resume_command import Agent
from safepark.home import write_whole
from safepark.home.client_records import reading_records
from safepark.loop.worktrees import where_it_works
from safepark.records.assignment import assignment
from safepark.records.brief import brief_now
from safepark.records.cold_start import cold_start
from safepark.records.prompts import gate_terms, round_text, sent_back_text, wake_text, wake_with_brief
from safepark.text import clip

_TASK_CHARACTERS = 30_000  # The system limits a variable's length.


class Next(NamedTuple):
    command: AgentCommand
    variables: dict[str, str]
    has_messages: bool = False


class Commands:
    def __init__(self, engine: Engine, first: AgentCommand, policy: Policy) -> None:
        self._engine, self._first, self._policy = engine, first, policy

    def of_its_agent(self, run: Run) -> AgentCommand:
        first = where_it_works(self._first, run)
        return first.agents[run.loop.agent if run.loop and self._policy.stays else 0]

    def continued(self, run: Run, drift: Drift | None = None) -> AgentCommand | None:
        """It goes on in the same conversation if its command is the client itself, and that can be done."""
        started, conversation = self.of_its_agent(run), run.conversation
        if started.client is None or conversation is None or conversation.client != started.client.name:
            return None
        text = round_text(run, drift) if self._policy.stays else sent_back_text(run, drift)
        command = Agent(self._engine, run, started=started).continued(text)
        has_history = os.path.exists(conversation.transcript or os.curdir)
        return command if has_history and command.obstacle is None else None

    async def next(self, run: Run, drift: Drift | None, spent: Spent, is_first: bool) -> Next:
        command = self.of_its_agent(run)
        if self._policy.is_woken:
            if not is_first and self._policy.duty == "wake_command":
                command = replace(command, stdin=await wake_with_brief(self._engine, run))
            return Next(command, {markers.WOKEN_RUN: run.id})
        if not self._policy.stays:
            drift = await self._engine.checkpoints_of(run).drift_of_last_pause()
        variables = {
            **(run.task.environment(command.environment) if run.task else {}),
            markers.ATTEMPT: str(run.attempt),
            markers.TASK: clip(command.task or run.objective, _TASK_CHARACTERS),
        }
        may_continue = has_worked(run) if self._policy.stays else is_first and run.follows
        if may_continue and (continued := self.continued(run, drift)):
            return self._equipped(run, Next(continued, variables, has_messages=True), spent)
        return self._equipped(run, await self._in_a_new_conversation(run, command, variables, drift), spent)

    async def _in_a_new_conversation(
        self, run: Run, command: AgentCommand, variables: dict[str, str], drift: Drift | None
    ) -> Next:
        engine, is_cold = self._engine, has_worked(run)
        is_handed_over = bool(command.task) and command.task != command.prompt and not run.task
        if self._policy.stays and is_cold:
            news = round_text(run, drift, is_cold=True)
            command = command.client.anew(command) if command.client else command
        else:
            news = "\n".join(filter(None, [wake_text(run, drift) if drift else None, as_told(run.unheard)]))
        parts = [await assignment(engine, run) if run.task else None, news, gate_terms(engine, run)]
        is_briefed = bool(is_cold if run.task else news or is_handed_over or run.follows)
        if is_briefed:
            parts.append((run.resume and run.resume.result.get("brief")) or await brief_now(engine, run))
            parts.append(await cold_start(engine, run, command.task if is_handed_over else ""))
        if not any(parts):
            return Next(command, variables)
        text, file = "\n\n".join(filter(None, parts)), engine.home / "launches" / f"{run.id}.brief.md"
        write_whole(file, os.fsencode(text))
        if is_briefed or command.stdin is not None:  # Otherwise its first launch reads the supervisor's own input.
            command = command.told(text)
        return Next(command, variables | {markers.BRIEF: str(file)}, has_messages=True)

    def _equipped(self, run: Run, next: Next, spent: Spent) -> Next:
        """A loop brings its server and hooks, and gives a client that can keep to a budget what is left of that."""
        command, loop = next.command, run.running_loop
        client = command.client
        if client is None or loop is None or not self._policy.stays:
            return next
        kit = kit_for(self._engine, command)
        for path, content in kit.files.items():
            write_whole(path, content.encode())
        if client.keeps_to_a_budget and loop.max_cost:
            left = max(loop.max_cost - spent.priced_usd, 0.000001)
            command = command.without(client.budget_option)
            kit.options.append(f"{client.budget_option}={left:.6f}")
        return next._replace(command=command.with_options(*kit.options), variables=next.variables | kit.environment)


def has_worked(run: Run) -> bool:
    return bool(run.follows or run.supervision)


def kit_for(engine: Engine, command: AgentCommand) -> Kit:
    """Its files depend only on the installation, so all runs share them."""
    assert command.client is not None
    program = this_program()
    name = f"{command.client.name}-{fingerprint(program.argv, program.home)[:8]}"
    kit = Kit(str(engine.home / "kits" / name))
    with reading_records(engine.home, command.client.name):  # The client itself will say what is wrong in its settings.
        command.client.equip(kit, program, command)
    return kit
