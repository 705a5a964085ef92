"""A run follows its agent into another worktree of its repository."""

import asyncio
import os
from datetime import UTC, datetime

from safepark.checks.caller import storable_path
from safepark.core.log import events
from safepark.core.model.run import Baseline, Run
from safepark.engine import Engine
from safepark.entry.baseline import BaselineFinder
from safepark.host.paths import path_within
from safepark.host.snapshots.checkout import checkout_of, first_commit_of


async def follow_into(engine: Engine, run: Run, folder: str, has_begun: bool) -> Run:
    """`has_begun` says that the agent may have written there already."""
    if run.workspace is None or run.task or run.state == "finished" or not engine.is_host_of(run):
        return run
    there = await asyncio.to_thread(checkout_of, os.path.realpath(folder))
    here = await asyncio.to_thread(checkout_of, run.workspace)
    if there.top in (None, here.top) or there.repository != run.repository:
        return run
    assert there.top is not None
    # The gate runs in the same place of the project as before.
    same_place = os.path.join(there.top, path_within(run.repository or "", run.project or run.workspace) or "")
    workspace = os.path.realpath(same_place if os.path.isdir(same_place) else there.top)
    storable_path(workspace, "workspace")
    checkout = await asyncio.to_thread(checkout_of, workspace)
    finder = BaselineFinder(engine, workspace, checkout)
    # Any later worktree may rest on the agent's own changes to protected files.
    is_its_first = run.attempt == 1 and not (run.own_beginning or run.checkpoint or run.conversation)
    moved = events.WorkMoved(
        workspace=workspace,
        root=finder.root if finder.root != workspace else None,
        project=checkout.project,
        start=await _start_in(engine, run, finder, workspace, has_begun),
        keeps_beginning=None if is_its_first else True,
    )
    async with engine.change(run.id) as draft:
        if draft.run.state != "finished" and draft.run.workspace == run.workspace:
            draft.observe(moved)
    return draft.run


async def _start_in(engine: Engine, run: Run, finder: BaselineFinder, workspace: str, has_begun: bool) -> Baseline:
    (opening,) = await engine.log.events(run.id, limit=1)
    started = opening.event
    assert isinstance(started, events.RunStarted)
    first_start = started.own_beginning or started.beginning
    if started.workspace == workspace and first_start:  # It has come back.
        return first_start
    commit, made_at = await asyncio.to_thread(first_commit_of, finder.root) or (None, 0)
    if has_begun and commit and made_at >= int(run.started_at.timestamp()):
        return await finder.begin_as_checked_out(commit, datetime.fromtimestamp(made_at, UTC))
    return await finder.begin_now()


async def follow_if_untouched(engine: Engine, run: Run, folder: str) -> Run:
    """An agent that has changed nothing in its run's workspace, and has gone to another worktree, works there."""
    there = await asyncio.to_thread(checkout_of, os.path.realpath(folder))
    if there.repository != run.repository or there.top in (None, run.top):
        return run
    checkpoints = engine.checkpoints_of(run)
    if checkpoints.has_folder:
        taken = await checkpoints.summary()
        if taken is None:
            return run
        inner = os.path.relpath(there.top or "", run.top).replace(os.sep, "/") + "/"
        diff = taken[1]
        if any(
            not each.path.startswith(inner) for each in diff.files + (diff.committed.files if diff.committed else [])
        ):
            return run
    return await follow_into(engine, run, folder, has_begun=True)
