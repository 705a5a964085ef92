"""A snapshot's manifest is stored as zlib over NUL-ended records, one for each file, and last a JSON header."""

import os
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple, cast

from pydantic import Field

from safepark.core.model.record import Record

# Where a file's content is: in a repository (with its number), in the content store, or nowhere.
Place = Literal["git", "copied", "uncopied"]
IndexFlag = Literal["skip_worktree", "intent_to_add", "assume_unchanged"]
_PIECE_BYTES = 1 << 18


class Entry(NamedTuple):
    place: Place
    digest: str
    repository: int
    stamp: bytes
    path: str


class Staged(Record):
    """This is an index entry that differs from HEAD. Mode 0 is a staged removal."""

    path: str  # quoted as in a URL, since it may be any bytes
    mode: str
    object_id: str
    stage: int = 0
    copied: str | None = None


class History(Record):
    """These are the commits that no remote was known to have, as git packs. Each pack is the digests of its pieces."""

    packs: list[list[str]] = []
    tips: list[str] = []  # all that the packs lead to
    remotes: str = ""  # a fingerprint of what the packs rest on


class Stash(Record):
    commit: str
    message: str


class Repository(Record):
    prefix: str  # quoted too
    git_dir: str
    algorithm: str
    is_top: bool  # false where the workspace is only a folder within the repository
    head: str | None = None
    branch: str | None = None
    staged: list[Staged] = []
    state: dict[str, str] = {}  # MERGE_HEAD and its kin, by content digest
    flagged: dict[IndexFlag, list[str]] = {}
    refs: dict[str, str] = {}  # by their quoted names
    stashes: list[Stash] = []  # the oldest first
    settings: list[tuple[str, str]] = []
    history: History = Field(default_factory=History)


class Header(Record):
    format: Literal[1] = 1
    repositories: list[Repository] = []
    logs: dict[str, str] = {}
    folders: dict[str, int] = {}  # those that are empty or have a mode of their own, quoted, with that mode


def version_of(path: str, stamp: bytes) -> str:
    return f"{stamp.hex()} {path}"


class ManifestWriter:
    def __init__(self) -> None:
        self._compressor = zlib.compressobj(1)
        self._pending: list[str] = []
        self._chunks: list[Future[bytes]] = []
        self._aside = ThreadPoolExecutor(1)  # compresses on another core, in order
        self.count = 0

    def add(self, place: Place, digest: str, repository: int, stamp: bytes, path: str) -> None:
        self._pending.append(f"{place} {digest} {repository} {stamp.hex()} {path}\0")
        self.count += 1
        if len(self._pending) == 4096:
            self._flush()

    def finish(self, header: Header) -> bytes:
        self._pending.append(header.model_dump_json())
        self._flush()
        self._aside.shutdown()
        return b"".join([*(chunk.result() for chunk in self._chunks), self._compressor.flush()])

    def _flush(self) -> None:
        self._chunks.append(self._aside.submit(self._compressor.compress, os.fsencode("".join(self._pending))))
        self._pending.clear()


class Manifest:
    """Read a piece at a time, since that of a large workspace unpacks to tens of megabytes."""

    def __init__(self, stored: bytes) -> None:
        self._stored = stored
        self._header: bytes | None = None  # it comes last, so any pass over the records finds it

    def _pieces(self) -> Iterator[bytes]:
        """Yield whole records, each with its NUL."""
        decompressor, rest = zlib.decompressobj(), b""
        for start in range(0, len(self._stored), _PIECE_BYTES):
            unpacked = rest + decompressor.decompress(self._stored[start : start + _PIECE_BYTES])
            records, end, rest = unpacked.rpartition(b"\0")
            yield records + end
        self._header = rest

    def _records(self) -> Iterator[str]:
        return chain.from_iterable(os.fsdecode(piece).split("\0")[:-1] for piece in self._pieces())

    @cached_property
    def header(self) -> Header:
        if self._header is None:
            deque(self._pieces(), maxlen=0)
        return Header.model_validate_json(self._header or b"")

    def rows(self) -> Iterator[list[str]]:
        """Yield the fields of each `Entry` as they are stored, the stamp in hex. Far quicker than `entries`."""
        return (record.split(" ", 4) for record in self._records())

    def entries(self) -> Iterator[Entry]:
        for place, digest, repository, stamp, path in self.rows():
            yield Entry(cast(Place, place), digest, int(repository), bytes.fromhex(stamp), path)

    def digests_by_version(self) -> dict[str, str]:
        """Return those of the files that were read, each by its `version_of`."""
        halves = (record.partition(" -1 ") for record in self._records() if not record.startswith("git"))
        return {version: head[-64:] for head, _, version in halves if len(head) > 64}

    def content_digests(self) -> set[str]:
        digests = {entry.digest for entry in self.entries() if entry.place == "copied"} | set(self.header.logs.values())
        for repository in self.header.repositories:
            digests.update(repository.state.values(), (each.copied for each in repository.staged if each.copied))
            digests.update(*repository.history.packs)
        return digests
