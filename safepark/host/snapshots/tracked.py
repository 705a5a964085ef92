"""This module finds which tracked files are as HEAD has them. Git then keeps their bytes, and a checkpoint need not."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.index import IndexFacts, cache_vouches, filtered_files, is_sparse
from safepark.host.files.listing import GITLINK, Part
from safepark.host.files.manifest import UNCOMMITTED, record_of
from safepark.host.snapshots.earlier import EarlierSave

_LOAD = 20_000
# The index cannot tell of a filter that kept a file's size and is gone since. So this much is read all the same.
_CHECKED_FILES = 2000
_CHECKED_BYTES = 32 << 20


class TrackedFile(NamedTuple):
    path: str
    stamp: bytes
    repository: int  # It is `UNCOMMITTED` if git would call the file changed.
    record: str | None  # It has one if the commit has its very bytes.


class TrackedFiles:
    """The run can write the index too, so that is believed only of files that were last written before it began."""

    def __init__(
        self, part: Part, git: Git, index: IndexFacts, number: int, earlier: EarlierSave, began: float
    ) -> None:
        self._part, self._git, self._index, self._number, self._earlier = part, git, index, number, earlier
        self._began_ns = began * 10**9
        self._files_to_check, self._bytes_to_check = _CHECKED_FILES, _CHECKED_BYTES
        self._removed = {path for path, at_head in index.at_head.items() if at_head}

    @property
    def removed(self) -> list[str]:
        """Return those of HEAD that the index or the folder lacks, once `on_disk` has been gone through."""
        return [self._part.prefix + path for path in self._removed]

    def on_disk(self, root: str, stamps: Mapping[str, bytes]) -> Iterator[TrackedFile]:
        prefix, staged, earlier_path = self._part.prefix, self._index.at_head, None
        unknown: list[tuple[tuple[str, ...], bytes]] = []
        for entry in self._part.entries():
            mode, object_id, _, path, _ = entry
            if mode == GITLINK:
                self._removed.discard(path)
            if mode == GITLINK or path == earlier_path:
                continue
            earlier_path, place = path, prefix + path
            packed = tree.content_stamp(root, stamps, place)
            if packed is None:
                self._note_missing(entry)
            elif path in staged or self._has_another_mode(mode, tree.mode_of(packed)):
                yield TrackedFile(place, packed, UNCOMMITTED, None)
            elif self._earlier.has(record := record_of("git", object_id, self._number, packed, place), packed):
                yield TrackedFile(place, packed, self._number, record)
            else:
                unknown.append((entry, packed))
                if len(unknown) == _LOAD:
                    yield from self._examine(unknown)
                    unknown = []
        yield from self._examine(unknown)

    def _note_missing(self, entry: tuple[str, ...]) -> None:
        if not is_sparse(entry) and entry[3] not in self._index.at_head:
            self._removed.add(entry[3])

    def _has_another_mode(self, in_index: str, on_disk: int) -> bool:
        return in_index != tree.git_mode(on_disk) and self._minds_modes

    @cached_property
    def _minds_modes(self) -> bool:
        return os.name == "posix" and self._git.text("config", "--type=bool", "core.filemode") != "false"

    @cached_property
    def _filtered(self) -> set[str]:
        return filtered_files(self._git)

    def _examine(self, files: list[tuple[tuple[str, ...], bytes]]) -> Iterator[TrackedFile]:
        sizes = self._git.sizes([entry[1] for entry, _ in files])
        for (entry, packed), size_in_git in zip(files, sizes, strict=True):
            object_id, path, stamp = entry[1], entry[3], tree.unpack(packed)
            place, untouched = self._part.prefix + path, cache_vouches(entry, stamp, self._index)
            is_believed = untouched and stamp.ctime < self._began_ns and not self._was_changed(place, packed)
            if size_in_git == stamp.size and self._has_bytes(path, stamp, object_id, is_believed):
                yield TrackedFile(place, packed, self._number, record_of("git", object_id, self._number, packed, place))
            else:  # Git may have converted it, or may have lost its object.
                is_converted = untouched and (size_in_git != stamp.size or path in self._filtered)
                yield TrackedFile(place, packed, self._number if is_converted else UNCOMMITTED, None)

    def _was_changed(self, place: str, packed: bytes) -> bool:
        entry = self._earlier.read_as(place, packed)
        return entry is not None and entry.repository == UNCOMMITTED

    def _has_bytes(self, path: str, stamp: tree.Stamp, object_id: str, is_believed: bool) -> bool:
        if is_believed and path not in self._filtered:
            if not self._files_to_check or stamp.size > self._bytes_to_check:
                return True
            self._files_to_check -= 1
            self._bytes_to_check -= stamp.size
        with suppress(OSError):
            file = os.path.join(self._git.folder, path)
            return tree.git_object_id(file, stamp.mode, stamp.size, self._git.algorithm) == object_id
        return False
