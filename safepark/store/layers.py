"""A large set of records is stored as its difference from an earlier set, so that what is the same is stored once.

A layer is zlib over NUL-ended records and a trailer. One that rests on another begins with `on DIGEST`, and a record
with a minus before it is taken away.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

_PIECE_BYTES = 1 << 18
_MOST_LAYERS = 100


class Layers(NamedTuple):
    digests: list[str]  # The top one comes first.
    records: set[str]
    trailer: bytes
    weight: int  # This many records are stored in all.


class LayerReader:
    """Sets that rest on the same layers share their records, in memory too."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        self._read = read
        self._unpacked: dict[str, tuple[list[str], bytes]] = {}

    def __call__(self, digest: str) -> Layers:
        digests = [digest]
        while (records := self._layer(digests[-1])[0]) and records[0].startswith("on "):
            digests.append(records[0].removeprefix("on "))
        whole, weight = set(records), len(records)
        for upper in reversed(digests[:-1]):
            changes = self._layer(upper)[0][1:]
            whole.difference_update(each[1:] for each in changes if each[0] == "-")
            whole.update(each for each in changes if each[0] != "-")
            weight += len(changes)
        return Layers(digests, whole, self._layer(digest)[1], weight)

    def _layer(self, digest: str) -> tuple[list[str], bytes]:
        if digest not in self._unpacked:
            self._unpacked[digest] = _unpack(self._read(digest))
        return self._unpacked[digest]


def _unpack(stored: bytes) -> tuple[list[str], bytes]:
    """It goes piece by piece, since the layer of a large workspace unpacks to tens of megabytes."""
    decompressor, records, rest = zlib.decompressobj(), [], b""
    for start in range(0, len(stored), _PIECE_BYTES):
        whole, end, rest = (rest + decompressor.decompress(stored[start : start + _PIECE_BYTES])).rpartition(b"\0")
        records += os.fsdecode(whole + end).split("\0")[:-1]
    return records, rest


class LayerWriter:
    def __init__(self, base: Layers | None) -> None:
        self._base = base or Layers([], set(), b"", 0)
        self._removed = set(self._base.records)
        self._added: list[str] = []

    def add(self, record: str) -> None:
        if record in self._base.records:
            self._removed.discard(record)
        else:
            self._added.append(record)

    def finish(self, trailer: bytes, keep: Callable[[bytes], str] | None) -> Layers:
        """`keep` stores a layer and returns its digest. Without it, the result is only in memory."""
        base, added, removed = self._base, self._added, self._removed
        if base.digests and not (added or removed) and trailer == base.trailer:
            return base
        records = base.records - removed
        weight, size = base.weight + len(added) + len(removed), len(records) + len(added)
        if keep is None:
            digests = []
        elif 0 < len(base.digests) < _MOST_LAYERS and weight < 1.5 * size:
            layer = chain([f"on {base.digests[0]}"], added, (f"-{each}" for each in removed))
            digests = [keep(b"".join(_pack(layer, trailer))), *base.digests]
        else:
            digests, weight = [keep(b"".join(_pack(chain(sorted(records), added), trailer)))], size
        records.update(added)
        return Layers(digests, records, trailer, weight)


def _pack(records: Iterable[str], trailer: bytes) -> Iterator[bytes]:
    compressor, rest = zlib.compressobj(1), iter(records)
    while load := list(islice(rest, 4096)):
        yield compressor.compress(os.fsencode("\0".join(load) + "\0"))
    yield compressor.compress(trailer) + compressor.flush()
