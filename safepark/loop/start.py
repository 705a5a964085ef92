"""`safepark run` opens a run, or takes up one whose supervisor has died, and then supervises it."""

import os
from collections.abc import Callable
from dataclasses import replace

from safepark import markers
from safepark.checks.caller import Caller
from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import LIVE
from safepark.core.model.loop import LoopTerms
from safepark.core.model.run import SUPERVISOR, Run
from safepark.core.rules.next_step import Exit, Policy, after_exit, record_step
from safepark.core.rules.terms import PersonsTerms, set_terms
from safepark.engine import Engine
from safepark.entry.begin import Placement, find_placement, said_at_the_start
from safepark.entry.checkpoints import work_lock
from safepark.entry.resume_command import note_origin
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal, invalid
from safepark.home.commands import save_origin
from safepark.home.locks import locked
from safepark.host.paths import is_inside
from safepark.host.processes.table import process_table
from safepark.host.scene.writers import own_outputs
from safepark.host.snapshots.checkout import checkout_of
from safepark.loop.evening import check_agents, take_own_cap, terms_in_words
from safepark.loop.handover import next_attempt, record_launch, save_launch, supervisor_of, this_process
from safepark.loop.supervisor import Supervisor, exit_status
from safepark.proof.prove import try_gates, with_gates
from safepark.remedies import Remedy
from safepark.text import command_line, outside_text


async def supervise(
    engine: Engine,
    run_id: str,
    command: AgentCommand,
    policy: Policy,
    *,
    loop: LoopTerms | None = None,
    objective: str | None = None,
    terms: PersonsTerms | None = None,
    warn: Callable[[str], None] = print,
) -> tuple[Run, int]:
    """Return the run as it was left, and the status to exit with."""
    command = replace(command, task=command.prompt)
    starter = Caller(SUPERVISOR, run_id=os.environ.get(markers.RUN))
    workspace = starter.choose_workspace(command.folder)
    outputs = own_outputs(process_table(engine.settings)) if workspace else []
    top = workspace and (checkout_of(workspace).top or workspace)
    # Under these locks, a second start cannot replace the files of the first, or miss its loop.
    async with locked(engine.home, f"start-{run_id}"), work_lock(engine, top):
        earlier = await engine.log.find(run_id)
        if earlier and (earlier.night or earlier.task):
            raise invalid("--id", f"run {run_id} belongs to a night")
        if loop:
            _check_loop(engine, command, loop, workspace)
            loop.logs = [os.path.relpath(each, workspace) for each in outputs if is_inside(each, [workspace or ""])]
        is_free = earlier is None or _is_free(engine, earlier, policy)
        if loop and is_free and not command.worktree:
            await refuse_a_second_loop(engine, run_id, top)
        placement = await find_placement(engine, starter, workspace, declared=earlier is None, outputs=outputs)
        placement.terms += filter(None, [terms])
        if placement.ancestors and placement.ancestors[0].state != "finished":  # What it spends is that run's too.
            placement.parent = placement.ancestors[0].id
        objective = outside_text(objective) or f"Run {command_line(command.argv)}"
        if is_free and loop and loop.gate:
            rehearsal = Draft(run_id, earlier and earlier.model_copy(deep=True), SUPERVISOR, engine.clock.now())
            _open(engine, rehearsal, placement, objective, workspace)
            await try_gates(engine, await with_gates(engine, rehearsal.run, loop), warn)
        for line in terms_in_words(engine, command, policy, loop) if is_free and loop else ():
            warn(line)
        if is_free:
            await _prepare(engine, run_id, earlier, command, policy)
        async with engine.change(run_id, SUPERVISOR) as draft:
            _open(engine, draft, placement, objective, workspace)
            if not (is_free and _is_free(engine, draft.run, policy)):
                return draft.run, exit_status(draft.run)
            _take_charge(engine, draft, command, policy, loop)
    for line in await said_at_the_start(engine, draft.run):
        warn(line)
    return await Supervisor(engine, draft.run, command, policy).see_through()


async def refuse_a_second_loop(engine: Engine, run_id: str, top: str | None) -> None:
    """Each would be judged on the other's work."""
    for other in (await engine.log.listing(states=LIVE)).runs if top else ():
        if other.id != run_id and other.running_loop and engine.is_host_of(other) and other.top == top:
            message = f"Run {other.id} already has a loop in {top}, and each would be judged on the other's work."
            raise Refusal("wrong_state", message, Remedy("use_another_worktree", run_id=other.id))


def _check_loop(engine: Engine, command: AgentCommand, loop: LoopTerms, workspace: str | None) -> None:
    """What would fail at night is refused now, while the person is still there."""
    if loop.gate and workspace is None:
        raise invalid("--gate", f"{command.folder} is no project folder, so there is nothing to seal")
    if loop.gate:
        engine.keys.require_private()
    loop.fallbacks = [command_line(each) for each in command.fallbacks] or None
    take_own_cap(command.agents, loop)
    check_agents(command, loop)


def _is_free(engine: Engine, run: Run, policy: Policy) -> bool:
    """Say whether the run is there for this supervisor to take. Only a loop takes up a loop, in any live state."""
    workspace = engine.workspace_of(run)
    if run.state == "finished" or (workspace.owner_is_present() if run.supervision else workspace.is_worked_on()):
        return False
    return policy.stays if run.running_loop else run.state == "active"


async def _prepare(engine: Engine, run_id: str, earlier: Run | None, command: AgentCommand, policy: Policy) -> None:
    if earlier and earlier.state == "active" and earlier.supervision:
        await stop_processes_of(engine, earlier)  # A supervisor that died alone has left its agent running.
    save_launch(engine, run_id, command, policy)
    if policy.stays:  # The person has asked for a loop, so its environment is kept for the next supervisor.
        save_origin(engine.home, run_id, command)
    else:
        note_origin(engine, run_id, command)


def _open(engine: Engine, draft: Draft, placement: Placement, objective: str, workspace: str | None) -> None:
    if not draft.exists:
        placement.open(draft, events.RunStarted(objective=objective, workspace=workspace, host=engine.host))
    elif draft.run.state != "finished" and draft.run.workspace == workspace:
        for terms in placement.terms:
            set_terms(draft, terms)


def _take_charge(engine: Engine, draft: Draft, command: AgentCommand, policy: Policy, loop: LoopTerms | None) -> None:
    run, me = draft.run, this_process()
    if loop:
        draft.emit(events.LoopStarted(terms=loop, owner=supervisor_of(run.id, me)))
        return
    if run.supervision and run.owner:
        exit = Exit(run.owner.process, None, crash="its supervisor died")
        record_step(draft, after_exit(run, exit, policy), exit, policy, engine.settings, command.reproduction)
        if run.state != "active":
            return
        next_attempt(draft, "relaunch", me, same_conversation=False)
    record_launch(draft, command, policy, me)
