"""This module works out the command and the terms with which a person's retry starts an agent again."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from safepark import markers
from safepark.clients.command import AgentCommand
from safepark.core.model.loop import LoopTerms
from safepark.core.model.run import Run
from safepark.core.model.scene import Drift
from safepark.core.model.spending import Spent
from safepark.core.rules.next_step import Duty, Policy
from safepark.core.rules.night import terms_of
from safepark.core.rules.rounds import overspent
from safepark.core.rules.routes import can_be_continued
from safepark.engine import Engine
from safepark.entry.resume_command import Agent
from safepark.errors import Refusal
from safepark.home.commands import load_origin
from safepark.home.files import DamagedFile
from safepark.loop.evening import check_agents, take_own_cap
from safepark.loop.handover import (
    load_launch,
    wake_policy,
)
from safepark.night.start import for_a_night
from safepark.records.prompts import wake_text
from safepark.remedies import Remedy


class Changes(NamedTuple):
    """A retry may bring another agent, and new limits. A cap is for the whole run."""

    command: Sequence[str] = ()
    timeout: float | None = None
    limits: Mapping[str, Any] = {}  # These are fields of its loop's terms.


def is_open(engine: Engine, run: Run) -> bool:
    return can_be_continued(run) and Agent(engine, run).is_open


def has_a_launch(run: Run) -> bool:
    return bool(run.supervision or run.loop)


def plan_launch(engine: Engine, run: Run, drift: Drift | None, changes: Changes) -> tuple[AgentCommand, Policy]:
    duty: Duty = "loop" if run.loop else "command"
    try:
        launch = load_launch(engine, run.id, duty) if has_a_launch(run) or run.follows else None
    except DamagedFile as damage:
        raise cannot_be_retried(run, str(damage)) from None
    if changes.command and launch is None:
        command = AgentCommand([], run.workspace or os.getcwd(), markers.unmarked())
        launch = command, Policy(duty, engine.settings.restart_limit)
    if launch:
        command, policy = launch
        command = replace(command, environment=_environment(engine, run, command, changes))
        if changes.command:
            folder = (command.worktree and run.workspace) or command.folder
            command = replace(command, argv=changes.command, folder=folder, task=command.task or run.objective)
            command = for_a_night(command, run.night) if run.night else command
        if "max_cost" in changes.limits or _drops_its_cost_cap(run, changes):
            first, *others = (
                each.without(each.client.budget_option) if each.client else each for each in command.agents
            )
            command = replace(first, fallbacks=[each.argv for each in others])
        return command, policy._replace(timeout=changes.timeout or policy.timeout)
    if is_open(engine, run):
        raise Refusal("wrong_state", f"Run {run.id} is in a conversation that is open.", Remedy("go_on_in_the_client"))
    if not can_be_continued(run):
        why = "it was not started by `safepark run` on this host, so there is no command to launch"
        raise cannot_be_retried(run, why)
    command = Agent(engine, run).continued(wake_text(run, drift), by_person=True)
    if command.obstacle:
        raise cannot_be_retried(run, command.obstacle)
    return command, wake_policy(engine, run, "conversation")


def _environment(engine: Engine, run: Run, command: AgentCommand, changes: Changes) -> dict[str, str]:
    """A loop has its own. Any other command, and a loop whose own is lost, gets that of the person's shell."""
    environment, origin = dict(command.environment), None
    with suppress(DamagedFile):
        origin = load_origin(engine.home, run.id) if run.loop and not changes.command else None
    if origin:
        environment = Agent(engine, run, started=origin).environment(by_person=True)
    return environment | {"SAFEPARK_HOME": str(engine.home)}


def cannot_be_retried(run: Run, why: str) -> Refusal:
    message = f"Run {run.id} cannot be retried: {why}."
    return Refusal("wrong_state", message, Remedy("release_it_instead", run_id=run.id))


def _drops_its_cost_cap(run: Run, changes: Changes) -> bool:
    """Where a price is missing, a cap on tokens takes its place."""
    return bool(run.spent.unpriced) and "max_tokens" in changes.limits and "max_cost" not in changes.limits


def terms_for(engine: Engine, run: Run, command: AgentCommand, changes: Changes, spent: Spent) -> LoopTerms:
    assert run.loop is not None
    terms = terms_of(run.loop).model_copy(update=changes.limits)
    if terms.deadline and terms.deadline <= engine.clock.now():
        terms.deadline = None
    if _drops_its_cost_cap(run, changes):
        terms.max_cost = None
    if changes.command:
        take_own_cap([command], terms)
    if any(changes):
        check_agents(command, terms, is_handed_over=bool(changes.command))
    if ending := overspent(terms, spent):
        remedy = Remedy("give_it_new_limits", run_id=run.id, options=ending.way_on)
        raise Refusal("wrong_state", f"Run {run.id} was not retried. {ending.why}", remedy)
    return terms
