"""This is the one comparison of two states of the work.

Progress, drift, protected files, the report and undo all come from `compare`.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal, NamedTuple

from safepark.canonical import fingerprint
from safepark.core.model.scene import Drift, Moved
from safepark.errors import Refusal
from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.index import unquoted
from safepark.host.files.listing import GITLINK
from safepark.host.files.manifest import UNCOMMITTED, UNREAD, Entry, Manifest, Repository, entries_in
from safepark.host.paths import prefix_in
from safepark.store.content import Reader
from safepark.text import shown


class Version(NamedTuple):
    """This is a file as a checkpoint or a commit has it."""

    digest: str
    mode: int
    repository: str | None = None  # This folder's git has the object. With none, the digest is the bytes' SHA-256.
    file: str = ""
    stamp: bytes = b""
    is_held: bool = True  # Otherwise it was past the limits, or could not be read.

    @property
    def size(self) -> int | None:
        return tree.size_of(self.stamp) if self.stamp else None


class Difference(NamedTuple):
    was: Version | None
    now: Version | None

    @property
    def change(self) -> Literal["added", "modified", "removed"]:
        if self.was is None:
            return "added"
        return "modified" if self.now else "removed"


class Contents:
    """It reads versions from git, from the content store, or from a file that has not been written since."""

    def __init__(self, read: Reader) -> None:
        self._read = read

    def sizes(self, versions: Sequence[Version]) -> list[int]:
        """It is -1 for an object that git does not have."""
        found = {each: each.size or 0 for each in versions if each.repository is None}
        for folder, objects in _by_repository(versions).items():
            with suppress(OSError):
                found |= zip(objects, Git(folder).sizes([each.digest for each in objects]), strict=True)
        return [found.get(each, -1) for each in versions]

    def of(self, versions: Collection[Version]) -> Iterator[tuple[Version, bytes]]:
        """Yield those that are at hand, in any order."""
        missing = set(versions)
        for folder, objects in _by_repository(missing).items():
            with suppress(OSError):
                for version, content in zip(objects, Git(folder).blobs([each.digest for each in objects]), strict=True):
                    if content is not None:
                        missing.remove(version)
                        yield version, content
        for version in missing:
            content = self._outside_git(version)
            if content is not None:
                yield version, content

    def stored(self, digest: str) -> bytes | None:
        try:
            return self._read(digest)
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
        return None

    def _outside_git(self, version: Version) -> bytes | None:
        if version.repository is None and version.is_held:
            content = self.stored(version.digest)
            if content is not None:
                return content
        with suppress(OSError):
            content = tree.read_content(version.file, version.mode)
            if tree.pack(os.lstat(version.file)) == version.stamp:
                return content
        return None


def _by_repository(versions: Iterable[Version]) -> dict[str, list[Version]]:
    groups: dict[str, list[Version]] = {}
    for version in versions:
        if version.repository and version.digest != UNREAD:
            groups.setdefault(version.repository, []).append(version)
    return groups


class Snapshot:
    """This is one state of the work: a checkpoint, or a look at the folder. `root` is where its paths start."""

    def __init__(self, manifest: Manifest, root: str, contents: Contents) -> None:
        self.manifest, self.root, self.contents = manifest, root, contents
        every = {unquoted(each.prefix): each for each in manifest.header.repositories}
        self.apart = tuple(prefix for prefix, each in every.items() if each.is_apart)
        self.repositories = {prefix: each for prefix, each in every.items() if not prefix.startswith(self.apart)}
        self.top = self.repositories.get("")

    def git_folder(self, repository: Repository) -> str:
        """Return where git finds its objects, also once its checkout is gone."""
        folder = os.path.join(self.root, unquoted(repository.prefix))
        is_there = os.path.exists(os.path.join(folder, ".git")) or not repository.is_top
        return folder if is_there else unquoted(repository.git_dir)

    @cached_property
    def _git_folders(self) -> list[str]:
        """The last is for a baseline of format 2, whose entries name no repository."""
        return [*map(self.git_folder, self.manifest.header.repositories), self.root]

    def identity(self, among: Callable[[str], bool] = bool) -> str:
        """It stays the same when a file is only touched."""
        entries = (each for each in self.manifest.entries() if among(each.path))
        return fingerprint(
            sorted((each.digest, tree.git_mode(tree.mode_of(each.stamp)), shown(each.path)) for each in entries)
        )

    def version(self, entry: Entry) -> Version:
        repository = self._git_folders[entry.repository] if entry.place == "git" else None
        file, is_held = f"{self.root}/{entry.path}", entry.place != "uncopied"
        return Version(entry.digest, tree.mode_of(entry.stamp), repository, file, entry.stamp, is_held)

    def versions(self, paths: Collection[str]) -> dict[str, Version]:
        records = (each for each in self.manifest.records if each.split(" ", 4)[-1] in paths) if paths else ()
        return {entry.path: self.version(entry) for entry in entries_in(records) if entry.path in paths}

    @cached_property
    def uncommitted(self) -> dict[str, Version | None]:
        """These differ from HEAD, or are in no repository."""
        found: dict[str, Version | None] = dict.fromkeys(map(unquoted, self.manifest.header.removed))
        changed = (entry for entry in self.manifest.outside_git() if entry.repository == UNCOMMITTED)
        found |= {entry.path: self.version(entry) for entry in changed}
        return {path: each for path, each in found.items() if not path.startswith(self.apart)}

    @cached_property
    def submodules(self) -> dict[str, bool]:
        """Say of each whether it is at the commit that the repository around it has committed."""
        found = {}
        for prefix in filter(None, self.repositories):
            above = max(
                (each for each in self.repositories if prefix.startswith(each) and each != prefix),
                key=len,
                default=None,
            )
            if above is not None and (outer := self.repositories[above]).head:
                path = prefix.removeprefix(above).rstrip("/")
                row = Git(self.git_folder(outer)).text("--literal-pathspecs", "ls-tree", outer.head, "--", path) or ""
                if row.startswith(GITLINK):
                    found[prefix] = row.split()[2] == self.repositories[prefix].head
        return found

    def in_commit(self, repository: Repository, commit: str | None, paths: Collection[str]) -> dict[str, Version]:
        if not (commit and paths):
            return {}
        prefix, folder, rows = unquoted(repository.prefix), self.git_folder(repository), []
        with suppress(OSError):  # Git may have dropped the commit.
            rows = Git(folder).names("ls-tree", "-r", "-z", commit)
        return {
            prefix + path: Version(about.split()[2], int(about[:6], 8), folder)
            for about, _, path in (row.partition("\t") for row in rows)
            if prefix + path in paths and not about.startswith(GITLINK)
        }

    def against_head(self, paths: Collection[str]) -> dict[str, Difference]:
        """Take uncommitted paths. One that is only staged differently has two equal versions."""
        at_head: dict[str, Version] = {}
        for prefix, repository in self.repositories.items():
            at_head |= self.in_commit(repository, repository.head, {each for each in paths if each.startswith(prefix)})
        found = {path: Difference(at_head.get(path), self.uncommitted[path]) for path in sorted(paths)}
        return {path: each for path, each in found.items() if any(each)}


def compare(
    old: Snapshot,
    new: Snapshot,
    *,
    under: str | None = None,
    among: Callable[[str], bool] | None = None,
    exactly: bool = False,
) -> dict[str, Difference]:
    """Return each file that differs, by its path from `under`. By default that is the deeper of the two roots.

    `exactly` also minds the modes that git does not, and the worktrees that are apart.
    """
    under = under or max(old.root, new.root, key=len)

    def only_in(one: Snapshot, other: Snapshot) -> dict[str, Version]:
        prefix = prefix_in(one.root, under)
        entries = entries_in(one.manifest.records - other.manifest.records)
        apart = () if exactly else one.apart
        found = {
            each.path[len(prefix) :]: each
            for each in entries
            if each.path.startswith(prefix) and not each.path.startswith(apart)
        }
        return {path: one.version(entry) for path, entry in found.items() if among is None or among(path)}

    return differences(only_in(old, new), only_in(new, old), new.contents, exactly)


def differences(
    was: Mapping[str, Version], now: Mapping[str, Version], contents: Contents, exact_modes: bool = False
) -> dict[str, Difference]:
    """They are sorted by path. Content is read only where one side has git's digest and the other has not."""
    same, unlike = set(), {}
    for path in was.keys() & now.keys():
        old, new = was[path], now[path]
        if old.mode != new.mode if exact_modes else tree.git_mode(old.mode) != tree.git_mode(new.mode):
            continue
        is_read = UNREAD not in (old.digest, new.digest)
        if is_read and bool(old.repository) == bool(new.repository):
            if old.digest == new.digest:
                same.add(path)
        elif old.stamp and old.stamp == new.stamp:
            same.add(path)
        elif is_read and (old.size == new.size or None in (old.size, new.size)):
            unlike[path] = (old, new) if old.repository else (new, old)
    same.update(_with_equal_bytes(unlike, contents))
    return {path: Difference(was.get(path), now.get(path)) for path in sorted((was.keys() | now.keys()) - same)}


def _with_equal_bytes(pairs: Mapping[str, tuple[Version, Version]], contents: Contents) -> Iterator[str]:
    """Each pair has the version in git first."""
    in_git = {each for each, _ in pairs.values()}
    sha256 = {each: hashlib.sha256(content).hexdigest() for each, content in contents.of(in_git)}
    for path, (theirs, ours) in pairs.items():
        if theirs in sha256:
            is_equal = sha256[theirs] == ours.digest
        else:
            algorithm = "sha256" if len(theirs.digest) == 64 else "sha1"
            digests = (hashlib.new(algorithm, b"blob %d\0" % len(each) + each) for _, each in contents.of([ours]))
            is_equal = any(each.hexdigest() == theirs.digest for each in digests)
        if is_equal:
            yield path


def is_work(path: str) -> bool:
    """Python writes its cache beside any code that it runs, ignored or not."""
    return "__pycache__/" not in path


def progress_between(old: Snapshot, new: Snapshot) -> int:
    """Count the files that differ. An ignored repository that only one of the two has is scratch, as tests make it."""
    was, now = ({(prefix, each.ignored_folder) for prefix, each in one.repositories.items()} for one in (old, new))
    scratch = tuple(prefix for prefix, ignored_folder in was ^ now if ignored_folder)
    return len(compare(old, new, among=lambda path: is_work(path) and not path.startswith(scratch)))


def drift_between(old: Snapshot, new: Snapshot) -> Drift:
    drift = Drift()
    for path, difference in compare(old, new, among=is_work).items():
        getattr(drift, difference.change).append(shown(path))
    if old.top:
        head, branch = (new.top.head, new.top.branch) if new.top else (None, None)
        drift.head = Moved(was=old.top.head, now=head) if head != old.top.head else None
        drift.branch = Moved(was=old.top.branch, now=branch) if branch != old.top.branch else None
    return drift
