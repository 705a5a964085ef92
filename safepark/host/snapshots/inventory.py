"""An inventory says which files a workspace has, and in which version, without copying any."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from safepark.host.files import tree
from safepark.host.files.compare import UNREAD, git_version
from safepark.host.files.git import Git
from safepark.host.files.globs import matcher
from safepark.host.files.index import IndexFacts, cache_vouches, is_sparse, read_index
from safepark.host.files.listing import GITLINK, Part, survey_work
from safepark.host.files.manifest import Header, Manifest, ManifestWriter
from safepark.host.files.tree import content_status
from safepark.text import shown

# Of the files that git cannot vouch for, this much is read. The others are known by their times, unless protected.
_READ_FILES = 5000
_READ_BYTES = 64 << 20


@dataclass
class Inventory:
    commit: str | None = None
    branch: str | None = None
    uncommitted: list[str] = field(default_factory=list)
    files: bytes = b""  # a manifest


class Checkout(NamedTuple):
    """This is where a folder stands in git."""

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
    """The paths are those from `folder`. A pattern starts there, at the workspace within it, or at the repository."""
    git = Git.containing(folder) if patterns else None
    prefixes, matchers = {"", git.prefix if git else ""}, [matcher(pattern) for pattern in patterns]

    def is_protected(path: str) -> bool:
        names = {*(prefix + path for prefix in prefixes), path.removeprefix(f"{within}/") if within else path}
        return any(matches(name) for matches in matchers for name in names)

    return is_protected


def matching_nothing(patterns: Sequence[str], files: Manifest, folder: str, within: str | None) -> list[str]:
    paths = [row[-1] for row in files.rows()]
    return [pattern for pattern in patterns if not any(map(protected_by([pattern], folder, within), paths))]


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
            version = git_version(self._root + path, status, algorithm)
        self._manifest.add("git", version, -1, tree.pack(status), path)
        return version
