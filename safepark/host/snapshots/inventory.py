"""Taking stock of a workspace without copying it: which files it has, in which version."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.index import IndexFacts, cache_vouches, is_sparse, read_index
from safepark.host.files.listing import GITLINK, Part, survey_work
from safepark.host.files.manifest import Header, Manifest, ManifestWriter
from safepark.host.files.tree import content_status, git_mode, git_object_id
from safepark.host.scene.exemptions import covers, relative_pattern
from safepark.text import shown

# Of the files that git cannot vouch for, this much is read. The others are known by their times, unless protected.
_READ_FILES = 5000
_READ_BYTES = 64 << 20
UNREAD = "unread"


@dataclass
class Inventory:
    commit: str | None = None
    branch: str | None = None
    uncommitted: list[str] = field(default_factory=list)
    files: bytes = b""  # a manifest


class Differences(NamedTuple):
    changed: dict[str, str]  # each with its version now
    removed: list[str]
    added: list[str]

    def among(self, is_wanted: Callable[[str], bool]) -> "Differences":
        """With paths that are fit to show."""
        changed = {shown(path): version for path, version in self.changed.items() if is_wanted(path)}
        removed, added = ([shown(path) for path in paths if is_wanted(path)] for paths in (self.removed, self.added))
        return Differences(changed, removed, added)


class Checkout(NamedTuple):
    """Where a folder stands in git."""

    prefix: str = ""
    project: str | None = None  # for a folder in a linked worktree, the same place in the main checkout
    repository: str | None = None  # the top of the main checkout
    branch: str | None = None


def checkout_of(folder: str) -> Checkout:
    git = Git.containing(folder)
    if git is None:
        return Checkout()
    project, known = None, git.worktrees().get(git.git_dir)
    # Anyone can write a `.git` file, so the repository must know the worktree.
    if known and os.path.normpath(os.path.join(known, git.prefix)) == folder:
        project = os.path.normpath(os.path.join(git.common_dir.removesuffix(f"{os.sep}.git"), git.prefix))
    repository = folder_above(project or folder, git.prefix.rstrip("/"))
    return Checkout(git.prefix, project, repository, shown(git.branch() or "") or None)


def folder_above(workspace: str, within: str | None) -> str:
    return workspace.removesuffix(os.sep + os.path.normpath(within)) if within else workspace


def protected_by(patterns: Sequence[str], folder: str, within: str | None) -> Callable[[str], bool]:
    """For paths from `folder`. A pattern starts there, at the workspace within it, or at the top of the repository."""
    git = Git.containing(folder) if patterns else None
    prefixes = {"", git.prefix if git else ""}
    cleaned = [relative_pattern(pattern, folder).replace("/**/", "/*") for pattern in patterns]

    def is_protected(path: str) -> bool:
        names = {*(prefix + path for prefix in prefixes), path.removeprefix(f"{within}/") if within else path}
        return any(each == "." or covers(each, name) for each in cleaned for name in names)

    return is_protected


def take_inventory(workspace: str, home: str, protect: Sequence[str] = (), within: str | None = None) -> Inventory:
    folder = folder_above(workspace, within)
    return _Count(folder, protected_by(protect, folder, within)).take(home)


class _Count:
    def __init__(self, folder: str, is_protected: Callable[[str], bool]) -> None:
        self._root = os.path.join(folder, "")
        self._is_protected = is_protected
        self._inventory = Inventory()
        self._manifest = ManifestWriter()
        self._files_left, self._bytes_left = _READ_FILES, _READ_BYTES

    def take(self, home: str) -> Inventory:
        for part in survey_work(self._root, home, with_stats=True):
            untracked = part.untracked
            try:
                if part.git:
                    self._count_tracked(part, part.git)
            except OSError:
                untracked = [path.removeprefix(part.prefix) for path in part.paths()]
            counted = [
                path
                for path in untracked
                if self._count(part.prefix + path, content_status(self._root + part.prefix + path))
            ]
            self._inventory.uncommitted += [part.prefix + path for path in counted]
        self._inventory.files = self._manifest.finish(Header())
        return self._inventory

    def _count_tracked(self, part: Part, git: Git) -> None:
        head = git.resolve("HEAD")
        facts = read_index(part, git, head)
        if not part.prefix:
            self._inventory.commit, self._inventory.branch = head, shown(git.branch() or "") or None
        differing, stats_alone = dict.fromkeys(facts.at_head), IndexFacts(written_at=facts.written_at)
        for entry in part.entries():
            mode, object_id, stage, path = entry[:4]
            place, status = part.prefix + path, content_status(self._root + part.prefix + path)
            if mode == GITLINK or (status is None and is_sparse(entry)) or stage not in ("0", "2"):
                continue
            untouched = status and cache_vouches(entry, tree.unpack(tree.pack(status)), stats_alone)
            known = object_id if untouched and path not in facts.converted and not self._is_protected(place) else None
            if self._count(place, status, known, git.algorithm) != object_id and not untouched:
                differing[path] = None
        self._inventory.uncommitted += [part.prefix + path for path in differing]

    def _count(
        self, path: str, status: os.stat_result | None, known: str | None = None, algorithm: str = "sha1"
    ) -> str | None:
        """Returns the file's version."""
        if status is None:
            return None
        version = known or UNREAD
        fits = self._files_left > 0 and status.st_size <= self._bytes_left
        if not known and (fits or self._is_protected(path)):
            self._files_left, self._bytes_left = self._files_left - 1, self._bytes_left - status.st_size
            version = _version(self._root + path, status, algorithm)
        self._manifest.add("git", version, -1, tree.pack(status), path)
        return version


def differences_since(
    inventory: Manifest, workspace: str, home: str, protect: Sequence[str], within: str | None
) -> Differences:
    """A file is looked for where it was, so that ignoring it since hides nothing."""
    folder = folder_above(workspace, within)
    root, is_protected = os.path.join(folder, ""), protected_by(protect, folder, within)
    before = {entry.path: entry for entry in inventory.entries() if is_protected(entry.path)}
    changed, removed = {}, []
    for path, entry in sorted(before.items()):
        status = content_status(root + path)
        if status is None:
            removed.append(path)
        elif tree.pack(status) != entry.stamp:
            now = version_on_disk(root + path, status, entry.digest)
            if now == UNREAD or (now, git_mode(status.st_mode)) != (entry.digest, git_mode(tree.mode_of(entry.stamp))):
                changed[path] = now
    listed = (path for part in survey_work(root, home) for path in part.paths())
    added = [path for path in listed if path not in before and is_protected(path) and content_status(root + path)]
    return Differences(changed, removed, sorted(added))


def version_on_disk(path: str, status: os.stat_result, like: str) -> str:
    """By the algorithm that made the version `like`."""
    return _version(path, status, "sha256" if len(like) == 64 else "sha1")


def _version(path: str, status: os.stat_result, algorithm: str) -> str:
    with suppress(OSError):
        return git_object_id(path, status.st_mode, status.st_size, algorithm)
    return UNREAD
