"""A supervisor looks for the worktree that its client makes. With hooks, the client says so itself, and sooner."""

import asyncio
import os

from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.states import WORKING
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.entry.follow import follow_into
from safepark.host.files.git import Git
from safepark.host.processes.table import process_table
from safepark.host.scene.writers import users_of
from safepark.host.snapshots.checkout import first_commit_of


class WorktreeSearch:
    """Make it before the launch."""

    def __init__(self, engine: Engine, command: AgentCommand) -> None:
        self._engine, self._folder = engine, os.path.realpath(command.folder)
        self._git = Git.containing(command.folder) if command.worktree else None
        self._endings = tuple(
            os.path.join(os.sep, "worktrees", name) for name in (command.worktree.values if command.worktree else ())
        )
        self._earlier = self._worktrees()

    def _worktrees(self) -> set[str]:
        return set(filter(os.path.isdir, self._git.worktrees().values())) if self._git else set()

    def is_on(self, run: Run) -> bool:
        return self._git is not None and run.workspace == self._folder and run.state != "finished"

    async def follow(self, run: Run, has_exited: bool = False) -> Run:
        if not self.is_on(run):
            return run
        present = await asyncio.to_thread(self._worktrees)
        new = [each for each in present - self._earlier if await asyncio.to_thread(first_commit_of, each)]
        found = [each for each in (*self._earlier, *new) if each.endswith(self._endings)]
        if new and not found:
            found = await (self._of_nobody_else(run, new) if has_exited else self._in_use(run, new))
        if len(found) == 1:
            return await follow_into(self._engine, run, found[0], has_begun=found[0] in new)
        if found and has_exited:
            return await self._give_up(run, "which of several new worktrees its client made is not known")
        return run

    async def require_found(self, run: Run) -> Run:
        """The checkout that the client was started in is not where its agent has worked, so no gate may run there."""
        if not self.is_on(run) or run.workspace_problem or run.waiters:
            return run
        return await self._give_up(run, "its client was to work in a worktree, and has left none")

    async def _give_up(self, run: Run, why: str) -> Run:
        async with self._engine.change(run.id) as draft:
            if draft.run.state in WORKING:
                draft.observe(events.WorkspaceChanged(why=why))
        return draft.run

    async def _in_use(self, run: Run, folders: list[str]) -> list[str]:
        own = {each.pid for each in await self._engine.workspace_of(run).running()}
        table = process_table(self._engine.settings)
        return [each for each in folders if any(process.pid in own for process, _ in users_of(table, each).holders)]

    async def _of_nobody_else(self, run: Run, folders: list[str]) -> list[str]:
        others = (await self._engine.log.listing(repository=run.repository, limit=200)).runs
        return [each for each in folders if all(other.top != each for other in others)]


def where_it_works(command: AgentCommand, run: Run) -> AgentCommand:
    """Once the run has followed its client into a worktree, every launch is in that one."""
    if command.worktree and run.workspace not in (None, os.path.realpath(command.folder)):
        return command.in_its_worktree(run.workspace or "")
    return command
