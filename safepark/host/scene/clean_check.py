"""The clean check shows that nothing writes to a workspace, and that its files stay still for a while."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from safepark.clients import client_named
from safepark.core.model.reports import KeptJob
from safepark.core.model.scene import NO_WORKSPACE, Disturbance, Scene, Seen
from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.paths import is_inside
from safepark.host.processes.identity import pid_of
from safepark.host.processes.ownership import Census, Ownership, own_role
from safepark.host.processes.stopping import describe
from safepark.host.processes.table import FileUse, Process, ProcessTable
from safepark.host.scene.containers import ContainerFindings
from safepark.host.scene.exemptions import EVERYDAY, OWN_FILE, Exemptions
from safepark.host.scene.family import Company
from safepark.host.scene.writers import (
    HARMLESS,
    FolderUsers,
    hidden_writers,
    jobs_in_panes,
    pipeline_of,
    untagged_servers,
    users_of,
)
from safepark.settings import Settings
from safepark.text import name_some, shown

_OF_A_CHECKOUT = ("HEAD", "index", "logs/HEAD")
_OWN_OUTPUT = "the client's own output"
_LISTED = 50


class GitFolders:
    """Its paths are relative to the workspace."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._git = git = Git.containing(workspace)
        self.index_lock = self._relative(os.path.join(git.git_dir, "index.lock")) if git else ".git/index.lock"
        self._outside: list[str] = []
        if git and not is_inside(git.git_dir, [workspace]):
            self._outside = [os.path.join(git.git_dir, name) for name in _OF_A_CHECKOUT]
            branch = git.branch()
            if branch:
                self._outside.append(os.path.join(git.common_dir, "refs", "heads", branch))

    def stamps_outside(self) -> dict[str, bytes]:
        """Stamp what a walk does not reach. Of git's files that is this checkout's alone, since others may go on."""
        stamps = {}
        for path in (self._workspace, *self._outside):
            with suppress(OSError):
                stamps[self._relative(path)] = tree.pack(os.lstat(path))
        return stamps

    def of_other_worktrees(self, changed: list[str]) -> Iterator[str]:
        """Yield what a worktree elsewhere writes here when someone works in it, if they have been doing so."""
        if self._git is None or self._outside:
            return
        shared = self._relative(self._git.common_dir)
        for git_dir, folder in self._git.worktrees().items():
            own = self._relative(git_dir)
            if not is_inside(folder, [self._workspace]) and any(f"{path}/".startswith(f"{own}/") for path in changed):
                yield from (own, f"{shared}/objects")
                with suppress(OSError):
                    branch = os.fsdecode(Path(git_dir, "HEAD").read_bytes()).strip().removeprefix("ref: ")
                    yield from (f"{shared}/{name}" for name in (branch, f"{branch}.lock", f"logs/{branch}"))

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self._workspace).replace(os.sep, "/")


class Changed(NamedTuple):
    path: str
    is_folder: bool  # It was one all along.
    came_or_went: bool


def _changed(path: str, before: bytes | None, after: bytes | None) -> Changed:
    if before is None or after is None:
        return Changed(path, False, True)
    was, now = tree.unpack(before), tree.unpack(after)
    return Changed(path, stat.S_ISDIR(now.mode), was.inode != now.inode)


class CleanCheck:
    """Call `open_window` and, after the quiet time, `close_window`, each with a `look_at_processes` after it."""

    def __init__(self, table: ProcessTable, ownership: Ownership, workspace: str | None, settings: Settings) -> None:
        self._table = table
        self._ownership = ownership
        self.workspace: str | None = None
        if workspace is None:
            self._doubts: list[str | None] = [NO_WORKSPACE]
        elif not os.path.isdir(workspace):
            self._doubts = [f"the workspace {workspace} no longer exists"]
        else:
            self.workspace, self._doubts = workspace, [table.blind_spot]
        self._exempt = Exemptions(workspace or os.sep)
        self._exempt.add(settings.volatile, "volatile by the settings", always_listed=True)
        self._exempt.add(EVERYDAY, OWN_FILE)
        self._kept: dict[int, str] = {}
        self._kept_own: set[str] = set()
        self._reported: dict[int, Seen] = {}
        self._notes: dict[str, str] = {}
        self.disturbances: dict[tuple[int | None, str | None], Disturbance] = {}
        self.stamps: dict[str, bytes] = {}
        self._stamps_outside: dict[str, bytes] = {}
        self._containers = ContainerFindings()
        self._sharers: list[str] = []
        self._perhaps_theirs: dict[str, None] = {}

    @cached_property
    def _git_folders(self) -> GitFolders:
        assert self.workspace is not None
        return GitFolders(self.workspace)

    def count_in(self, company: Company) -> None:
        self._sharers = company.sharers
        for child in company.children:
            why = f"child run {child} is working in the workspace; the park completes once it has stopped"
            self.disturbances[None, f"run {child}"] = Disturbance(why=why)

    def take_in(self, containers: ContainerFindings) -> None:
        """Call it before `look_at_processes`, since a container that is kept may excuse paths."""
        self._containers = containers
        for job in containers.kept:
            self._exempt.add(job.writes, "written by a job in keep_running", always_listed=True)
        for disturbance in containers.remaining:
            self.disturbances[None, f"container {disturbance.container}"] = disturbance

    def look_at_processes(self) -> None:
        census = Census(self._table, self._ownership)
        for process, why in census.sweep():
            self._disturb(f"is still running, though {why}", process)
        self._note_spared(census)
        users = users_of(self._table, self.workspace) if self.workspace else FolderUsers()
        if self.workspace:
            self._look_for_writers(users, self.workspace)
        for seen in untagged_servers(self._table, census, self._ownership, users):
            if seen.pid in self._reported:
                self._reported[seen.pid] = seen
                self._doubt_if_unmarked(seen)
        for process, why in jobs_in_panes(self._table, census, users):
            self._reported.pop(process.pid, None)
            self._disturb(why, process)

    def _doubt_if_unmarked(self, server: Seen) -> None:
        for conversation in self._ownership.conversations:
            doubt = f"{conversation.client} does not mark its agent's jobs, and {server.label} may be one"
            if not client_named(conversation.client).marks_its_jobs and doubt not in self._doubts:
                self._doubts.append(doubt)

    def _note_spared(self, census: Census) -> None:
        """Return processes with the run's tag that were left alone, and the jobs that it keeps."""
        jobs = self._ownership.keep_running
        if jobs:  # a job that is named by its pid need not carry a tag
            for pid in self._table.pids():
                census.judge(pid)
        for process, judgement in census.judged.values():
            if judgement.kept:
                self._keep(process, judgement.kept, is_own=judgement.passes_on is not None)
            elif judgement.shielded:
                self._reported[process.pid] = Seen(pid=process.pid, command=describe(process), why=judgement.shielded)
        matched = [judgement.kept for _, judgement in census.judged.values()] + self._containers.kept
        for job in jobs:
            if job not in matched:
                self._notes[repr(job)] = (
                    f"keep_running named {job.pid or job.container or job.command}, which is not running"
                )

    def open_window(self) -> None:
        assert self.workspace is not None
        unreadable: list[str] = []
        self.stamps = dict(tree.walk(self.workspace, unreadable, self._ownership.home))
        self._stamps_outside = self._git_folders.stamps_outside()
        if unreadable:
            self._doubts.append(f"these folders could not be read: {name_some([shown(each) for each in unreadable])}")

    def close_window(self) -> None:
        assert self.workspace is not None
        changed = list(self._changes(self.workspace))
        before, after = self._stamps_outside, self._git_folders.stamps_outside()
        changed += [
            _changed(path, before.get(path), after.get(path))
            for path in before | after
            if before.get(path) != after.get(path)
        ]
        of_others = self._git_folders.of_other_worktrees([each.path for each in changed]) if changed else ()
        self._exempt.add(of_others, "written from another worktree")
        exempt = {each.path for each in changed if self._exempt.cover(each.path)}
        # A folder's time also moves when an exempt file in it comes or goes, so it counts only with no such excuse.
        # In a git folder, that is lock files all the time.
        excuses = [each.path for each in changed if each.came_or_went or each.path not in exempt]
        excuses += [pattern for pattern, why in self._exempt.used.items() if why not in (_OWN_OUTPUT, OWN_FILE)]
        excused = {os.path.dirname(each) or "." for each in excuses if each != "."}
        for path, is_folder, _ in changed:
            if path not in exempt and not (is_folder and (path in excused or ".git" in path.split("/"))):
                why = (
                    "something came and went during the quiet window, in"
                    if is_folder
                    else "changed during the quiet window:"
                )
                self._disturb(why, path=path)

    def scene(self, quiet_seconds: float, files_watched: int) -> Scene:
        containers = self._containers
        doubts = "; ".join(self._all_doubts()) or None
        reported = sorted([*containers.reported, *self._reported.values()], key=lambda each: not each.may_be_own)
        kept_jobs = [*containers.kept_jobs, *self._kept.values()]
        exceptions = [
            *kept_jobs,
            *containers.exceptions,
            *(f"{shown(path)}: {why}" for path, why in self._exempt.used.items()),
        ]
        return Scene(
            verdict=self._verdict(),
            reason=doubts,
            remaining=list(self.disturbances.values())[:_LISTED],
            reported=reported[:_LISTED],
            exceptions=exceptions[: 2 * _LISTED],
            kept_processes=[*containers.kept_own, *sorted(self._kept_own)][:_LISTED],
            notes=[*self._notes.values(), *containers.notes],
            quiet_seconds=quiet_seconds,
            files_watched=files_watched,
            kept_jobs=kept_jobs[: 2 * _LISTED],
        )

    def _all_doubts(self) -> list[str]:
        doubts = [*filter(None, self._doubts), *self._containers.doubts]
        if self._perhaps_theirs:
            written = name_some(list(self._perhaps_theirs))
            doubts.append(f"run {name_some(self._sharers)} works in the same folder, and may be what writes {written}")
        return doubts

    def _verdict(self) -> Literal["clean", "not_clean", "unverified"]:
        if self.disturbances:
            return "not_clean"
        if self._all_doubts():
            return "unverified"
        return "clean"

    def _changes(self, workspace: str) -> Iterator[Changed]:
        before, self.stamps = self.stamps, {}
        for path, stamp in tree.walk(workspace, [], self._ownership.home):
            earlier = before.pop(path, None)
            if earlier != stamp:
                mode = tree.unpack(stamp).mode
                if earlier is None or tree.is_content(mode) or stat.S_ISDIR(mode):  # traffic on a pipe moves its times
                    yield _changed(path, earlier, stamp)
        yield from (_changed(path, before[path], None) for path in before)

    def _keep(self, process: Process, job: KeptJob, is_own: bool) -> None:
        if is_own:
            self._kept_own.add(process.identity)
        self._kept[process.pid] = (
            f"pid {process.pid} ({describe(process)}) was kept running: {job.reason or 'no reason given'}"
        )
        self._exempt.add(job.writes, "written by a job in keep_running", always_listed=True)

    def _look_for_writers(self, users: FolderUsers, workspace: str) -> None:
        spared, writing = self._ownership.spared, []
        pipeline = pipeline_of(self._table, map(pid_of, spared) if users.holders else ())
        for process, uses in users.holders:
            of_client = process.identity in spared or process.pid in pipeline.readers
            if of_client:
                self._excuse_output(uses, pipeline.outputs, workspace)
            writing += [(process, *write) for write in self._unexcused_writes(process, uses, workspace)]
            if not of_client and process.pid not in self._kept and not own_role(process):
                self._report_bystander(process, uses[0], workspace)
        # Only now, because one process's excuse for a path covers every other that has it open.
        for process, how, path in writing:
            if not self._exempt.cover(path):
                self._reported.pop(process.pid, None)
                self._disturb(how, process, path)
        self._look_at_git_lock(workspace, [process for process, _ in users.holders if process.name == "git"])
        self._note_hidden(users, workspace)

    def _may_write(self, use: FileUse, workspace: str) -> bool:
        """The safepark home may lie in a workspace, and is no part of it. A night's worktrees lie in the home."""
        home = [self._ownership.home]
        return use.how not in HARMLESS and (is_inside(workspace, home) or not is_inside(use.path, home))

    def _excuse_output(self, uses: list[FileUse], outputs: set[str], workspace: str) -> None:
        written = [use.path for use in uses if self._may_write(use, workspace)]
        for path in (path for path in written if path in outputs or self._table.blind_spot):
            self._exempt.add([os.path.relpath(path, workspace)], _OWN_OUTPUT, always_listed=True)

    def _unexcused_writes(self, process: Process, uses: list[FileUse], workspace: str) -> Iterator[tuple[str, str]]:
        """Say how it may write, and where. A path with an excuse becomes a listed exception instead."""
        for use in uses:
            if not self._may_write(use, workspace):
                continue
            path = os.path.relpath(use.path, workspace).replace(os.sep, "/")
            if process.pid in self._kept:
                self._exempt.add([path], "held by a job in keep_running", always_listed=True)
            else:
                yield use.how, path

    def _report_bystander(self, process: Process, use: FileUse, workspace: str) -> None:
        place = shown(os.path.relpath(use.path, workspace))
        if place == ".":
            place = "the workspace"
        why = f"it {use.how} {place}, but is not the run's"
        self._reported.setdefault(process.pid, Seen(pid=process.pid, command=describe(process), why=why))

    def _note_hidden(self, users: FolderUsers, workspace: str) -> None:
        if not users.hidden:
            return
        self._notes["hidden"] = f"{len(users.hidden)} processes could not be inspected without root"
        names = sorted({str(process.uid) for process in hidden_writers(users, workspace)})
        if names:
            self._doubts.append(f"user {name_some(names)} may write here, and their processes cannot be inspected")

    def _look_at_git_lock(self, workspace: str, gits: list[Process]) -> None:
        # `git commit` holds this lock with no descriptor open, so having no holder does not make it stale.
        lock = self._git_folders.index_lock
        if os.path.lexists(os.path.join(workspace, lock)):
            self._notes["index.lock"] = f"{shown(lock)} exists; it was left alone"
            for process in gits:
                self._disturb("is a git command in progress that may hold", process, lock)

    def _disturb(self, why: str, process: Process | None = None, path: str | None = None) -> None:
        disturbance = Disturbance(why=why, path=path and shown(path))
        if process:
            disturbance.pid, disturbance.command = process.pid, describe(process)
        if self._sharers and path:  # a relative may work on, so a write here is no fault of this run's
            self._perhaps_theirs[shown(path)] = None
        else:
            self.disturbances[disturbance.pid, path] = disturbance
