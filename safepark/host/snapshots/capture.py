"""This module reads a folder into a manifest, and saves it to the content store.

Only what git does not already have is copied, within a budget, and nothing in the folder is touched.
"""

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from safepark.host.files import tree
from safepark.host.files.git import Git, GitError
from safepark.host.files.index import quoted
from safepark.host.files.listing import Part, survey_work
from safepark.host.files.manifest import IGNORED, UNCOMMITTED, UNREAD, Header, Manifest, Place, record_of
from safepark.host.files.tree import digest_content, read_content
from safepark.host.snapshots.checkout import identity_of, made_at
from safepark.host.snapshots.earlier import EarlierSave
from safepark.host.snapshots.layout import read_layout
from safepark.host.snapshots.repository import SavedRepository
from safepark.host.snapshots.tracked import TrackedFiles
from safepark.store.content import Batch
from safepark.store.layers import LayerWriter
from safepark.text import shown, within

# Folders that a tool can fill again. They are saved like any other, but last.
_FETCHED = re.compile(r"/(?:node_modules|\.?venv|site-packages|__pycache__|vendor|target|\.gradle|\.next|\.cache)/")
_OF_A_CLIENT = re.compile(r"(?:^|/)\.[^/]+/worktrees/[^/]+/$")
# Of the files that are not copied, this much is read for their digests. The others are known by their times.
_DIGESTED_BYTES = 1 << 30
_Read = TypeVar("_Read")


class Scope(NamedTuple):
    """This says what is captured, and within which limits."""

    root: str | None
    home: str
    file_bytes: int
    total_bytes: int
    copy_committed: bool
    began: float  # When the run did. What was written since goes first.
    within: str | None = None
    without: Sequence[str] = ()  # These are the files that safepark's own output goes to.


class Copier:
    """With no batch, it only digests."""

    def __init__(
        self, scope: Scope, stamps: Mapping[str, bytes], batch: Batch | None, earlier: EarlierSave, into: LayerWriter
    ) -> None:
        self._root = os.path.join(scope.root or "", "")
        self._scope, self._stamps, self._batch, self._earlier, self._into = scope, stamps, batch, earlier, into
        self._room_to_digest = _DIGESTED_BYTES
        self.room = scope.total_bytes
        self.copied = 0
        self.not_copied: list[str] = []

    def copy(self, files: Mapping[str, int]) -> None:
        """Each comes with its entry's `repository`. New and small files go first."""
        paths = list(files)
        if sum(tree.size_of(self._stamps[path]) for path in paths) > self.room:
            paths.sort(key=self._turn)
        for path in paths:
            try:
                place, digest = self._copy(path)
            except _Unread as unread:
                self.not_copied.append(f"{shown(path)} ({unread})")
                place, digest = "uncopied", UNREAD
            self._into.add(record_of(place, digest, files[path], self._stamps[path], path))

    def _turn(self, path: str) -> tuple[bool, int]:
        stamp = tree.unpack(self._stamps[path])
        return stamp.ctime < self._scope.began * 10**9, stamp.size

    def _copy(self, path: str) -> tuple[Place, str]:
        packed, batch = self._stamps[path], self._batch
        size, earlier = tree.size_of(packed), self._earlier.read_as(path, packed)
        digest = earlier.digest if earlier else UNREAD
        if size > self._scope.file_bytes or size > self.room:
            if earlier is None and size <= self._room_to_digest:
                self._room_to_digest -= size
                digest = _read(digest_content, self._root + path, tree.mode_of(packed))
            self.not_copied.append(f"{shown(path)} ({size} bytes{within(', sha256 ', digest != UNREAD and digest)})")
            return "uncopied", digest
        if digest == UNREAD or (batch and not batch.has_untouched(digest, size, self._earlier.ended)):
            content = _read(read_content, self._root + path, tree.mode_of(packed))
            digest = batch.add(content) if batch else hashlib.sha256(content).hexdigest()
        self.room -= size
        self.copied += 1
        return "copied", digest


class _Unread(Exception):
    """A file of the workspace cannot be read. An error of the store, such as a full disk, still fails the save."""


def _read(reader: Callable[[str, int], _Read], path: str, mode: int) -> _Read:
    try:
        return reader(path, mode)
    except OSError as error:
        raise _Unread(error.strerror) from None


class Captured(NamedTuple):
    manifest: Manifest
    files: int
    files_copied: int
    commits: int  # No remote has these.
    not_copied: list[str]
    left_out: list[str]


class Capture:
    """With no batch, it is a look: the manifest is only in memory, and has no more of git than HEAD and the index."""

    def __init__(self, scope: Scope, stamps: dict[str, bytes], batch: Batch | None, earlier: EarlierSave) -> None:
        self._root = os.path.join(scope.root, "") if scope.root else ""
        self._scope, self._stamps, self._batch, self._earlier = scope, stamps, batch, earlier
        self._writer = LayerWriter(earlier.manifest.layers if earlier.manifest else None)
        self._copier = Copier(scope, stamps, batch, earlier, self._writer)
        self._header = Header(within=scope.within)
        self._repositories: list[SavedRepository] = []
        self._unlisted = set(stamps).difference(scope.without)
        self._uncommitted: dict[str, int] = {}
        self._committed: dict[str, int] = {}  # These are copied all the same.
        self._files = 0
        self._not_copied: list[str] = []  # These are other things than files.
        self._left_out: list[str] = []

    def take(
        self, also: Iterable[str] = (), logs: Mapping[str, str] | None = None, names_ignored: bool = False
    ) -> Captured:
        """The files of `also` are held even if they are ignored now, so that ignoring a file hides no change to it."""
        if self._root:
            self._take_folder(also)
        if self._root and (self._batch or names_ignored):
            self._note_layout()
        if self._batch:
            for name, path in (logs or {}).items():
                self._save_log(name, path, self._batch)
        layers = self._writer.finish(self._header.model_dump_json().encode(), self._batch.add if self._batch else None)
        commits = sum({each.record.git_dir: each.commits for each in self._repositories}.values())
        not_copied = self._not_copied + self._copier.not_copied
        return Captured(Manifest(layers), self._files, self._copier.copied, commits, not_copied, self._left_out)

    def _take_folder(self, also: Iterable[str]) -> None:
        with_git = [path.removesuffix(".git") for path in self._stamps if path.endswith("/.git")]
        for part in survey_work(
            self._root, self._scope.home, [each for each in with_git if "/.git/" not in f"/{each}"]
        ):
            self._take_part(part)
        self._take_untracked(self._unlisted.intersection(also))
        self._header.removed = sorted(quoted(path) for path in self._header.removed if path not in self._uncommitted)
        fetched = {path: UNCOMMITTED for path in self._uncommitted if _FETCHED.search("/" + path)}
        self._copier.copy({path: UNCOMMITTED for path in self._uncommitted if path not in fetched})
        if self._batch:
            self._save_histories()
        self._copier.copy(self._committed)
        self._copier.copy(fetched)

    def _take_part(self, part: Part) -> None:
        untracked: Iterable[str] = (part.prefix + path for path in part.untracked)
        try:
            if part.git:
                self._take_tracked(part, part.git)
        except GitError as error:  # A repository that git cannot read must not keep a run from parking.
            untracked, part.trouble = part.paths(), str(error)
        if part.trouble:
            self._not_copied.append(f"the git state of {shown(part.prefix) or 'the workspace'} ({shown(part.trouble)})")
        self._take_untracked(untracked)

    def _take_untracked(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._unlisted and (stamp := tree.content_stamp(self._root, self._stamps, path)):
                self._unlisted.remove(path)
                self._stamps[path] = stamp
                self._uncommitted[path] = UNCOMMITTED
                self._files += 1

    def _take_tracked(self, part: Part, git: Git) -> None:
        scope, number = self._scope, len(self._repositories)
        repository = SavedRepository(part, git, self._batch, scope.file_bytes)
        repository.record.is_apart = self._is_apart(part, git)
        repository.record.ignored_folder = identity_of(git.folder) if part.is_ignored else None
        self._repositories.append(repository)
        self._header.repositories.append(repository.record)
        # Where every file is copied, a wrong index can hide no content.
        began = time.time() if scope.copy_committed else scope.began
        tracked = TrackedFiles(part, git, repository.index, number, self._earlier, began)
        for path, stamp, committed_in, record in tracked.on_disk(self._root, self._stamps):
            if path not in self._unlisted:
                continue
            self._unlisted.remove(path)
            self._files += 1
            if record and not scope.copy_committed:
                self._writer.add(record)
            else:
                self._stamps[path] = stamp
                (self._uncommitted if committed_in == UNCOMMITTED else self._committed)[path] = committed_in
        self._header.removed += tracked.removed

    def _is_apart(self, part: Part, git: Git) -> bool:
        """A linked worktree is the run's own only if the run has made it. One that a client makes has its own run."""
        is_linked = git.git_dir != git.common_dir and any(
            each.git_dir == quoted(git.common_dir) for each in self._header.repositories
        )
        return is_linked and (bool(_OF_A_CLIENT.search(part.prefix)) or made_at(git) < self._scope.began)

    def _save_histories(self) -> None:
        earlier = self._earlier.manifest
        histories = {each.git_dir: each.history for each in earlier.header.repositories} if earlier else {}
        for repository in self._repositories:
            record = repository.record
            self._copier.room -= repository.save_history(histories.get(record.git_dir), self._copier.room)
            histories[record.git_dir] = record.history  # A worktree of the same repository adds to it.
            self._not_copied += repository.not_copied
            self._left_out += repository.left_out()

    def _note_layout(self) -> None:
        self._unlisted.update(self._stamps.keys() & self._scope.without)
        layout = read_layout(self._stamps, self._unlisted, stat.S_IMODE(os.stat(self._root).st_mode))
        self._header.folders = layout.folders
        self._left_out += layout.left_out
        for path in layout.ignored:
            self._writer.add(IGNORED + path)

    def _save_log(self, name: str, path: str, batch: Batch) -> None:
        """A log that is too large keeps its end."""
        try:
            if path.startswith(os.path.join(self._scope.home, "keys")):
                raise OSError(0, "not a log file")
            content, skipped = tree.read_end(path, self._scope.file_bytes)
        except OSError as error:
            self._not_copied.append(f"{name} ({error.strerror})")
            return
        self._header.logs[name] = batch.add(content)
        if skipped:
            self._not_copied.append(f"{name} (its first {skipped} bytes)")
