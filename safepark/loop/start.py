"""`safepark run` opens a run, or takes up one whose supervisor has died, and then supervises it."""

import os
import sys
from collections.abc import Callable

from safepark import markers
from safepark.checks.caller import Caller
from safepark.checks.gates import unmatched_patterns
from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import LoopTerms, Run
from safepark.core.rules.next_step import Exit, Policy, after_exit, record_step
from safepark.core.rules.terms import PersonsTerms, set_terms
from safepark.engine import Engine
from safepark.entry.begin import Placement, find_placement
from safepark.entry.resume_command import note_origin
from safepark.entry.stopping import stop_processes_of
from safepark.errors import invalid
from safepark.home.commands import save_origin
from safepark.home.locks import locked
from safepark.host.processes.table import process_table
from safepark.host.scene.writers import own_output_in
from safepark.loop.launch import SUPERVISOR, next_attempt, record_launch, save_launch, supervisor_of, this_process
from safepark.loop.supervisor import Supervisor, exit_status
from safepark.text import command_line, name_some, outside_text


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
    starter = Caller(SUPERVISOR, run_id=os.environ.get(markers.RUN))
    workspace = starter.choose_workspace(command.folder)
    # Under this lock, a second start of the same id cannot replace the files of the first.
    async with locked(engine.home, f"start-{run_id}"):
        earlier = await engine.log.find(run_id)
        placement = await find_placement(engine, starter, workspace, declared=earlier is None)
        placement.terms += filter(None, [terms])
        if loop:
            _check_loop(engine, command, loop, workspace, placement.project)
            loop.logs = own_output_in(process_table(engine.settings), workspace) if workspace else []
        is_free = earlier is None or _is_free(engine, earlier, policy)
        if is_free:
            await _prepare(engine, run_id, earlier, command, policy)
        async with engine.change(run_id, SUPERVISOR) as draft:
            _open(engine, draft, placement, outside_text(objective) or f"Run {command_line(command.argv)}", workspace)
            if not (is_free and _is_free(engine, draft.run, policy)):
                return draft.run, exit_status(draft.run)
            _take_charge(engine, draft, command, policy, loop)
    for line in await unmatched_patterns(engine, draft.run):
        warn(line)
    return await Supervisor(engine, draft.run, command, policy).see_through()


def _check_loop(
    engine: Engine, command: AgentCommand, loop: LoopTerms, workspace: str | None, project: str | None
) -> None:
    """What would fail at night is refused now, while the person is still there."""
    gates = [name for name, gate in engine.settings.for_folders(workspace, project).gates.items() if gate.command]
    if loop.gate and loop.gate not in gates:
        known = name_some(gates) or "none"
        raise invalid("--gate", f"the settings have no gate {loop.gate!r} with a command (they have: {known})")
    if loop.gate and workspace is None:
        raise invalid("--gate", f"{command.folder} is no project folder, so there is nothing to seal")
    if loop.gate:
        engine.keys.require_private()
    if loop.deadline and loop.deadline <= engine.clock.now():
        raise invalid("--deadline", "it has already passed")
    if command.client and sys.stdin and sys.stdin.isatty() and not command.client.is_headless(command.argv):
        raise invalid("CMD", f"{command.client.program} would stay open after its turn; give its headless form")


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
