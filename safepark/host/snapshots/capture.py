"""Saving a workspace to the content store. Only what git does not already have is copied, and nothing is touched."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress

from safepark.core.model.scene import SavedWork
from safepark.host.files import tree
from safepark.host.files.content import read_content
from safepark.host.files.diffstat import DIFFED_BYTES, LISTED_FILES, Diffstat
from safepark.host.files.git import Git, GitError
from safepark.host.files.listing import Part, survey_work
from safepark.host.files.manifest import Header
from safepark.host.snapshots.copier import Copier, Limits, work_and_fetched
from safepark.host.snapshots.earlier import EarlierSave
from safepark.host.snapshots.layout import read_layout
from safepark.host.snapshots.repository import SavedRepository
from safepark.store.content import Batch
from safepark.text import shown


class Capture:
    def __init__(
        self,
        workspace: str | None,
        stamps: Mapping[str, bytes],
        batch: Batch,
        limits: Limits,
        earlier: EarlierSave | None = None,
    ) -> None:
        self._root = os.path.join(workspace, "") if workspace else ""
        self._stamps = stamps
        self._batch = batch
        self._limits = limits
        self._earlier = earlier or EarlierSave()
        self._copier = Copier(self._root, stamps, batch, limits, self._earlier)
        self._diffed_bytes = min(DIFFED_BYTES, limits.file_bytes)
        self.differing: list[str] = []  # from HEAD
        self._header = Header()
        self._diffstat = Diffstat()
        self._repositories: list[SavedRepository] = []
        self._unlisted = set(stamps)
        self._uncommitted: list[str] = []
        self._committed: list[str] = []  # where those are copied too
        self._not_copied: list[str] = []  # other than files
        self._left_out: list[str] = []

    def save(self, logs: Sequence[str], home: str) -> SavedWork:
        if self._root:
            self._save_workspace(home)
        for log in logs:
            self._save_log(log, home)
        not_copied = self._not_copied + self._copier.not_copied
        work = SavedWork(
            manifest=self._batch.add(self._copier.manifest.finish(self._header)),
            files=self._copier.manifest.count,
            files_copied=self._copier.copied,
            changed=self._diffstat.count,
            diffstat=self._diffstat.changes,
            not_copied=not_copied[:LISTED_FILES],
            left_out=self._left_out[:LISTED_FILES] or None,
            unlisted=len(not_copied[LISTED_FILES:]) + len(self._left_out[LISTED_FILES:]) or None,
            commits=sum({each.record.git_dir: each.commits for each in self._repositories}.values()) or None,
            logs=list(self._header.logs),
        )
        for repository in self._header.repositories:
            if not repository.prefix:
                work.head, work.branch = repository.head, repository.branch
        if patch := self._diffstat.patch:
            work.patch = self._batch.add(patch.encode())
        return work

    def _save_workspace(self, home: str) -> None:
        for part in survey_work(self._root, home, with_stats=True):
            self._take_stock(part)
        self._unlisted.difference_update(self._uncommitted)
        work, fetched = work_and_fetched(self._uncommitted)
        self._copier.copy(work)
        self._save_histories()
        self._copier.copy(self._committed)
        self._copier.copy(fetched)
        layout = read_layout(self._stamps, self._unlisted, stat.S_IMODE(os.stat(self._root).st_mode))
        self._header.folders = layout.folders
        self._left_out += layout.left_out

    def _take_stock(self, part: Part) -> None:
        changed: dict[str, str | None] = {}  # path: its object in HEAD
        try:
            if part.git:
                changed = self._take_tracked(
                    part, SavedRepository(part, part.git, self._batch, self._limits.file_bytes)
                )
        except GitError as error:  # a repository that git cannot read must not keep a run from parking
            files = [path.removeprefix(part.prefix) for path in part.paths()]
            part = Part(part.prefix, None, files, trouble=str(error))
        if part.trouble:
            self._not_copied.append(f"the git state of {shown(part.prefix) or 'the workspace'} ({shown(part.trouble)})")
        untracked = [
            path
            for path in part.untracked
            if (packed := self._stamps.get(part.prefix + path)) and tree.is_content(tree.mode_of(packed))
        ]
        self._uncommitted += [part.prefix + path for path in untracked]
        self._compare(part, changed | dict.fromkeys(untracked))

    def _content_stamp(self, path: str) -> tree.Stamp | None:
        return tree.content_stamp(self._stamps, path)

    def _take_tracked(self, part: Part, repository: SavedRepository) -> dict[str, str | None]:
        number = len(self._repositories)
        self._repositories.append(repository)
        self._header.repositories.append(repository.record)
        for path, object_id in repository.tracked_files(self._root, self._stamps):
            self._unlisted.discard(path)
            if object_id is None:
                self._uncommitted.append(path)
            elif self._limits.copy_committed:
                self._committed.append(path)
            else:
                self._copier.manifest.add("git", object_id, number, self._stamps[path], path)
        return repository.changed

    def _save_histories(self) -> None:
        histories = dict(self._earlier.histories)
        for repository in self._repositories:
            record = repository.record
            self._copier.room -= repository.save_history(histories.get(record.git_dir), self._copier.room)
            histories[record.git_dir] = record.history  # a worktree of the same repository adds to it
            self._not_copied += repository.not_copied
            self._left_out += repository.left_out()

    def _compare(self, part: Part, changed: Mapping[str, str | None]) -> None:
        paths = sorted(path for path, old_id in changed.items() if old_id or part.prefix + path in self._stamps)
        self._diffstat.count += len(paths)
        self.differing += [part.prefix + path for path in paths]
        paths = paths[: self._diffstat.room]
        olds = self._small_blobs(part.git, list(filter(None, (changed[path] for path in paths))))
        for path in paths:
            old_id, path = changed[path], part.prefix + path
            stamp = self._content_stamp(path)
            if stamp is None:
                self._diffstat.add(path, "removed", olds.get(old_id or ""), b"")
            elif old_id:
                self._diffstat.add(path, "modified", olds.get(old_id), self._small_content(path, stamp))
            else:
                self._diffstat.add(path, "added", b"", self._small_content(path, stamp))

    def _small_blobs(self, git: Git | None, object_ids: list[str]) -> dict[str, bytes | None]:
        if git:
            with suppress(GitError):  # a partial clone may lack them
                sizes = zip(object_ids, git.sizes(object_ids), strict=True)
                small = [object_id for object_id, size in sizes if size <= self._diffed_bytes]
                return dict(zip(small, git.blobs(small), strict=True))
        return {}

    def _small_content(self, path: str, stamp: tree.Stamp) -> bytes | None:
        if stamp.size <= self._diffed_bytes:
            with suppress(OSError):
                return read_content(self._root + path, stamp.mode)
        return None

    def _save_log(self, name: str, home: str) -> None:
        """A log that is too large keeps its end."""
        path = os.path.realpath(os.path.join(self._root, os.path.expanduser(name)))
        try:
            if not stat.S_ISREG(os.stat(path).st_mode) or path.startswith(os.path.join(home, "keys")):
                raise OSError(0, "not a log file")
            with open(tree.open_quietly(path), "rb") as file:
                skipped = file.seek(max(0, os.fstat(file.fileno()).st_size - self._limits.file_bytes))
                content = file.read(self._limits.file_bytes)
        except OSError as error:
            self._not_copied.append(f"{name} ({error.strerror})")
            return
        self._header.logs[name] = self._batch.add(content)
        if skipped:
            self._not_copied.append(f"{name} (its first {skipped} bytes)")
