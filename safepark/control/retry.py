"""`safepark retry` is a person's one action on a run that has stopped: it starts the agent again, detached."""

import shutil

from safepark.canonical import derived_id
from safepark.clients.command import AgentCommand
from safepark.control.fork import CHANGES, open_successor, require_sendable
from safepark.control.operate import release_run, require_as_shown
from safepark.control.relaunch import Changes, cannot_be_retried, has_a_launch, is_open, plan_launch, terms_for
from safepark.control.retry_night import retry_in_a_night
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import refuse_if_made_final, wrong_state
from safepark.core.model.loop import LoopTerms
from safepark.core.model.run import Actor, Run
from safepark.core.model.scene import Drift
from safepark.core.model.spending import Spent
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.messages import leave_message, require_short
from safepark.core.rules.next_step import Policy
from safepark.core.rules.rounds import started_again
from safepark.core.rules.routes import can_be_continued
from safepark.engine import Engine
from safepark.entry.checkpoints import catch_up
from safepark.entry.stopping import is_being_woken, scene_lock, stop_processes_of
from safepark.errors import Refusal, invalid
from safepark.home.commands import save_origin
from safepark.home.locks import locked
from safepark.host.processes.identity import ticks_now
from safepark.host.workspace import Elsewhere
from safepark.loop.handover import (
    DetachedSupervisor,
    next_attempt,
    record_launch,
    run_log,
    save_launch,
    supervisor_of,
)
from safepark.loop.start import refuse_a_second_loop
from safepark.remedies import Remedy
from safepark.text import clip, command_line, outside_text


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
    if run.night or run.task:
        return await retry_in_a_night(engine, run, person, outside_text(note), changes)
    if run.state == "finished":
        run = await _send_back(engine, run, person, outside_text(note), changes)
    is_handed_over = changes.command and run.running_loop and run.state == "waiting"
    if not (run.live_park or is_handed_over or _is_left_to_nobody(engine, run)):
        raise wrong_state(run)
    refuse_if_made_final(run)
    if not (engine.is_host_of(run) or run.running_loop):
        return await _retry_on_its_host(engine, run, person, outside_text(note))
    run, drift = await _caught_up(engine, run)
    if run.live_park and not any(changes) and (run.running_loop or (not has_a_launch(run) and is_open(engine, run))):
        return await release_run(engine, run.id, person, note)
    command, policy = plan_launch(engine, run, drift, changes)
    terms = terms_for(engine, run, command, changes, run.spent) if policy.stays else None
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
    require_short(note)
    if changes.limits and not (run.loop or run.task):
        raise invalid("limits", f"run {run.id} has no loop, so only --timeout applies")
    if (any(changes) or run.state == "finished" or run.night or run.task) and not engine.is_host_of(run):
        raise Elsewhere(run.host)
    if changes.command and not shutil.which(changes.command[0]):
        raise invalid("COMMAND", f"there is no program {changes.command[0]}")


async def _send_back(engine: Engine, run: Run, person: Actor, note: str | None, changes: Changes) -> Run:
    """Return its successor. That has what is left of the run's cap, unless it gets one of its own."""
    async with locked(engine.home, f"start-{run.id}"):
        run = await engine.log.load(run.id)
        note = require_sendable(run, note)
        if not (has_a_launch(run) or can_be_continued(run) or changes.command):
            raise invalid("COMMAND", f"run {run.id} has no command or conversation to go on in; name one after `--`")
        if run.loop is None:
            return await open_successor(engine, run, person, None, note)
        await refuse_a_second_loop(engine, run.id, run.top)
        has_its_own = {"max_cost", "max_tokens"} & changes.limits.keys()
        spent = Spent(unpriced=run.spent.unpriced) if has_its_own else run.spent
        terms = terms_for(engine, run, plan_launch(engine, run, None, changes)[0], changes, spent)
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
        raise cannot_be_retried(run, "it has neither a command nor a conversation to start again")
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


def _position(run: Run) -> tuple[object, ...]:
    return run.attempt, run.owner, run.woken_process, run.resume and run.resume.at
