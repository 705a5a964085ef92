"""What has changed in a workspace since its run began: the commits, and each file with its lines."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from safepark.core.model.record import Record
from safepark.core.model.run import Beginning
from safepark.core.model.scene import Change, FileChange, Tally
from safepark.host.files import tree
from safepark.host.files.content import content_status, git_mode, read_content
from safepark.host.files.diffstat import Diffstat
from safepark.host.files.file_kinds import is_generated, is_test
from safepark.host.files.git import Git, GitError
from safepark.host.files.listing import GITLINK
from safepark.host.files.manifest import Manifest
from safepark.host.snapshots.inventory import UNREAD, version_on_disk
from safepark.host.snapshots.own_commits import Committed, count_commits
from safepark.text import shown

_LISTED = 30  # in the log; the diff has every file
_FILE_BYTES = 2 << 20
_ALL_BYTES = 64 << 20
_COMPARED_FILES = 2000
_PATCH_CHARACTERS = 8 << 20
_OLDER_LINES = "compared with its committed version"


class Diff(Record):
    files: list[FileChange] = []
    hunks: dict[str, str] = {}


class Start(NamedTuple):
    at: datetime
    beginning: Beginning | None
    files: Manifest | None


class _Version(NamedTuple):
    object_id: str
    mode: str


def take_tally(
    folder: str, start: Start, uncommitted: Collection[str], stamps: Mapping[str, bytes] | None = None
) -> tuple[Tally, Diff] | None:
    """None for a plain folder whose files were not noted. `stamps` spares looking at each file once more."""
    git = Git.containing(folder)
    if git is None and start.files is None:
        return None
    tally = Tally(since=start.at, basis="commit" if start.beginning else "time")
    committed = _commits(git, start, tally) if git else Committed(set(), set(), [])
    comparison = _Comparison(folder, git, tally.moved_to or tally.base)
    paths = committed.paths.union(uncommitted)
    if start.files:
        tally.basis = "files"
        before = comparison.as_noted(start.files, start.beginning.within if start.beginning else None, stamps, paths)
        if tally.moved_to:  # where its commits rest on other files, the work counts from those
            rebased = committed.paths | (committed.brought & paths)
            before = {path: was for path, was in before.items() if path not in committed.brought}
            before |= dict.fromkeys(rebased) | comparison.in_the_base(rebased)
    else:
        before = dict.fromkeys(paths) | comparison.in_the_base(paths)
    diff = comparison.diff(before)
    diff.files[:0] = committed.submodules
    tally.counts_older_lines = any(_OLDER_LINES in (each.note or "") for each in diff.files)
    tests = [each for each in diff.files if is_test(each.path)]
    tally.files, tally.file_count = diff.files[:_LISTED], len(diff.files)
    tally.tests, tally.test_count = sorted(tests, key=lambda each: each.change == "added")[:_LISTED], len(tests)
    tally.insertions = sum(each.insertions or 0 for each in diff.files)
    tally.deletions = sum(each.deletions or 0 for each in diff.files)
    if git:
        tally.uncommitted = len({each.path for each in diff.files}.intersection(map(shown, uncommitted)))
    return tally, diff


def _commits(git: Git, start: Start, tally: Tally) -> Committed:
    tally.head, tally.branch = git.resolve("HEAD"), shown(git.branch() or "") or None
    if start.beginning:
        tally.base = start.beginning.commit
    else:
        before = f"--before={start.at.isoformat(timespec='seconds')}"
        tally.base = git.text("rev-list", "--max-count=1", before, "HEAD") or None
    return count_commits(git, start.at, tally, _LISTED)


def _change(was: _Version | None, status: os.stat_result | None) -> Change:
    if was is None:
        return "added"
    return "modified" if status else "removed"


class _Comparison:
    def __init__(self, folder: str, git: Git | None, base: str | None) -> None:
        self._root, self._git, self._base = os.path.join(folder, ""), git, base
        self._bytes_left = _ALL_BYTES

    def as_noted(
        self, files: Manifest, within: str | None, stamps: Mapping[str, bytes] | None, perhaps_new: Collection[str]
    ) -> dict[str, _Version | None]:
        """The version at the start of each file that has been written since, and None for each that is new."""
        prefix, new = f"{within}/" if within else "", set(perhaps_new)
        stamp_now = self._stamp if stamps is None else stamps.get
        touched: dict[str, _Version | None] = {}
        for _, digest, _, stamp, path in files.rows():
            if path.startswith(prefix):
                path, stamp_then = path[len(prefix) :], bytes.fromhex(stamp)
                new.discard(path)
                if stamp_then != stamp_now(path):
                    touched[path] = _Version(digest, git_mode(tree.mode_of(stamp_then)))
        return dict.fromkeys(new) | touched

    def _stamp(self, path: str) -> bytes | None:
        status = content_status(self._root + path)
        return tree.pack(status) if status else None

    def in_the_base(self, paths: Collection[str]) -> dict[str, _Version | None]:
        if not (self._git and self._base and paths):
            return {}
        rows = (row.partition("\t") for row in self._git.names("ls-tree", "-r", "-z", self._base))
        return {
            path: _Version(about.split()[2], about[:6])
            for about, _, path in rows
            if path in paths and not about.startswith(GITLINK)
        }

    def diff(self, before: Mapping[str, _Version | None]) -> Diff:
        """Generated files come last, so that no limit lets them hide the others."""
        found = {path: content_status(self._root + path) for path in before}
        paths = [path for path in before if not self._is_the_same(path, before[path], found[path])]
        paths.sort(key=lambda path: (is_generated(path), path))
        olds = self._contents_before({path: before[path] for path in paths[:_COMPARED_FILES]})
        diffstat = Diffstat(_PATCH_CHARACTERS)
        for path in paths:
            was, status = before[path], found[path]
            old, note = olds.get(path, (None, "not compared, since so much has changed"))
            new = None if old is None else self._content(path, status)
            if was and status and was.mode != git_mode(status.st_mode):
                note = "; ".join(filter(None, [f"its mode went from {was.mode} to {git_mode(status.st_mode)}", note]))
            diffstat.add(path, _change(was, status), old, new, note)
        return Diff(files=diffstat.changes, hunks=diffstat.hunks)

    def _is_the_same(self, path: str, was: _Version | None, status: os.stat_result | None) -> bool:
        if was is None or status is None:
            return was is None and status is None
        if was.object_id == UNREAD or was.mode != git_mode(status.st_mode):
            return False
        return version_on_disk(self._root + path, status, was.object_id) == was.object_id

    def _content(self, path: str, status: os.stat_result | None) -> bytes | None:
        if status is None:
            return b""
        if self._takes(status.st_size):
            with suppress(OSError):
                return read_content(self._root + path, status.st_mode)
        return None

    def _takes(self, size: int) -> bool:
        fits = size <= min(_FILE_BYTES, self._bytes_left)
        if fits:
            self._bytes_left -= size
        return fits

    def _contents_before(self, before: Mapping[str, _Version | None]) -> dict[str, tuple[bytes | None, str | None]]:
        """Each with a note. Only git has earlier content, so an uncommitted version gives way to the committed one."""
        known = {path: was for path, was in before.items() if was}
        olds: dict[str, tuple[bytes | None, str | None]] = dict.fromkeys(before, (b"", None))
        olds |= dict.fromkeys(known, (None, "its earlier content is not known"))
        with suppress(GitError):  # a partial clone may lack them
            exact = self._blobs(known)
            olds |= {path: (content, None) for path, content in exact.items()}
            for path, content in self._blobs(self.in_the_base(known.keys() - exact.keys())).items():
                olds[path] = (content, _OLDER_LINES)
        return olds

    def _blobs(self, versions: Mapping[str, _Version | None]) -> dict[str, bytes | None]:
        """Those that git has; None for one that is too large."""
        ids = {path: each.object_id for path, each in versions.items() if each and each.object_id != UNREAD}
        if self._git is None:
            return {}
        sizes = dict(zip(ids, self._git.sizes(list(ids.values())), strict=True))
        present = [path for path in ids if sizes[path] >= 0]
        small = [path for path in present if self._takes(sizes[path])]
        return dict.fromkeys(present) | dict(zip(small, self._git.blobs([ids[path] for path in small]), strict=True))
