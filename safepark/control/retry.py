"""`safepark retry` is a person's one action on a run that has stopped: it starts the agent again, detached."""

from contextlib import suppress
from dataclasses import replace

from safepark.canonical import derived_id
from safepark.clients.command import AgentCommand
from safepark.control.operate import release_run, require_as_shown
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import refuse_if_made_final, wrong_state
from safepark.core.model.run import Actor, LoopTerms, Run
from safepark.core.model.scene import Drift
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.next_step import Policy
from safepark.core.rules.routes import can_be_continued
from safepark.engine import Engine
from safepark.entry.checkpoints import catch_up
from safepark.entry.resume_command import Agent
from safepark.entry.stopping import is_being_woken, scene_lock, stop_processes_of
from safepark.errors import Refusal
from safepark.home.commands import load_origin, save_origin
from safepark.home.files import DamagedFile
from safepark.loop.launch import (
    DetachedSupervisor,
    load_launch,
    next_attempt,
    record_launch,
    run_log,
    supervisor_of,
    wake_policy,
)
from safepark.loop.start import refuse_a_second_loop
from safepark.records.prompts import wake_text
from safepark.remedies import Remedy
from safepark.text import outside_text


async def retry_run(
    engine: Engine, run_id: str, person: Actor, note: str | None = None, attempt: int | None = None
) -> Run:
    """It follows a park, an interruption, or a wait that is over. A run whose agent is still there is only released."""
    run = await engine.log.load(run_id)
    require_as_shown(run, attempt)
    if not (run.live_park or _is_left_to_nobody(engine, run)):
        raise wrong_state(run)
    refuse_if_made_final(run)
    if not (engine.is_host_of(run) or run.running_loop):
        return await _retry_on_its_host(engine, run, person, outside_text(note))
    run, drift = await _caught_up(engine, run)
    if run.live_park and (run.running_loop or (run.supervision is None and _is_open(engine, run))):
        return await release_run(engine, run_id, person, note or "retry")
    command, policy = _plan(engine, run, drift)
    if run.live_park or (run.state == "active" and run.is_supervised):
        await stop_processes_of(engine, run)  # its agent may still be there; a wait's jobs are meant to be
    with DetachedSupervisor(run_id, command, policy, run_log(engine.home, run_id)) as supervisor:
        async with scene_lock(engine, run_id), engine.change(run_id, person) as draft:
            if _position(draft.run) != _position(run):
                raise _restarted_meanwhile(run)
            refuse_if_made_final(draft.run)
            _hand_over(draft, command, policy, supervisor.process, outside_text(note))
        supervisor.begin()
    return draft.run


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


def _plan(engine: Engine, run: Run, drift: Drift | None) -> tuple[AgentCommand, Policy]:
    try:
        launch = load_launch(engine, run.id, "loop" if run.loop else "command") if run.supervision or run.loop else None
    except DamagedFile as damage:
        raise _cannot_be_retried(run, str(damage)) from None
    if launch:
        command, policy = launch
        return replace(command, environment=_environment(engine, run, command)), policy
    if _is_open(engine, run):
        raise Refusal("wrong_state", f"Run {run.id} is in a conversation that is open.", Remedy("go_on_in_the_client"))
    if not can_be_continued(run):
        why = "it was not started by `safepark run` on this host, so there is no command to launch"
        raise _cannot_be_retried(run, why)
    command = Agent(engine, run).continued(wake_text(run, drift), by_person=True)
    if command.obstacle:
        raise _cannot_be_retried(run, command.obstacle)
    return command, wake_policy(engine, run, "conversation")


def _environment(engine: Engine, run: Run, command: AgentCommand) -> dict[str, str]:
    """A loop has its own. Any other command, and a loop whose own is lost, gets that of the person's shell."""
    if not run.loop:
        return {**command.environment, "SAFEPARK_HOME": str(engine.home)}
    origin = None
    with suppress(DamagedFile):
        origin = load_origin(engine.home, run.id)
    if origin is None:
        save_origin(engine.home, run.id, command)
    return Agent(engine, run, started=origin or command).environment(by_person=True)


def _cannot_be_retried(run: Run, why: str) -> Refusal:
    message = f"Run {run.id} cannot be retried: {why}."
    return Refusal("wrong_state", message, Remedy("release_it_instead", run_id=run.id))


def _hand_over(draft: Draft, command: AgentCommand, policy: Policy, process: str, note: str | None) -> None:
    run = draft.run
    if run.live_park:
        draft.emit(events.Released(note=note or "retry"))
    elif note:
        draft.emit(events.Noted(note=note))
    if run.state != "waiting":  # that is left for resume_run to end, since only it tells the agent what fired
        next_attempt(draft, "retry", process, same_conversation=policy.duty != "command")
    if policy.duty == "command":
        record_launch(draft, command, policy, process)
    elif policy.duty == "loop":
        draft.emit(events.LoopStarted(terms=_renewed_terms(draft), owner=supervisor_of(run.id, process)))
    elif run.state == "waiting":
        draft.emit(events.WakeRecorded(id=derived_id("wake", run.id, run.seq), reason="retry", route="conversation"))
        draft.emit(events.WakeSent(route="conversation", process=process, due_at=draft.now))


def _renewed_terms(draft: Draft) -> LoopTerms:
    assert draft.run.loop is not None
    terms = LoopTerms(**draft.run.loop.model_dump(include=set(LoopTerms.model_fields)))
    if terms.deadline and terms.deadline <= draft.now:
        terms.deadline = None
    return terms


def _position(run: Run) -> tuple[object, ...]:
    return run.attempt, run.owner, run.woken_process, run.resume and run.resume.at
