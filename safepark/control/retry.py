"""`safepark retry` is a person's one action on a run that has stopped: it starts the agent again, detached."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from safepark import markers
from safepark.canonical import derived_id
from safepark.clients.command import AgentCommand
from safepark.control.fork import CHANGES, open_successor
from safepark.control.operate import release_run, require_as_shown
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import refuse_if_made_final, wrong_state
from safepark.core.model.loop import LoopTerms
from safepark.core.model.run import Actor, Run
from safepark.core.model.scene import Drift
from safepark.core.model.spending import Spent
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.messages import MESSAGE_CHARACTERS, leave_message
from safepark.core.rules.next_step import Duty, Policy
from safepark.core.rules.rounds import overspent, started_again
from safepark.core.rules.routes import can_be_continued
from safepark.engine import Engine
from safepark.entry.checkpoints import catch_up
from safepark.entry.resume_command import Agent
from safepark.entry.stopping import is_being_woken, scene_lock, stop_processes_of
from safepark.errors import Refusal, invalid
from safepark.home.commands import load_origin, save_origin
from safepark.home.files import DamagedFile
from safepark.home.locks import locked
from safepark.host.processes.identity import ticks_now
from safepark.host.workspace import Elsewhere
from safepark.loop.evening import check_agents, take_own_cap
from safepark.loop.handover import (
    DetachedSupervisor,
    load_launch,
    next_attempt,
    record_launch,
    run_log,
    save_launch,
    supervisor_of,
    wake_policy,
)
from safepark.loop.start import refuse_a_second_loop
from safepark.records.prompts import wake_text
from safepark.remedies import Remedy
from safepark.text import clip, command_line, outside_text


class Changes(NamedTuple):
    """A retry may bring another agent, and new limits. A cap is for the whole run."""

    command: Sequence[str] = ()
    timeout: float | None = None
    limits: Mapping[str, Any] = {}  # These are fields of its loop's terms.


async def retry_run(
    engine: Engine,
    run_id: str,
    person: Actor,
    note: str | None = None,
    attempt: int | None = None,
    changes: Changes = Changes(),  # noqa: B008
) -> Run:
    """It follows a park, an interruption, or a wait that is over. A run whose agent is still there is only released."""
    run = await engine.log.load(run_id)
    require_as_shown(run, attempt)
    _require_usable(engine, run, note, changes)
    if run.state == "finished":
        run = await _send_back(engine, run, person, outside_text(note), changes)
    is_handed_over = changes.command and run.running_loop and run.state == "waiting"
    if not (run.live_park or is_handed_over or _is_left_to_nobody(engine, run)):
        raise wrong_state(run)
    refuse_if_made_final(run)
    if not (engine.is_host_of(run) or run.running_loop):
        return await _retry_on_its_host(engine, run, person, outside_text(note))
    run, drift = await _caught_up(engine, run)
    if run.live_park and not any(changes) and (run.running_loop or (not _has_a_launch(run) and _is_open(engine, run))):
        return await release_run(engine, run.id, person, note)
    command, policy = _plan(engine, run, drift, changes)
    terms = _terms_for(engine, run, command, changes, run.spent) if policy.stays else None
    if run.live_park or (run.state == "active" and run.is_supervised):
        await stop_processes_of(engine, run)  # its agent may still be there; a wait's jobs are meant to be
    with DetachedSupervisor(run.id, command, policy, run_log(engine.home, run.id)) as supervisor:
        async with scene_lock(engine, run.id), engine.change(run.id, person) as draft:
            if _position(draft.run) != _position(run):
                raise _restarted_meanwhile(run)
            refuse_if_made_final(draft.run)
            _hand_over(draft, command, policy, terms, supervisor.process, outside_text(note))
            _keep_changes(engine, draft, command, policy, changes)
        supervisor.begin()
    return draft.run


def _keep_changes(engine: Engine, draft: Draft, command: AgentCommand, policy: Policy, changes: Changes) -> None:
    if changes.command:
        why = f"A person has handed it to `{clip(command_line(command.argv), 200)}`."
        draft.emit(events.RecoveryTaken(path="reroute", why=why, agent=0, ticks=ticks_now()))
    if any(changes):
        save_launch(engine, draft.run_id, command, policy)
    if policy.stays:
        save_origin(engine.home, draft.run_id, command)


def _require_usable(engine: Engine, run: Run, note: str | None, changes: Changes) -> None:
    if note and len(note.strip()) > MESSAGE_CHARACTERS:
        raise invalid("note", f"it has more than {MESSAGE_CHARACTERS} characters; put it in a file, and name that")
    if changes.limits and not run.loop:
        raise invalid("limits", f"run {run.id} has no loop, so only --timeout applies")
    if (any(changes) or run.state == "finished") and not engine.is_host_of(run):
        raise Elsewhere(run.host)
    if changes.command and not shutil.which(changes.command[0]):
        raise invalid("COMMAND", f"there is no program {changes.command[0]}")


async def _send_back(engine: Engine, run: Run, person: Actor, note: str | None, changes: Changes) -> Run:
    """Return its successor. That has what is left of the run's cap, unless it gets one of its own."""
    async with locked(engine.home, f"start-{run.id}"):
        run = await engine.log.load(run.id)
        if run.successor:
            message = f"Run {run.id} has been sent back already, as {run.successor}."
            raise Refusal("already_resumed", message, Remedy("go_on_with_its_successor", run_id=run.successor))
        if not note:
            raise wrong_state(run, Remedy("give_it_a_note", run_id=run.id))
        if not (_has_a_launch(run) or can_be_continued(run) or changes.command):
            raise invalid("COMMAND", f"run {run.id} has no command or conversation to go on in; name one after `--`")
        if run.loop is None:
            return await open_successor(engine, run, person, None, note)
        await refuse_a_second_loop(engine, run.id, run.top)
        has_its_own = {"max_cost", "max_tokens"} & changes.limits.keys()
        spent = Spent(unpriced=run.spent.unpriced) if has_its_own else run.spent
        terms = _terms_for(engine, run, _plan(engine, run, None, changes)[0], changes, spent)
        terms.max_cost = terms.max_cost and terms.max_cost - spent.priced_usd
        terms.max_tokens = terms.max_tokens and terms.max_tokens - spent.tokens
        return await open_successor(engine, run, person, terms, note)


async def _caught_up(engine: Engine, run: Run) -> tuple[Run, Drift | None]:
    """A person who has been told that the workspace is another accepts it by retrying."""
    if run.loop and engine.is_host_of(run):
        await refuse_a_second_loop(engine, run.id, run.top)
    caught_up, drift, obstacle = await catch_up(engine, run, person_knows=True)
    if obstacle:
        remedy = Remedy("retry_again_to_accept" if obstacle == caught_up.workspace_problem else "try_again_once_mended")
        raise Refusal("wrong_state", f"Run {run.id} was not retried: {obstacle}.", remedy)
    if caught_up.loop and caught_up.unsaved:
        message = f"Run {run.id} was not retried, since its work cannot be saved: {caught_up.unsaved}."
        raise Refusal("system_error", message, Remedy("check_the_disk"))
    is_still_parked = caught_up.running_loop and caught_up.live_park and caught_up.attempt == run.attempt
    if _position(caught_up) != _position(run) and not is_still_parked:  # A dead supervisor may have been replaced.
        raise _restarted_meanwhile(run)
    return caught_up, drift


def _restarted_meanwhile(run: Run) -> Refusal:
    return Refusal("already_resumed", f"Run {run.id} has been restarted meanwhile.", Remedy("look_at_it_again"))


async def _retry_on_its_host(engine: Engine, run: Run, person: Actor, note: str | None) -> Run:
    if not (run.supervision or run.loop or can_be_continued(run)):
        raise _cannot_be_retried(run, "it has neither a command nor a conversation to start again")
    async with engine.change(run.id, person) as draft:
        require_as_shown(draft.run, run.attempt)
        leave_to_its_host(draft, "retry", note)
    return draft.run


def _is_left_to_nobody(engine: Engine, run: Run) -> bool:
    workspace = engine.workspace_of(run)
    if not workspace.is_here:  # its own host looks more closely
        return workspace.is_interrupted() or (run.state == "waiting" and run.ready)
    if run.running_loop or workspace.is_worked_on() or is_being_woken(run):
        return False
    return (run.state == "waiting" and run.ready) or workspace.is_interrupted()


def _is_open(engine: Engine, run: Run) -> bool:
    return can_be_continued(run) and Agent(engine, run).is_open


def _has_a_launch(run: Run) -> bool:
    return bool(run.supervision or run.loop)


def _plan(engine: Engine, run: Run, drift: Drift | None, changes: Changes) -> tuple[AgentCommand, Policy]:
    duty: Duty = "loop" if run.loop else "command"
    try:
        launch = load_launch(engine, run.id, duty) if _has_a_launch(run) or run.follows else None
    except DamagedFile as damage:
        raise _cannot_be_retried(run, str(damage)) from None
    if changes.command and launch is None:
        command = AgentCommand([], run.workspace or os.getcwd(), markers.unmarked())
        launch = command, Policy(duty, engine.settings.restart_limit)
    if launch:
        command, policy = launch
        command = replace(command, environment=_environment(engine, run, command, changes))
        if changes.command:
            folder = (command.worktree and run.workspace) or command.folder
            command = replace(command, argv=changes.command, folder=folder, task=command.task or run.objective)
        if "max_cost" in changes.limits or _drops_its_cost_cap(run, changes):
            first, *others = (
                each.without(each.client.budget_option) if each.client else each for each in command.agents
            )
            command = replace(first, fallbacks=[each.argv for each in others])
        return command, policy._replace(timeout=changes.timeout or policy.timeout)
    if _is_open(engine, run):
        raise Refusal("wrong_state", f"Run {run.id} is in a conversation that is open.", Remedy("go_on_in_the_client"))
    if not can_be_continued(run):
        why = "it was not started by `safepark run` on this host, so there is no command to launch"
        raise _cannot_be_retried(run, why)
    command = Agent(engine, run).continued(wake_text(run, drift), by_person=True)
    if command.obstacle:
        raise _cannot_be_retried(run, command.obstacle)
    return command, wake_policy(engine, run, "conversation")


def _environment(engine: Engine, run: Run, command: AgentCommand, changes: Changes) -> dict[str, str]:
    """A loop has its own. Any other command, and a loop whose own is lost, gets that of the person's shell."""
    environment, origin = dict(command.environment), None
    with suppress(DamagedFile):
        origin = load_origin(engine.home, run.id) if run.loop and not changes.command else None
    if origin:
        environment = Agent(engine, run, started=origin).environment(by_person=True)
    return environment | {"SAFEPARK_HOME": str(engine.home)}


def _cannot_be_retried(run: Run, why: str) -> Refusal:
    message = f"Run {run.id} cannot be retried: {why}."
    return Refusal("wrong_state", message, Remedy("release_it_instead", run_id=run.id))


def _hand_over(
    draft: Draft, command: AgentCommand, policy: Policy, terms: LoopTerms | None, process: str, note: str | None
) -> None:
    run = draft.run
    if run.live_park:
        draft.emit(events.Released(note=note or "retry"))
    leave_message(draft, note, CHANGES if run.follows and run.attempt == 1 else "a retry")
    if run.state != "waiting":  # that is left for resume_run to end, since only it tells the agent what fired
        is_same = policy.duty != "command" or bool(run.follows and run.attempt == 1)
        next_attempt(draft, "retry", process, same_conversation=is_same)
    if policy.duty == "command":
        record_launch(draft, command, policy, process)
    elif run.loop and terms:
        draft.emit(started_again(run.loop, terms, supervisor_of(run.id, process)))
    elif run.state == "waiting":
        draft.emit(events.WakeRecorded(id=derived_id("wake", run.id, run.seq), reason="retry", route="conversation"))
        draft.emit(events.WakeSent(route="conversation", process=process, due_at=draft.now))


def _drops_its_cost_cap(run: Run, changes: Changes) -> bool:
    """Where a price is missing, a cap on tokens takes its place."""
    return bool(run.spent.unpriced) and "max_tokens" in changes.limits and "max_cost" not in changes.limits


def _terms_for(engine: Engine, run: Run, command: AgentCommand, changes: Changes, spent: Spent) -> LoopTerms:
    assert run.loop is not None
    terms = LoopTerms(**run.loop.model_dump(include=set(LoopTerms.model_fields)) | dict(changes.limits))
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


def _position(run: Run) -> tuple[object, ...]:
    return run.attempt, run.owner, run.woken_process, run.resume and run.resume.at
