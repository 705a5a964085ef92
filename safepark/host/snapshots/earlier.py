"""This remembers the last manifest of a folder on this host. The next one builds on it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safepark.canonical import fingerprint
from safepark.errors import Refusal
from safepark.home.files import read_hint, write_file
from safepark.host.files import tree
from safepark.host.files.manifest import Entry, Manifest
from safepark.store.content import ContentStore
from safepark.store.layers import LayerReader, Layers

FOLDER = "last-saves"
# A file that is written twice within one tick of its file system's clock keeps its times. Some tick every 2 s.
_TICK_NS = 2 * 10**9


class Pointer(NamedTuple):
    manifest: str
    began: int
    ended: int


class EarlierSave:
    """What has not changed since is not read again."""

    def __init__(self, store: ContentStore, folder: str | None, read: LayerReader) -> None:
        layers, pointer = last_layers(store, folder, read) if folder else (None, Pointer("", 0, 0))
        self.manifest = Manifest(layers) if layers else None
        self.ended = pointer.ended
        self._settled_before = pointer.began - _TICK_NS
        self._records = layers.records if layers else set()
        self._read = {entry.path: entry for entry in self.manifest.outside_git()} if self.manifest else {}

    def has(self, record: str, stamp: bytes) -> bool:
        return record in self._records and tree.ctime_of(stamp) < self._settled_before

    def read_as(self, path: str, stamp: bytes) -> Entry | None:
        """Return the entry of a file that was not taken from git, if that is still true of it."""
        entry = self._read.get(path)
        return entry if entry and entry.stamp == stamp and tree.ctime_of(stamp) < self._settled_before else None


def last_layers(store: ContentStore, folder: str, read: LayerReader) -> tuple[Layers | None, Pointer]:
    pointer = read_hint(_pointer(store, folder), Pointer)
    if pointer:
        with suppress(OSError, Refusal):  # Then everything is read and stored anew.
            os.utime(store.path(pointer.manifest))  # This keeps `gc` off all that it names.
            return read(pointer.manifest), pointer
    return None, Pointer("", 0, 0)


def remember(store: ContentStore, folder: str, manifest: str, began: int) -> None:
    write_file(_pointer(store, folder), Pointer(manifest, began, time.time_ns()))


def _pointer(store: ContentStore, folder: str) -> Path:
    return store.folder.parent / FOLDER / fingerprint(store.folder.name, os.fsencode(folder).hex())[:32]
