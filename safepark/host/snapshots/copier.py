"""Copying files to the content store within a budget, the ones that would be missed most first."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from safepark.host.files import tree
from safepark.host.files.content import digest_content, read_content
from safepark.host.files.manifest import ManifestWriter
from safepark.host.snapshots.earlier import EarlierSave
from safepark.store.content import Batch
from safepark.text import shown

# Folders that a tool can fill again. They are saved like any other, but last.
_FETCHED = re.compile(r"/(?:node_modules|\.?venv|site-packages|__pycache__|vendor|target|\.gradle|\.next|\.cache)/")
_Read = TypeVar("_Read")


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
        """New and small files first."""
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
