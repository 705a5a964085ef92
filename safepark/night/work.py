"""This module opens a task in its worktree, keeps its work on a branch, and puts that on top of the night's."""

import asyncio
import os
import re
from contextlib import suppress
from itertools import chain
from pathlib import Path
from stat import S_IMODE
from typing import NamedTuple

from safepark.core.log import events
from safepark.core.log.effects.night import night_of, task_of
from safepark.core.model.night import ListedTask, Night, Task
from safepark.core.model.run import Baseline, Run
from safepark.core.rules.night import excused_for
from safepark.engine import Engine
from safepark.entry.baseline import BaselineFinder
from safepark.entry.begin import Placement
from safepark.gates.ignored import sort_ignored
from safepark.gates.work import Work
from safepark.home import write_whole
from safepark.host.paths import is_inside
from safepark.host.snapshots.checkout import checkout_of
from safepark.host.snapshots.checkpoints import WorkFolder
from safepark.host.snapshots.compare import Snapshot
from safepark.night.folders import Folders, Loan
from safepark.night.message import message_of, subject_of
from safepark.night.task_list import TaskList
from safepark.records.written_list import as_written
from safepark.text import mask, name_some, shown, within

_CONFLICT = re.compile(rb"^<{7} .*^>{7} ", re.MULTILINE | re.DOTALL)
_IN_A_SUBMODULE = "it has changed files in a submodule, which no commit of the project can hold"
_IGNORED = "it would commit files that your checkout ignores"
_UNCOMMITTED = "it has changed files that came along uncommitted from your checkout, so no commit can hold that"


class Changed(NamedTuple):
    paths: dict[str, bool]  # Each says whether it is there now.
    obstacle: str | None  # This names the changes that are left out, since no commit may have them.


class TaskWork:
    def __init__(self, engine: Engine, night: Night) -> None:
        self._engine, self._night = engine, night
        self.folders = Folders(engine.home, night)
        self.repository = self.folders.repository

    async def look_at_the_checkout(self) -> Snapshot:
        checkout = WorkFolder(self._engine.snapshots, self._engine.settings, self._night.checkout)
        return await checkout.look(names_ignored=True)

    async def loan(self) -> Loan:
        return self.folders.loan() or await asyncio.to_thread(self.folders.borrow, await self.look_at_the_checkout())

    def as_written(self, night: Night) -> Night:
        return as_written(self._engine.home, night)

    # Opening

    async def prepare(self, night: Night, number: int, text: str) -> tuple[Placement, Task]:
        """Make its worktree at the night's tip. Number 0 is the evening's, which has no branch."""
        folders, loan, branch = self.folders, await self.loan(), f"{night.branch}-{number}"
        await asyncio.to_thread(folders.create, number, night.tip, loan)
        top, workspace = folders.top_of(number), folders.workspace_of(number)
        if number:
            await asyncio.to_thread(self.repository.worktree(top).stand_on, branch, night.tip, keeps_index=True)
        checkout = await asyncio.to_thread(checkout_of, workspace)
        finder, outputs = BaselineFinder(self._engine, workspace, checkout), [f"{top}/{each}" for each in loan.settings]
        placement = Placement(
            root=top if top != workspace else None,
            outputs=outputs or None,
            project=checkout.project,
            repository=checkout.repository,
            branch=branch,
            baseline=await finder.begin_now(outputs),
        )
        task = Task(number=number, branch=branch, base=night.tip, lent=loan.lent)
        task.moved, task.python = folders.moved(number, loan), folders.python_of(number)
        task.excused, task.must_fix_one = excused_for(text, night.red)
        return placement, task

    # What it has changed

    async def changed(self, run: Run) -> Changed:
        """These are the very paths in which its gates see the work differ from its start."""
        checkpoints = self._engine.checkpoints_of(run)
        start = await checkpoints.if_kept(run.start)
        now = await checkpoints.look(start)
        if start is None or now is None:
            raise OSError(f"what run {run.id} began with is missing or damaged")

        loan = await self.loan()

        def compare() -> Changed:
            ignored = sort_ignored(now, run.started_at.timestamp(), (), None)
            changes = Work(start, now, now.root, ignored).changes
            borrowed = {os.path.relpath(each, now.root).replace(os.sep, "/") for each in run.outputs}
            paths = {path: item is not None for path, item in changes.items() if path not in borrowed}
            left_out = {
                _IN_A_SUBMODULE: [path for path in paths if path.startswith(tuple(start.submodules))],
                _IGNORED: [path for path in paths if self.folders.is_on_loan(path)],
                _UNCOMMITTED: self.folders.edited_instructions(task_of(run).number, loan),
            }
            clauses = [within(f"{why}: ", name_some(list(map(shown, each)))) for why, each in left_out.items()]
            rest = {path: paths[path] for path in paths.keys() - set(chain(*left_out.values()))}
            return Changed(rest, "; ".join(filter(None, clauses)) or None)

        return await asyncio.to_thread(compare)

    def has_conflicts(self, run: Run) -> list[str]:
        files = {path: Path(run.top or "", path) for path in task_of(run).conflicts}
        return [path for path, file in files.items() if file.is_file() and _CONFLICT.search(file.read_bytes())]

    def set_boxes(self, run: Run, listed: ListedTask, is_done: bool) -> None:
        """A ticked box says that a task is proven, so each is as the night's branch has it, whatever the agent did."""
        path, top = self._night.list_file, run.top or ""
        file = Path(os.path.realpath(Path(top, path or "")))
        if not (path and file.is_file() and is_inside(str(file), [top])):
            return
        with suppress(UnicodeDecodeError):  # It is then no list any more.
            now = TaskList(content := file.read_bytes())
            ticked = TaskList(self.repository.file_at(task_of(run).base, path)).boxes()
            if is_done and listed.box is not None:
                ticked |= dict.fromkeys(now.boxes(within=(listed.title, listed.box)), True)
            if (wanted := now.with_boxes(ticked)) != content:
                # Whatever a kill left in the worktree would pass for the agent's work.
                write_whole(file, wanted, mode=S_IMODE(file.stat().st_mode), by_way_of=os.path.dirname(top))

    # Committing

    async def commit(self, run: Run, listed: ListedTask, seals: list[str]) -> str:
        """Commit what has passed its gates, on the task's own branch."""
        task, changed = task_of(run), await self.changed(run)
        title, text = _publicly(listed, listed.title), _publicly(listed, listed.text)
        if task.request:
            title, text = task.request.splitlines()[0], f"{task.request}\n\nThis follows up on: {title}"

        def commit() -> str:
            worktree, history = self.repository.worktree(run.top or ""), self.repository.subjects(self._night.base)
            message = message_of(title, text, list(run.proofs.values()), seals, history)
            made = self.repository.commit(
                worktree.tree_with(task.base, changed.paths), task.base, message, may_sign=True
            )
            worktree.stand_on(task.branch, made)
            return made

        return await asyncio.to_thread(commit)

    async def keep(self, run: Run, listed: ListedTask) -> tuple[str, Changed | None]:
        """Commit its unfinished work on its own branch. Returns that commit, or its base if it has changed nothing."""
        task, repository = task_of(run), self.repository
        worktree, changed = repository.worktree(run.top or ""), None
        if task.set_aside:
            return task.set_aside, None
        if self.folders.is_whole(task.number):
            await asyncio.to_thread(self.set_boxes, run, listed, False)
            changed = await self.changed(run)

        def keep() -> str:
            earlier = repository.tip_of(task.branch) or task.base
            tree = worktree.tree_with(task.base, changed.paths) if changed else repository.tree_of(earlier)
            commit = task.base
            if tree != repository.tree_of(task.base):
                commit = repository.commit(
                    tree,
                    task.base,
                    f"{subject_of(f'Unfinished: {_publicly(listed, listed.title)}')}\n\nIt is not proven.\n",
                )
            if changed:
                worktree.stand_on(task.branch, commit)
            return commit

        return await asyncio.to_thread(keep), changed

    # Moving

    def is_behind(self, run: Run, night: Night) -> bool:
        task = task_of(run)
        return task.base != night.tip or bool(task.set_aside) or not self.folders.is_whole(task.number)

    async def rebase(self, run: Run, night: Night) -> Run:
        """Its work is on record as a commit before a file is touched, so this can be begun again at any point."""
        engine, task, tip, loan = self._engine, task_of(run), night.tip, await self.loan()
        worktree = self.repository.worktree(run.top or "")
        work, changed = await self.keep(run, self.as_written(night).task(task.number))
        if changed and changed.obstacle:
            raise OSError(changed.obstacle)
        if not task.set_aside:
            async with engine.change(run.id) as draft:
                draft.observe(events.WorkSetAside(commit=work))
        is_new = not self.folders.is_whole(task.number) or await asyncio.to_thread(
            self.folders.is_outdated, task.number
        )
        if is_new:
            await asyncio.to_thread(self.folders.create, task.number, tip, loan)
        else:
            await asyncio.to_thread(worktree.switch, work, tip)
            await asyncio.to_thread(self.folders.restore_settings, task.number, loan)
        start = await self._begin_anew(run, is_new)
        conflicts = await asyncio.to_thread(worktree.apply, work) if work != task.base else []
        await asyncio.to_thread(worktree.stand_on, task.branch, tip, keeps_index=True)
        rebased = events.WorkRebased(
            workspace=run.workspace or "",
            root=run.root,
            project=run.project,
            start=start,
            base=tip,
            conflicts=[shown(each) for each in conflicts] or None,
        )
        async with engine.change(run.id) as draft:
            draft.observe(rebased)
        return draft.run

    async def _begin_anew(self, run: Run, is_new: bool) -> Baseline:
        """In a worktree that it has had all along, what was installed since its first start stays its doing."""
        workspace = run.workspace or ""
        finder = BaselineFinder(self._engine, workspace, await asyncio.to_thread(checkout_of, workspace))
        start = await finder.begin_now(run.outputs)
        if start.saved:
            start.saved.branch = task_of(run).branch
        return start if is_new else start.model_copy(update={"at": run.started_at})

    # Closing

    async def clear(self, run: Run, night_run: Run) -> None:
        """Remove the worktree of a task that has finished. Work that has not landed stays on its branch."""
        task, listed = task_of(run), self.as_written(night_of(night_run)).task(task_of(run).number)
        if listed.has_landed:
            now = await self._engine.checkpoints_of(run).if_kept(run.checkpoint)
            ignored = await asyncio.to_thread(sort_ignored, now, float("inf"), (), None) if now else None
            await asyncio.to_thread(self.folders.clear, task.number, list(ignored.installed) if ignored else None)
            await asyncio.to_thread(self.repository.delete, task.branch, task.commit or "")
            return
        with suppress(OSError):  # The worktree then stays, and the report names it.
            commit, changed = await self.keep(run, listed)
            if task.set_aside:
                await asyncio.to_thread(self.repository.move, task.branch, commit, self.repository.tip_of(task.branch))
            if not (changed and changed.obstacle):
                await asyncio.to_thread(self.folders.clear, task.number)
                await asyncio.to_thread(self.repository.delete, task.branch, task.base)


def _publicly(listed: ListedTask, words: str) -> str:
    """The words of a task with a box are in the repository already."""
    return mask(words) if listed.box is None else words
