"""This remembers the last save of a folder on this host. What has not changed since is not read again."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safepark.canonical import fingerprint
from safepark.errors import Refusal
from safepark.home.files import read_hint, write_file
from safepark.host.files import tree
from safepark.host.files.manifest import History, Manifest, version_of
from safepark.store.content import ContentStore

FOLDER = "last-saves"
# A file that is written twice within one tick of its file system's clock keeps its times. Some tick every 2 s.
_TICK_NS = 2 * 10**9


class _Pointer(NamedTuple):
    manifest: str
    began: int
    ended: int


class EarlierSave:
    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._settled_before = 0
        self.histories: dict[str, History] = {}  # by git folder
        self.ended = 0

    @classmethod
    def of(cls, store: ContentStore, folder: str) -> "EarlierSave":
        earlier = cls()
        pointer = read_hint(_pointer(store, folder), _Pointer)
        if pointer is None:
            return earlier
        digest, began, ended = pointer
        with suppress(OSError, Refusal):  # Then everything is read.
            os.utime(store.path(digest))  # which keeps `gc` off all that it names
            manifest = Manifest(store.read(digest))
            earlier._digests = manifest.digests_by_version()
            earlier.histories = {each.git_dir: each.history for each in manifest.header.repositories}
            earlier._settled_before, earlier.ended = began - _TICK_NS, ended
        return earlier

    def digest_of(self, path: str, packed: bytes) -> str | None:
        if tree.ctime_of(packed) < self._settled_before:
            return self._digests.get(version_of(path, packed))
        return None


def remember(store: ContentStore, folder: str, manifest: str, began: int) -> None:
    write_file(_pointer(store, folder), _Pointer(manifest, began, time.time_ns()))


def _pointer(store: ContentStore, folder: str) -> Path:
    return store.folder.parent / FOLDER / fingerprint(os.fsencode(folder).hex())[:32]
