"""What a run begins with: the files as they are now, or as they were at an earlier moment that still counts."""

import asyncio
from pathlib import Path

from safepark.checks.caller import Caller
from safepark.checks.protection import protection_of
from safepark.conversations import read_note
from safepark.core.model import Beginning, Run
from safepark.engine import Engine
from safepark.host.snapshots.git import Git
from safepark.host.snapshots.stock import main_checkout_place, take_stock, top_of


class Site:
    """A workspace, with what its gates protect."""

    def __init__(self, engine: Engine, workspace: str, project: str | None) -> None:
        self._engine, self._workspace, self._project = engine, workspace, project
        gates = engine.settings.for_folders(workspace, project).gates
        self.protect = [pattern for gate in gates.values() for pattern in gate.protect]
        self._within = self._path_in_its_project() if self.protect else None

    def _path_in_its_project(self) -> str | None:
        """A gate that runs in a subfolder still finds the project's tests, so those are protected too."""
        git, place = Git.containing(self._workspace), Path(self._project or self._workspace)
        paths = [place.relative_to(root) for root in self._engine.settings.projects if place.is_relative_to(root)]
        paths += [Path(git.prefix)] if git else []
        nearest = min(paths, key=lambda path: len(path.parts), default=Path())
        return "/".join(nearest.parts) or None

    async def begin_now(self) -> Beginning:
        engine, at = self._engine, self._engine.clock.now()
        stock = await asyncio.to_thread(take_stock, self._workspace, str(engine.home), self.protect, self._within)
        files = await engine.beginnings.put(stock.files)
        return Beginning(at=at, commit=stock.commit, files=files, within=self._within)

    async def beginning_for(self, caller: Caller, elder: Run | None, declared: bool) -> Beginning | None:
        earlier = await self._before_an_unaccepted_change() or self._of_run(elder)
        earlier = earlier or self._of_conversation(caller, declared)
        return await self.begin_now() if declared and earlier is None else earlier

    async def _before_an_unaccepted_change(self) -> Beginning | None:
        """Or else a second run would be proven on the very files that a person has not accepted."""
        engine, places = self._engine, (self._workspace, top_of(self._workspace, self._within))
        found = await engine.log.latest_change_in(engine.host, *places) if self.protect else None
        if found is None or found[1].status == "approved":
            return None
        run, subject = await engine.log.load(found[0]), found[1].subject or {}
        now = await protection_of(engine, run, self.protect)
        asked_about = {*subject.get("changed", ()), *subject.get("removed", ())}
        return self._of_run(run) if now and asked_about & {*now.changed, *now.removed} else None

    def _of_run(self, run: Run | None) -> Beginning | None:
        if run and run.workspace and run.beginning and run.beginning.files:
            return self._taken_over(run.beginning, run.workspace)
        return None

    def _of_conversation(self, caller: Caller, declared: bool) -> Beginning | None:
        """With nobody at it, an agent could change the tests first and declare its run afterwards."""
        conversation = caller.conversation
        name = (conversation.within or conversation.id) if conversation else ""
        session = read_note(str(self._engine.home), "session", name) or {}
        if "beginning" not in session:
            return None
        beginning = Beginning.model_validate_json(session["beginning"])
        if declared and not ("headless" in session and beginning.files):
            return None
        return self._taken_over(beginning, session["began_in"])

    def _taken_over(self, beginning: Beginning, began_in: str) -> Beginning | None:
        if began_in == self._workspace:
            return beginning
        if top_of(began_in, beginning.within) == top_of(self._workspace, self._within):
            return beginning.model_copy(update={"within": self._within})
        return None


async def begin_conversation(engine: Engine, workspace: str) -> Beginning:
    """Most conversations never have a run, so their files are noted only where a gate protects some."""
    site = Site(engine, workspace, main_checkout_place(workspace))
    if site.protect:
        return await site.begin_now()
    git = Git.containing(workspace)
    return Beginning(at=engine.clock.now(), commit=git.resolve("HEAD") if git else None)
