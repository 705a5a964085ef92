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
from safepark.host.paths import is_inside
from safepark.host.processes.identity import is_alive, pid_of
from safepark.host.snapshots.compare import Snapshot
from safepark.host.snapshots.undo import Plan, Undo
from safepark.records.checkpoints import Numbered, choose_checkpoint, list_checkpoints
from safepark.remedies import Remedy
from safepark.text import name_some, shown

_LATELY = 50


class Proposal(NamedTuple):
    folder: str
    target: Numbered
    plan: Plan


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
            draft.observe(events.WorkSaved(work=present))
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
        self._engine, self._run, self._chosen = engine, run, chosen
        self._worked_on = {each.work.branch for each in checkpoints if each.is_the_runs and each.work.branch}
        self._latest = checkpoints[-1].work

    async def propose(self) -> tuple[Proposal, SavedWork, Undo]:
        engine, run = self._engine, self._run
        target = await self._target()
        await _require_nobody_at_work(engine, target.root)
        try:
            work, present = await self._save_the_present(target)
        except OSError as error:
            message = f"The present state could not be saved first: {why_not_saved(error)}. Nothing was done."
            raise Refusal("system_error", message, Remedy("check_the_disk")) from error
        undo = await asyncio.to_thread(Undo, present, target, self._worked_on, engine.snapshots.read_if_there)
        if in_use := undo.branch_in_use():
            message = "Branch {} is checked out in {}, so it cannot be here too. Nothing was done.".format(*in_use)
            raise Refusal("wrong_state", message, Remedy("try_again_once_mended"))
        return Proposal(run.top or "", self._chosen, undo.plan), work, undo

    async def _target(self) -> Snapshot:
        engine, run = self._engine, self._run
        target = await engine.checkpoints_of(run).load(self._chosen.work)
        if not engine.is_host_of(run) or target.root != run.top:
            why = (
                f"is on host {run.host}"
                if not engine.is_host_of(run)
                else "is not the folder that this checkpoint is of"
            )
            raise Refusal(
                "wrong_state", f"The workspace of run {run.id} {why}.", Remedy("restore_it_instead", run_id=run.id)
            )
        if not os.path.isdir(target.root):
            message = f"The folder {target.root} is gone."
            raise Refusal("not_found", message, Remedy("restore_it_instead", run_id=run.id))
        await engine.snapshots.bring(target.manifest.content_digests())
        return target

    async def _save_the_present(self, target: Snapshot) -> tuple[SavedWork, Snapshot]:
        run = self._run.model_copy(update={"checkpoint": self._latest})
        if not os.path.isdir(run.workspace or ""):  # The night may have removed the subfolder that it ran in.
            run = run.model_copy(
                update={"workspace": run.top, "beginning": None, "own_beginning": None, "checkpoint": None}
            )
        work, present = await self._engine.checkpoints_of(run).save("undo", also=target)
        return work.model_copy(update={"within": self._chosen.work.within}), present


async def _require_nobody_at_work(engine: Engine, folder: str) -> None:
    def overlaps(other: str | None) -> bool:
        return other is not None and (is_inside(other, [folder]) or _shares_a_checkout(folder, other))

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
        if is_inside(os.path.realpath(session.cwd), [folder]):
            agent = f"A {session.client} agent (pid {pid_of(session.process)})"
            message = f"{agent} is at work in {shown(session.cwd)}. Nothing was done."
            raise Refusal("wrong_state", message, Remedy("try_again_once_mended"))


def _headless_conversations(engine: Engine) -> list[notes.Session]:
    """One that has no run is known only to the hooks."""
    sessions = (read_hint(file, notes.Session) for file in engine.home.glob(f"{notes.FOLDER}/*.session"))
    return [each for each in sessions if each and each.headless and not each.ended and is_alive(each.process)]


def _shares_a_checkout(folder: str, above: str) -> bool:
    """A worktree that lies within another checkout is apart from it."""
    return is_inside(folder, [above]) and not os.path.isfile(os.path.join(folder, ".git"))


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
