"""A run's work is saved whenever its agent stops, and is looked at again before that agent is launched."""

import asyncio
import errno
import os
import sys
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from safepark.canonical import fingerprint
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import IN_PARK
from safepark.core.model.run import Run
from safepark.core.model.scene import Checkpoint, Drift, Occasion, SavedWork
from safepark.engine import Engine
from safepark.entry.spending import count_spending
from safepark.home.locks import locked
from safepark.host.snapshots.checkout import has_checked_out_since, identity_of
from safepark.host.snapshots.compare import Snapshot, drift_between
from safepark.text import clip, shown, within


def why_not_saved(error: OSError) -> str:
    is_macos_privacy = sys.platform == "darwin" and error.errno == errno.EPERM
    advice = "; `safepark doctor` says how to grant access" if is_macos_privacy else ""
    return clip(shown(error.strerror or str(error)), 300) + advice


def work_lock(engine: Engine, root: str | None) -> AbstractAsyncContextManager[None]:
    """It keeps an undo, and the start of an agent in the same folder, apart."""
    return locked(engine.home, f"work-{fingerprint(root)[:24]}")


class Saving(NamedTuple):
    """This is a checkpoint that is yet to be put on record, or the reason why there is none."""

    work: SavedWork | None = None
    state: Snapshot | None = None
    problem: str | None = None

    def record(self, draft: Draft) -> None:
        if self.work:
            draft.observe(events.WorkSaved(work=self.work))
        elif self.problem and self.problem != draft.run.unsaved:
            draft.observe(events.WorkNotSaved(why=self.problem))


async def take_checkpoint(engine: Engine, run: Run, occasion: Occasion) -> Saving:
    checkpoints = engine.checkpoints_of(run)
    if not checkpoints.has_folder:
        return Saving()
    try:
        return Saving(*await checkpoints.save(occasion))
    except OSError as error:
        return Saving(problem=why_not_saved(error))


async def save_work(engine: Engine, run: Run, occasion: Occasion) -> Run:
    """Save it as it is, unless a park does that, or the workspace is no longer the one that its agent left."""
    if run.state in IN_PARK or run.outcome == "safe_stop" or run.workspace_problem:
        return run
    run = await count_spending(engine, run)
    saving = await take_checkpoint(engine, run, occasion)
    if not any(saving):
        return run
    async with engine.change(run.id) as draft:
        if draft.run.state not in IN_PARK and draft.run.attempt == run.attempt and _is_news(saving.work, draft.run):
            saving.record(draft)
    return draft.run


def _is_news(work: SavedWork | None, run: Run) -> bool:
    if work is None or work.occasion == "round" or run.unsaved:
        return True
    return (work.in_brief(), work.tally) != (run.left_as, run.tally)


class CaughtUp(NamedTuple):
    run: Run
    drift: Drift | None = None
    obstacle: str | None = None  # With one, no agent may be launched.


async def catch_up(engine: Engine, run: Run, person_knows: bool = False) -> CaughtUp:
    """Save what has changed since its agent stopped, before that agent can write over it."""
    if run.workspace is None or not engine.is_host_of(run):
        return CaughtUp(run)
    checkpoints = engine.checkpoints_of(run)
    if not os.path.isdir(run.workspace):
        return CaughtUp(run, obstacle=f"its folder {run.workspace} is gone")
    if not (run.stopped_at or run.unsaved):
        return CaughtUp(run)
    async with work_lock(engine, run.top):
        saving = await take_checkpoint(engine, run, "resume")
    latest, then = run.latest_checkpoint, await checkpoints.if_kept(run.stopped_at)
    try:
        now = saving.state or await checkpoints.look(then)
    except OSError as error:
        return CaughtUp(run, obstacle=f"its workspace cannot be read: {why_not_saved(error)}")
    drift = await asyncio.to_thread(drift_between, then, now) if then and now else None
    is_as_left = drift is not None and not drift.describe()
    obstacle = _switch_between(latest, now, is_as_left) if latest and now and run.stopped_at else None
    async with engine.change(run.id) as draft:
        if draft.run.state == "finished" or draft.run.stopped_at != run.stopped_at:  # An agent has gone on meanwhile.
            return CaughtUp(draft.run)
        if obstacle and not (person_knows and obstacle == run.workspace_problem):
            if obstacle != draft.run.workspace_problem:
                draft.observe(events.WorkspaceChanged(why=obstacle))
            return CaughtUp(draft.run, drift, obstacle)
        if not _is_on_record(saving.work, latest, is_as_left) or run.workspace_problem or run.unsaved:
            saving.record(draft)
    if saving.problem and drift and not is_as_left:
        return CaughtUp(draft.run, drift, f"what has changed since its agent stopped cannot be saved: {saving.problem}")
    return CaughtUp(draft.run, drift)


def _is_on_record(work: SavedWork | None, latest: Checkpoint | None, is_as_left: bool) -> bool:
    if work is None or latest is None or (work.differs, work.head) != (0, latest.head):
        return False
    return is_as_left or latest.occasion == "resume"


def _switch_between(then: Checkpoint, now: Snapshot, is_as_left: bool) -> str | None:
    branch, head = (now.top.branch, now.top.head) if now.top else (None, None)
    if branch != then.branch or (not branch and head != then.head and has_checked_out_since(now.root, then.head)):
        was, other = _place(then.branch, then.head), _place(branch, head)
        return f"its workspace was on {was} when its agent stopped, and is on {other} now"
    # Some file systems renumber their folders at a reboot, so a folder with the very same work will do.
    if then.folder not in (None, identity_of(now.root)) and not is_as_left:
        return "its workspace has been replaced by another folder since its agent stopped"
    return None


def _place(branch: str | None, head: str | None) -> str:
    return branch or within("commit ", (head or "")[:12]) or "no branch"
