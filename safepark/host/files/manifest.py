"""A checkpoint's manifest has a record for each file, and a header. `store/layers.py` stores it."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple, cast

from pydantic import Field

from safepark.core.model.record import Record
from safepark.store.layers import Layers

# A file's content is in a repository, in the content store, or nowhere.
Place = Literal["git", "copied", "uncopied"]
IndexFlag = Literal["skip_worktree", "intent_to_add", "assume_unchanged"]
UNCOMMITTED = -1
UNREAD = "unread"  # This is the digest of a file whose content is not known.
IGNORED = "ignored "  # Such a record only names a file or, with a slash, a folder that was there and is not held.


class Entry(NamedTuple):
    place: Place
    digest: str
    repository: int  # It is the number of the one whose HEAD has this version, or `UNCOMMITTED`.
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
    is_apart: bool = False  # It is someone else's worktree. It is saved, but is no part of the work.
    ignored_folder: str | None = None  # Where it is ignored, this tells it from another in its place.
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
    removed: list[str] = []  # HEAD has these files, and the folder does not. They are quoted.
    within: str | None = None  # This is the workspace's path, where the manifest is of a folder above it.


def record_of(place: Place, digest: str, repository: int, stamp: bytes, path: str) -> str:
    return f"{place} {digest} {repository} {stamp.hex()} {path}"


def entries_in(records: Iterable[str]) -> Iterator[Entry]:
    for record in records:
        if not record.startswith(IGNORED):
            place, digest, repository, stamp, path = record.split(" ", 4)
            yield Entry(cast(Place, place), digest, int(repository), bytes.fromhex(stamp), path)


class Manifest:
    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.records = layers.records

    @cached_property
    def header(self) -> Header:
        return Header.model_validate_json(self.layers.trailer)

    def entries(self) -> Iterator[Entry]:
        return entries_in(self.records)

    def paths(self) -> Iterator[str]:
        return (record.split(" ", 4)[4] for record in self.records if not record.startswith(IGNORED))

    def outside_git(self) -> Iterator[Entry]:
        return entries_in(record for record in self.records if not record.startswith("git"))

    def ignored(self) -> list[str]:
        return [record.removeprefix(IGNORED) for record in self.records if record.startswith(IGNORED)]

    def content_digests(self) -> set[str]:
        """Return all that it needs of the content store, itself included."""
        digests = {entry.digest for entry in self.outside_git() if entry.place == "copied"}
        digests.update(self.layers.digests, self.header.logs.values())
        for repository in self.header.repositories:
            digests.update(repository.state.values(), (each.copied for each in repository.staged if each.copied))
            digests.update(*repository.history.packs)
        return digests
