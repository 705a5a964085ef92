"""This module saves a workspace to the content store.

Only what git does not already have is copied, within a budget, and nothing in the workspace is touched.
"""

import asyncio
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import NamedTuple, TypeVar

from safepark.core.model.scene import SavedWork
from safepark.host.files import tree
from safepark.host.files.diffstat import DIFFED_BYTES, LISTED_FILES, Diffstat
from safepark.host.files.git import Git, GitError
from safepark.host.files.index import quoted
from safepark.host.files.listing import Part, survey_work
from safepark.host.files.manifest import Header, ManifestWriter
from safepark.host.files.tree import digest_content, read_content
from safepark.host.snapshots.earlier import EarlierSave, remember
from safepark.host.snapshots.repository import SavedRepository
from safepark.settings import Settings
from safepark.store.content import Batch, ContentStore
from safepark.text import shown

# Folders that a tool can fill again. They are saved like any other, but last.
_FETCHED = re.compile(r"/(?:node_modules|\.?venv|site-packages|__pycache__|vendor|target|\.gradle|\.next|\.cache)/")
_Read = TypeVar("_Read")


class Layout(NamedTuple):
    folders: dict[str, int]  # those that their files alone would not bring back as they are
    left_out: list[str]


def read_layout(stamps: Mapping[str, bytes], unlisted: Set[str], usual_mode: int) -> Layout:
    """What git did not list is what it ignores. Asking it for those would miss some, before git 2.32."""
    folders, special, ignored, filled = {}, [], [], set()
    for path, packed in stamps.items():
        mode = tree.mode_of(packed)
        if path not in unlisted:
            filled.add(_parent(path))
        elif "/.git/" in f"/{path}/":
            continue
        elif stat.S_ISDIR(mode):
            folders[path] = stat.S_IMODE(mode)
        elif tree.is_content(mode):
            ignored.append(path)
        else:
            special.append(path)
    outermost = _outermost(ignored, filled)

    def is_work(path: str) -> bool:
        return not any(f"{folder}/" in outermost for folder in _with_parents(path))

    kept = {
        quoted(path): mode
        for path, mode in folders.items()
        if (path not in filled or mode != usual_mode) and is_work(path)
    }
    left_out = [f"{shown(path)} (a pipe, socket or device)" for path in special if is_work(path)]
    for path in sorted(outermost, key=lambda path: (path.rstrip("/").count("/"), path)):
        left_out.append(f"{shown(path)} (ignored)")
    return Layout(kept, left_out)


def _outermost(ignored: list[str], filled: set[str]) -> set[str]:
    """Name each file or, with a slash, the widest folder around it in which nothing is work."""
    with_work = {"", *(folder for each in filled for folder in _with_parents(each))}
    names = {path for path in ignored if _parent(path) in with_work}
    for parent in set(map(_parent, ignored)) - with_work:
        widest = min(set(_with_parents(parent)) - with_work, key=len)
        names.add(f"{widest}/")
    return names


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = _parent(path)


class Limits(NamedTuple):
    file_bytes: int
    total_bytes: int
    copy_committed: bool
    new_since: float = 0  # what was written after this moment goes first


def work_and_fetched(paths: Sequence[str]) -> tuple[list[str], list[str]]:
    fetched = {path: None for path in paths if _FETCHED.search("/" + path)}
    return [path for path in paths if path not in fetched], list(fetched)


class Copier:
    def __init__(
        self, root: str, stamps: Mapping[str, bytes], batch: Batch, limits: Limits, earlier: EarlierSave
    ) -> None:
        self._root = root
        self._stamps = stamps
        self._batch = batch
        self._limits = limits
        self._earlier = earlier
        self.manifest = ManifestWriter()
        self.room = limits.total_bytes
        self.copied = 0
        self.not_copied: list[str] = []

    def copy(self, paths: Sequence[str]) -> None:
        """New and small files go first."""
        if sum(tree.size_of(self._stamps[path]) for path in paths) > self.room:
            paths = sorted(paths, key=self._turn)
        for path in paths:
            try:
                self._copy(path)
            except _Unread as unread:
                self.not_copied.append(f"{shown(path)} ({unread})")
                self.manifest.add("uncopied", "unread", -1, self._stamps[path], path)

    def _turn(self, path: str) -> tuple[bool, int]:
        stamp = tree.unpack(self._stamps[path])
        return stamp.ctime < self._limits.new_since * 10**9, stamp.size

    def _copy(self, path: str) -> None:
        packed = self._stamps[path]
        size, digest = tree.size_of(packed), self._earlier.digest_of(path, packed)
        if size > self._limits.file_bytes or size > self.room:
            digest = digest or _read(digest_content, self._root + path, tree.mode_of(packed))
            self.not_copied.append(f"{shown(path)} ({size} bytes, sha256 {digest})")
            self.manifest.add("uncopied", digest, -1, packed, path)
            return
        if not (digest and self._batch.has_untouched(digest, size, self._earlier.ended)):
            digest = self._batch.add(_read(read_content, self._root + path, tree.mode_of(packed)))
        self.room -= size
        self.copied += 1
        self.manifest.add("copied", digest, -1, packed, path)


class _Unread(Exception):
    """A file of the workspace cannot be read. An error of the store, such as a full disk, still fails the save."""


def _read(reader: Callable[[str, int], _Read], path: str, mode: int) -> _Read:
    try:
        return reader(path, mode)
    except OSError as error:
        raise _Unread(error.strerror) from None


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
            self._take_inventory(part)
        self._unlisted.difference_update(self._uncommitted)
        work, fetched = work_and_fetched(self._uncommitted)
        self._copier.copy(work)
        self._save_histories()
        self._copier.copy(self._committed)
        self._copier.copy(fetched)
        layout = read_layout(self._stamps, self._unlisted, stat.S_IMODE(os.stat(self._root).st_mode))
        self._header.folders = layout.folders
        self._left_out += layout.left_out

    def _take_inventory(self, part: Part) -> None:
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


async def save_folder(
    store: ContentStore,
    folder: str | None,
    stamps: Mapping[str, bytes],
    logs: Sequence[str],
    settings: Settings,
    new_since: float,
) -> tuple[SavedWork, list[str]]:
    """Return the work with the paths that differ from HEAD."""
    limits = Limits(
        file_bytes=int(settings.snapshot_file_mb * 2**20),
        total_bytes=int(settings.snapshot_total_mb * 2**20),
        copy_committed=store.is_shared,  # other hosts cannot reach this repository
        new_since=new_since,
    )

    def capture() -> tuple[SavedWork, list[str], set[str]]:
        began, earlier = time.time_ns(), EarlierSave.of(store, folder or "")
        with store.batch() as batch:
            saving = Capture(folder, stamps, batch, limits, earlier)
            work = saving.save(logs, str(store.folder.parent))
        if folder:
            remember(store, folder, work.manifest, began)
        return work, saving.differing, batch.used

    work, differing, digests = await asyncio.to_thread(capture)
    await store.share(digests)
    return work, differing
