"""The proof that a scene is clean: nothing of the run is left, nobody writes, and nothing changes for a while."""

import os
import stat
from collections.abc import Iterator

from safepark.core.reports import KeptJob
from safepark.core.scene import Disturbance, Scene, Seen
from safepark.host.scene import tree
from safepark.host.scene.exemptions import EVERYDAY, Exemptions
from safepark.host.scene.identity import pid_of
from safepark.host.scene.ownership import Census, Ownership
from safepark.host.scene.roles import own_role
from safepark.host.scene.stopping import describe
from safepark.host.scene.table import Process, ProcessTable
from safepark.host.scene.writers import HARMLESS, hidden_writers, users_of
from safepark.settings import Settings
from safepark.text import name_some, shown

_LISTED = 50
NO_WORKSPACE = "the run has no workspace, so no files were watched"


class Proof:
    """Call `look_at_processes`, `open_window` and, after the quiet time, `close_window`; then read the `scene`."""

    def __init__(self, table: ProcessTable, ownership: Ownership, workspace: str | None, settings: Settings) -> None:
        self._table = table
        self._ownership = ownership
        self.workspace = workspace if workspace and os.path.isdir(workspace) else None
        missing = f"the workspace {workspace} no longer exists" if workspace else NO_WORKSPACE
        self._doubts = [table.blind_spot] if self.workspace else [missing]
        self._exempt = Exemptions(workspace or os.sep)
        self._exempt.add(settings.volatile, "volatile by the settings", always_listed=True)
        self._exempt.add(EVERYDAY, "a client's or editor's own file")
        self._kept: dict[int, str] = {}
        self._kept_own: set[str] = set()
        self._reported: dict[int, Seen] = {}
        self._notes: dict[str, str] = {}
        self.disturbances: dict[tuple[int | None, str | None], Disturbance] = {}
        self.stamps: dict[str, bytes] = {}

    def look_at_processes(self) -> None:
        census = Census(self._table, self._ownership)
        for process, why in census.sweep():
            self._disturb(f"is still running, though {why}", process)
        if self._ownership.keep_running:
            for pid in self._table.pids():
                census.judge(pid)
        for process, judgement in list(census.judged.values()):
            if judgement.kept:
                self._keep(process, judgement.kept)
                self._kept_own |= {process.identity} if judgement.passes_on else set()
            elif judgement.shielded:
                self._reported[process.pid] = Seen(pid=process.pid, command=describe(process), why=judgement.shielded)
        matched = [judgement.kept for _, judgement in census.judged.values()]
        for job in self._ownership.keep_running:
            if job not in matched:
                self._notes[repr(job)] = f"keep_running named {job.pid or job.command}, which is not running"
        if self.workspace:
            self._look_for_writers(self.workspace)

    def open_window(self) -> None:
        assert self.workspace is not None
        unreadable: list[str] = []
        self.stamps = dict(tree.walk(self.workspace, unreadable, self._ownership.home))
        if unreadable:
            self._doubts.append(f"these folders could not be read: {name_some([shown(each) for each in unreadable])}")

    def close_window(self) -> None:
        assert self.workspace is not None
        changed = list(self._changes(self.workspace))
        exempt = {path for path, _ in changed if self._exempt.cover(path)}
        # A folder's time also moves when an exempt file in it comes or goes, so it counts only with no such excuse.
        excused = {os.path.dirname(path) for path, _ in changed} | {os.path.dirname(each) for each in self._exempt.used}
        for path, is_folder in changed:
            if path not in exempt and not (is_folder and (path in excused or os.path.basename(path) == ".git")):
                self._disturb("changed during the quiet window:", path=path)

    def scene(self, quiet_seconds: float, files_watched: int) -> Scene:
        doubts = "; ".join(filter(None, self._doubts)) or None
        exceptions = [*self._kept.values(), *(f"{shown(path)}: {why}" for path, why in self._exempt.used.items())]
        return Scene(
            verdict="not_clean" if self.disturbances else "unverified" if doubts else "clean",
            reason=doubts,
            remaining=list(self.disturbances.values())[:_LISTED],
            reported=list(self._reported.values())[:_LISTED],
            exceptions=exceptions[: 2 * _LISTED],
            kept_processes=sorted(self._kept_own)[:_LISTED],
            notes=list(self._notes.values()),
            quiet_seconds=quiet_seconds,
            files_watched=files_watched,
        )

    def _changes(self, workspace: str) -> Iterator[tuple[str, bool]]:
        before, self.stamps = self.stamps, {}
        for path, stamp in tree.walk(workspace, [], self._ownership.home):
            earlier = before.pop(path, None)
            if earlier != stamp:
                mode = tree.unpack(stamp).mode
                if earlier is None or tree.is_content(mode) or stat.S_ISDIR(mode):  # traffic on a pipe moves its times
                    yield path, earlier is not None and stat.S_ISDIR(mode)
        yield from ((path, False) for path in before)

    def _keep(self, process: Process, job: KeptJob) -> None:
        self._kept[process.pid] = (
            f"pid {process.pid} ({describe(process)}) was kept running: {job.reason or 'no reason given'}"
        )
        self._exempt.add(job.writes, "written by a job in keep_running", always_listed=True)

    def _look_for_writers(self, workspace: str) -> None:
        users = users_of(self._table, workspace)
        clients = {pid_of(identity) for identity in self._ownership.spared}
        client_outputs = {self._table.stream(pid, descriptor) for pid in clients for descriptor in (1, 2)}
        writing = []
        for process, file_uses in users.holders:
            source = self._table.stream(process.pid, 0)
            of_client = process.identity in self._ownership.spared or (
                source.startswith("pipe:") and source in client_outputs and process.name == "tee"
            )
            for use in file_uses:
                path = os.path.relpath(use.path, workspace).replace(os.sep, "/")
                if use.how in HARMLESS or use.path.startswith(self._ownership.home + os.sep):
                    continue
                if process.pid in self._kept:
                    self._exempt.add([path], "held by a job in keep_running", always_listed=True)
                elif of_client and self._is_output(process, use.path):
                    self._exempt.add([path], "the client's own output", always_listed=True)
                else:
                    writing.append((process, use.how, path))
            if not of_client and process.pid not in self._kept and not own_role(process):
                how, place = file_uses[0].how, shown(os.path.relpath(file_uses[0].path, workspace))
                why = f"it {how} {'the workspace' if place == '.' else place}, but is not the run's"
                self._reported.setdefault(process.pid, Seen(pid=process.pid, command=describe(process), why=why))
        for process, how, path in writing:
            if not self._exempt.cover(path):
                self._reported.pop(process.pid, None)
                self._disturb(how, process, path)
        self._look_at_git_lock(workspace, [process for process, _ in users.holders if process.name == "git"])
        if users.hidden:
            self._notes["hidden"] = f"{len(users.hidden)} processes could not be inspected without root"
            names = sorted({str(process.uid) for process in hidden_writers(users, workspace)})
            if names:
                self._doubts.append(f"user {name_some(names)} may write here, and their processes cannot be inspected")

    def _is_output(self, process: Process, path: str) -> bool:
        if process.name == "tee" or self._table.blind_spot:
            return True
        return any(
            self._table.stream(pid_of(each), descriptor) == path
            for each in self._ownership.spared
            for descriptor in (1, 2)
        )

    def _look_at_git_lock(self, workspace: str, gits: list[Process]) -> None:
        # `git commit` holds this lock with no descriptor open, so having no holder does not make it stale.
        if os.path.lexists(os.path.join(workspace, ".git", "index.lock")):
            self._notes["index.lock"] = ".git/index.lock exists; it was left alone"
            for process in gits:
                self._disturb("is a git command in progress that may hold", process, ".git/index.lock")

    def _disturb(self, why: str, process: Process | None = None, path: str | None = None) -> None:
        pid, command = (process.pid, describe(process)) if process else (None, None)
        self.disturbances[pid, path] = Disturbance(
            why=why, pid=pid, command=command, path=shown(path) if path else None
        )
