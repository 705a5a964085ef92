"""This is a workspace on this machine."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from safepark.core.log import events
from safepark.core.log.states import WORKING
from safepark.core.model.run import Conversation, Park, Run
from safepark.core.model.scene import NO_WORKSPACE, SavedWork, Scene, Seen, Stopped
from safepark.home.files import DamagedFile
from safepark.home.notes import Lifted, read_note, session_of
from safepark.host.files.digest import Artifact, read_place
from safepark.host.processes.identity import boot_id, lineage, start_of
from safepark.host.processes.ownership import Census, Ownership
from safepark.host.processes.stopping import Sweep, describe, find_owned, thaw
from safepark.host.processes.table import ProcessTable, process_table
from safepark.host.scene.clean_check import CleanCheck
from safepark.host.scene.containers import Containers, seen
from safepark.host.scene.engines import Engines, find_engines
from safepark.host.scene.family import company_of, is_present, relatives_of
from safepark.host.scene.writers import FolderUsers, jobs_in_panes, untagged_servers, users_of
from safepark.host.snapshots.checkpoints import Checkpoints
from safepark.host.workspace import Finding, ReportProgress, Workspace
from safepark.settings import SettingsFile
from safepark.store.log import Log

_AFTER_A_PARK = ("contract", "recovery_only", "released", "retry")


def freeze_journal(home: Path, run_id: str) -> Path:
    return home / "frozen" / run_id


def _cut_off_at(conversation: Conversation, tick: int) -> Conversation:
    """A job that starts within that very clock tick belongs to what comes next."""
    return conversation.model_copy(update={"until": conversation.until or tick - 1})


class LocalWorkspace(Workspace):
    is_here = True

    def __init__(
        self, run: Run, home: Path, settings: SettingsFile, log: Log, checkpoints_of: Callable[[Run], Checkpoints]
    ) -> None:
        super().__init__(run)
        self.folder = run.workspace
        self._home = home
        self._settings = settings
        self._log = log
        self._checkpoints_of = checkpoints_of
        # A stop adds to this, so that the proof still knows a survivor whose parent has died.
        why = "an earlier park kept it running"
        if run.state == "finished":
            why = "the run left it running when it finished"
        self._remembered = dict.fromkeys(run.kept_processes, why)

    @property
    def _first_began(self) -> float:
        return (self._run.began_at or self._run.created_at).timestamp()

    # Its processes

    def owner_is_present(self) -> bool:
        return is_present(self._run.owner, self._home)

    async def running(self) -> list[Seen]:
        census = Census(self._table(), await self.ownership(spare_agent=True))
        found = await asyncio.to_thread(lambda: list(census.sweep()))
        return [Seen(pid=process.pid, command=describe(process), why=why) for process, why in found]

    async def left_running(self) -> list[tuple[Seen, str | None]]:
        ownership = await self._since_its_start(await self.ownership(spare_agent=True))

        def look() -> list[tuple[Seen, str | None]]:
            table, containers = self._table(), self._containers(ownership)
            census = Census(table, ownership)
            own = [(Seen(pid=each.pid, command=describe(each), why=why), each.identity) for each, why in census.sweep()]
            own += [(seen(container, why), container.identity) for container, why in containers.own()]
            users = users_of(table, self.folder) if self.folder else FolderUsers()
            perhaps = [*untagged_servers(table, census, ownership, users), *containers.perhaps_own()]
            perhaps += [
                Seen(pid=each.pid, command=describe(each), why=f"it {why}")
                for each, why in jobs_in_panes(table, census, users)
            ]
            return [*own, *((each, None) for each in perhaps)]

        return await asyncio.to_thread(look)

    async def stop(self, *, spare_agent: bool) -> list[Stopped]:
        return await self._stop(await self.ownership(spare_agent))

    async def sweep(self) -> list[Stopped]:
        return await self._stop(await self._ownership_afterwards())

    async def still_running(self) -> list[Seen]:
        ownership = await self._ownership_afterwards()

        def look() -> list[Seen]:
            processes = Census(self._table(), ownership).sweep()
            found = [Seen(pid=each.pid, command=describe(each), why=why) for each, why in processes]
            return found + [seen(container, why) for container, why in self._containers(ownership).own()]

        return await asyncio.to_thread(look)

    async def _ownership_afterwards(self) -> Ownership:
        ownership = await self.ownership(spare_agent=False)
        if self._run.state == "finished":  # its finish named the jobs that had only the conversation's marker
            ownership.conversations, ownership.relatives = (), None
        ownership.conversations = [self._until_reopened(each) for each in ownership.conversations]
        return ownership

    def _until_reopened(self, conversation: Conversation) -> Conversation:
        process = session_of(self._home, conversation.id).process
        if process == conversation.process or not process.startswith(conversation.boot):
            return conversation
        return _cut_off_at(conversation, start_of(process))

    async def _stop(self, ownership: Ownership) -> list[Stopped]:
        sweep = Sweep(self._table(), ownership, freeze_journal(self._home, self._run.id))
        grace_seconds, containers = self._settings.current().stop_grace_seconds, self._containers(ownership)

        def stop() -> list[Stopped]:
            # Containers first, while the commands that started them can still be seen.
            stopped = containers.stop(grace_seconds)
            processes = sweep.run(grace_seconds)
            if processes:  # one of them may have started another meanwhile
                stopped = [each for each in stopped if not each.survived] + containers.stop(grace_seconds)
            return stopped + processes

        return await asyncio.to_thread(stop)

    @cached_property
    def _engines(self) -> Engines:
        return Engines(find_engines(self._table()) if self._settings.current().containers else [])

    def _containers(self, ownership: Ownership) -> Containers:
        return Containers(self._engines, self._table(), ownership, self.folder)

    async def _since_its_start(self, ownership: Ownership) -> Ownership:
        """What began while the run was parked is not its work."""
        ownership.began = self._first_began
        if self._run.attempt > 1 and (self.folder or self._engines):
            async for logged in self._log.every_event(self._run.id, of_type=events.Resumed.type):
                if logged.data.get("how") in _AFTER_A_PARK:
                    ownership.began = logged.at.timestamp()
        return ownership

    def thaw(self) -> None:
        thaw(freeze_journal(self._home, self._run.id))

    async def ownership(self, spare_agent: bool) -> Ownership:
        """Return what the run may call its own just now."""
        run, park = self._run, self._run.live_park
        spared: set[str | None] = {*lineage()}
        if park and spare_agent:
            spared.update(park.spared)
        if run.owner and (run.supervision or run.is_supervised):  # the client is then the run's own job
            spared.add(run.owner.process)
        else:
            spared.update(conversation.process for conversation in run.conversations)
        marking = list(filter(None, [await self._while_it_marks(each) for each in run.conversations]))
        relatives = await relatives_of(run, marking[-1], self._log, self._home, spare_agent) if marking else None
        return Ownership(
            run.id,
            str(self._home),
            conversations=marking,
            relatives=relatives,
            spared=frozenset(filter(None, spared)),
            keep_running=park.keep_running if park else (),
            remembered=self._remembered,
        )

    async def _while_it_marks(self, conversation: Conversation) -> Conversation | None:
        """Return the conversation, cut to the time in which what it started was this run's work."""
        run = self._run
        if conversation.boot != boot_id() or (run.park and run.park.parked_at and run.park.attempt == run.attempt):
            return None
        # With two live runs in one conversation, its marker cannot say whose a process is.
        working = await self._log.runs(states=WORKING, conversation=conversation.id, limit=3)
        if any(other.id != run.id and not other.is_placeholder for other in working):
            return None
        try:
            lifted = read_note(self._home, Lifted, conversation.id)
        except DamagedFile:  # Any of its jobs may be a person's, and the clean check still finds those that write.
            return None
        if lifted and (lifted.run_id, lifted.attempt) == (run.id, run.attempt):
            return _cut_off_at(conversation, lifted.ticks)
        return conversation

    def _table(self) -> ProcessTable:
        return process_table(self._settings.current())

    # Its scene

    async def check_scene_at_once(self) -> Scene | None:
        if self.folder or self._engines or find_owned(self._table(), await self.ownership(spare_agent=True)) != []:
            return None
        return Scene(verdict="unverified", reason=NO_WORKSPACE)

    async def check_scene(self, report: ReportProgress) -> Finding:
        park = self._run.park
        assert park is not None
        ownership = await self._since_its_start(await self.ownership(spare_agent=True))
        check, containers = (
            CleanCheck(
                self._table(),
                ownership,
                self.folder,
                self._settings.current().for_folders(self.folder, self._run.project),
            ),
            self._containers(ownership),
        )

        def look() -> None:
            check.take_in(containers.look())
            check.look_at_processes()

        if check.workspace:
            check.count_in(await company_of(self._run, check.workspace, self._log, self._home))
            return await self._watch_folder(check, look, park, report)
        await asyncio.to_thread(look)
        if (park.account.logs or self._checkpoints_of(self._run).has_folder) and not park.work:
            return Finding(check.scene(0, 0), await self._save({}))
        return Finding(check.scene(0, 0))

    async def _watch_folder(
        self, check: CleanCheck, look: Callable[[], None], park: Park, report: ReportProgress
    ) -> Finding:
        quiet_seconds = max(self._settings.current().quiet_seconds, park.quiet_seconds)
        await report("Looking for writers, and saving the work")
        await asyncio.to_thread(check.open_window)
        closes_at, watched = time.monotonic() + quiet_seconds, len(check.stamps)

        # This work fits inside the window, and the window's end shows that what was saved is one consistent state.
        await asyncio.to_thread(look)
        work, stamps_for_later = None, None
        if park.work:  # a retry saves only once it succeeds, or each failure would leave content that nothing names
            stamps_for_later = dict(check.stamps)
        else:
            work = await self._save(check.stamps)
        if check.disturbances and not park.accepted_by:
            return Finding(check.scene(0, 0), work)

        while (left := closes_at - time.monotonic()) > 0:
            await report(f"Watching {watched} files stay still: {left:.0f} s to go")
            await asyncio.sleep(min(left, 5))
        await asyncio.to_thread(check.close_window)
        await asyncio.to_thread(look)
        if stamps_for_later is not None and (park.accepted_by or not check.disturbances):
            work = await self._save(stamps_for_later)
        return Finding(check.scene(quiet_seconds, watched), work)

    # Its files

    async def _save(self, stamps: dict[str, bytes]) -> SavedWork | None:
        """Where someone else has changed the workspace for another, what it holds is not the run's work."""
        if self._run.workspace_problem:
            return None
        return (await self._checkpoints_of(self._run).save("park", stamps))[0]

    async def digest(self, place: str, without: Sequence[str] = ()) -> Artifact | None:
        return await asyncio.to_thread(read_place, os.path.join(self.folder or "", place), without)
