"""`safepark undo` puts a run's workspace back to a checkpoint. It saves the present first, so it can be undone."""

import asyncio
import os
from collections.abc import Callable
from typing import NamedTuple

from safepark.core.log import events
from safepark.core.log.states import LIVE
from safepark.core.model.run import Actor, Run
from safepark.core.model.scene import SavedWork
from safepark.engine import Engine
from safepark.entry.checkpoints import why_not_saved, work_lock
from safepark.entry.stopping import is_being_woken
from safepark.errors import Refusal
from safepark.home import notes
from safepark.home.files import read_hint
from safepark.host.files.git import Git
from safepark.host.paths import is_inside
from safepark.host.processes.identity import is_alive, pid_of
from safepark.host.snapshots.checkout import checkout_of
from safepark.host.snapshots.commits import branches_moved
from safepark.host.snapshots.undo import Plan, Target, Undo
from safepark.records.checkpoints import Numbered, choose_checkpoint, list_checkpoints
from safepark.remedies import Remedy
from safepark.text import name_some, shown

_LATELY = 50


class Proposal(NamedTuple):
    folder: str
    target: Numbered
    plan: Plan
    is_replaced: bool  # Another folder may have taken the place of the one that the run worked in.


class Outcome(NamedTuple):
    proposal: Proposal
    saved_as: int | None = None  # This checkpoint has what was there before. There is none if nothing was to do.
    not_put_back: list[str] = []


async def undo_run(engine: Engine, run_id: str, person: Actor, at: str, confirm: Callable[[Proposal], None]) -> Outcome:
    """`confirm` shows a person what will change, and raises unless they agree."""
    run = await engine.log.load(run_id)
    checkpoints = await list_checkpoints(engine, run)
    chosen = choose_checkpoint(run, checkpoints, at)
    undoer = _Undoer(engine, chosen.run_as_then(run), chosen, checkpoints)
    proposal, _, _ = await undoer.propose()
    if not proposal.plan.does_anything:
        return Outcome(proposal)
    confirm(proposal)
    async with work_lock(engine, proposal.folder):
        again, present, undo = await undoer.propose()
        if again != proposal:
            message = f"{proposal.folder} has changed since that was shown. Nothing was done."
            raise Refusal("wrong_state", message, Remedy("call_again"))
        async with engine.change(run_id) as draft:
            draft.observe(events.WorkSaved(work=present, workspace=chosen.workspace))
        saved_as = await _first_of_this_undo(engine, draft.run)
        not_put_back = await asyncio.to_thread(undo.carry_out)
        async with engine.change(run_id, person) as draft:
            draft.emit(events.Undone(to=chosen.number))
    return Outcome(proposal, saved_as, not_put_back)


async def _first_of_this_undo(engine: Engine, run: Run) -> int:
    """After an undo that was killed, only its own checkpoint has the state from before both."""
    completed = max([0, *[each.seq async for each in engine.log.history(run, of_type=events.Undone.type)]])
    *earlier, first = await list_checkpoints(engine, run)
    while earlier and earlier[-1].occasion == "undo" and earlier[-1].seq > completed:
        first = earlier.pop()
    return first.number


class _Undoer:
    def __init__(self, engine: Engine, run: Run, chosen: Numbered, checkpoints: list[Numbered]) -> None:
        here = [each for each in checkpoints if each.workspace == chosen.workspace]
        self._engine, self._chosen = engine, chosen
        self._run = run.model_copy(update={"checkpoint": here[-1].work})
        self._its_own = [each.work for each in here if each.is_the_runs] or [chosen.work]

    async def propose(self) -> tuple[Proposal, SavedWork, Undo]:
        engine, target = self._engine, await self._target()
        await _require_nobody_at_work(engine, target.snapshot.root)
        try:
            work, present = await engine.checkpoints_of(self._run).save("undo", also=target.snapshot)
        except OSError as error:
            message = f"The present state could not be saved first: {why_not_saved(error)}. Nothing was done."
            raise Refusal("system_error", message, Remedy("check_the_disk")) from error
        undo = await asyncio.to_thread(Undo, present, target)
        if in_use := undo.branch_in_use():
            message = "Branch {} is checked out in {}, so it cannot be here too. Nothing was done.".format(*in_use)
            raise Refusal("wrong_state", message, Remedy("free_the_branch"))
        is_replaced = self._its_own[-1].folder not in (None, work.folder)
        return Proposal(present.root, self._chosen, undo.plan, is_replaced), work, undo

    async def _target(self) -> Target:
        run, checkpoints = self._run, self._engine.checkpoints_of(self._run)
        snapshot, instead = await checkpoints.load(self._chosen.work), Remedy("restore_it_instead", run_id=run.id)
        if not self._engine.is_host_of(run):
            raise Refusal("wrong_state", f"The workspace of run {run.id} is on host {run.host}.", instead)
        if snapshot.root != run.top:
            raise Refusal("wrong_state", f"That checkpoint is of another folder than {run.top}.", instead)
        if not checkpoints.has_folder:
            raise Refusal("not_found", f"The folder {run.top} is gone.", instead)
        first, left = [await checkpoints.if_kept(self._its_own[each]) or snapshot for each in (0, -1)]
        worked_on = {each.branch for each in self._its_own if each.branch}
        if first.top and left.top:
            worked_on.update(await asyncio.to_thread(branches_moved, Git(snapshot.root), first.top.refs, left.top.refs))
        return Target(snapshot, self._chosen.at.timestamp(), left, worked_on)


async def _require_nobody_at_work(engine: Engine, folder: str) -> None:
    def overlaps(other: str | None) -> bool:
        return other is not None and (_is_part_of(other, folder) or _is_part_of(folder, other))

    live, lately = await engine.log.runs(states=LIVE), await engine.log.listing(states=["finished"], limit=_LATELY)
    for run in (each for each in (*live, *lately.runs) if engine.is_host_of(each) and overlaps(each.top)):
        if _is_at_work(engine, run):
            command = "sweep" if run.state == "finished" else "park"
            message = f"The agent of run {run.id} is at work in {run.workspace}. Nothing was done."
            raise Refusal("wrong_state", message, Remedy("stop_the_agent_first", command=command, run_id=run.id))
        if run.state != "parked" and (jobs := await _jobs_of(engine, run)):
            message = f"Run {run.id} still has processes running: {name_some(jobs, 3)}. Nothing was done."
            command = "park" if run.state == "waiting" else "sweep"
            raise Refusal("wrong_state", message, Remedy("stop_the_agent_first", command=command, run_id=run.id))
    for session in _headless_conversations(engine):
        if _is_part_of(os.path.realpath(session.cwd), folder):
            agent = f"A {session.client} agent (pid {pid_of(session.process)})"
            message = f"{agent} is at work in {shown(session.cwd)}. Nothing was done."
            raise Refusal("wrong_state", message, Remedy("let_that_agent_end"))


def _headless_conversations(engine: Engine) -> list[notes.Session]:
    """One that has no run is known only to the hooks."""
    sessions = (read_hint(file, notes.Session) for file in engine.home.glob(f"{notes.FOLDER}/*.session"))
    return [each for each in sessions if each and each.headless and not each.ended and is_alive(each.process)]


def _is_part_of(folder: str, above: str) -> bool:
    """A linked worktree that lies within another checkout is apart from it."""
    if not is_inside(folder, [above]):
        return False
    checkout = checkout_of(folder)
    return checkout.project is None or is_inside(above, [checkout.top or folder])


def _is_at_work(engine: Engine, run: Run) -> bool:
    is_present = engine.workspace_of(run).owner_is_present()
    if run.state == "finished":
        return run.is_supervised and is_present
    if is_being_woken(run):
        return True
    if run.state == "active":
        return is_present or run.running_loop is not None
    return run.state == "stopping" and run.park is not None and run.park.scene is None and not run.unsaved


async def _jobs_of(engine: Engine, run: Run) -> list[str]:
    if run.state == "finished" and not run.left_running:
        return []
    workspace = engine.workspace_of(run)
    running = await (workspace.running() if run.state == "waiting" else workspace.still_running())
    return [f"{each.label} ({each.command})" for each in running]
