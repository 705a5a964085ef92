"""This module sums up what has changed in a workspace since its run began: the commits, and each file's lines."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from safepark.core.model.record import Record
from safepark.core.model.run import Baseline
from safepark.core.model.scene import ChangeSummary, Commit, FileChange
from safepark.host.files import compare
from safepark.host.files.compare import UNREAD, Difference, Version
from safepark.host.files.diffstat import Diffstat
from safepark.host.files.git import Git, GitError
from safepark.host.files.listing import GITLINK
from safepark.host.files.manifest import Manifest
from safepark.host.files.tree import git_mode, read_content
from safepark.text import clip, mask, shown, within

_GENERATED = re.compile(
    r"(?:^|/)(?:node_modules|vendor|dist|__snapshots__|__generated__)/"
    r"|(?:[.-]lock(?:\.json|\.yaml|b|\.hcl)?|\.lockfile|go\.sum|npm-shrinkwrap\.json|Package\.resolved)$"
    r"|(?:\.min\.(?:js|css)|\.(?:js|css)\.map|\.snap|\.pb\.go|_pb2(?:_grpc)?\.pyi?|\.generated\.\w+)$"
)
_TEST = re.compile(
    r"(?:^|/)(?:tests?|specs?|__tests__|e2e)/|(?:^|/)(?:test_[^/]*|conftest\.py)$|(?:[._](?:test|spec)|[a-z]Tests?)\.\w+$"
)
_MADE_HERE = re.compile(
    r"(?:commit|cherry-pick|revert|am)\b|[^:]*\((?:pick|continue|squash|fixup|reword|edit|merge)\)|.*: Merge made"
)
_CHANGES = {"A": "added", "D": "removed"}
_DIFF = ("diff-tree", "-r", "-z", "--raw", "--no-renames", "--relative")
_LISTED = 30  # in the log; the diff has every file
_FILE_BYTES = 2 << 20
_ALL_BYTES = 64 << 20
_COMPARED_FILES = 2000
_PATCH_CHARACTERS = 8 << 20
_OLDER_LINES = "compared with its committed version"


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


def is_test(path: str) -> bool:
    return bool(_TEST.search(path)) and not is_generated(path) and "__pycache__/" not in path


class Committed(NamedTuple):
    paths: set[str]  # that its own commits touch
    brought: set[str]  # those that differ through other commits alone
    submodules: list[FileChange]


def count_commits(git: Git, since: datetime, changes: ChangeSummary, listed: int) -> Committed:
    """Fill in the commits of a summary that has its base and its head."""
    recent = f"--since={since.isoformat(timespec='seconds')}"
    head = [changes.head] if changes.head else []
    changes.commits_on_other_branches = int(git.run("rev-list", "--count", recent, "--branches", "--not", *head, "--"))
    if changes.head in (None, changes.base):
        return Committed(set(), set(), [])
    span = [*head, *([f"^{changes.base}"] if changes.base else [])]
    unpushed = set(git.run("rev-list", *span, "--not", "--remotes", "--").decode().split())
    lines = git.names("log", "-z", "--topo-order", "--no-show-signature", "--format=%H %ct %s", *span, "--")
    made_here, own = _made_here(git), {}
    for commit, moment, subject in (shown(line).split(" ", 2) for line in lines):
        if int(moment) >= int(since.timestamp()) and (commit in unpushed or made_here is None or commit in made_here):
            own[commit] = subject
    changes.commits = [Commit(id=commit, subject=clip(mask(own[commit]), 200)) for commit in list(own)[:listed]]
    changes.commit_count = len(own)
    changes.unpushed = len(unpushed.intersection(own)) if _tracks_every_branch(git) else 0
    history = git.run("rev-list", "--topo-order", f"--max-count={len(own) + 1}", *head, "--").decode().split()
    rests_on = next((commit for commit in history if commit not in own), None)
    changes.moved_to = rests_on if rests_on != changes.base else None
    return _paths_of(git, list(own), changes)


def _made_here(git: Git) -> set[str] | None:
    """Go by the reflog; None if there is none."""
    entries = git.names(
        "log", "-z", "--walk-reflogs", "--no-show-signature", "--max-count=5000", "--format=%H %gs", "HEAD", "--"
    )
    halves = [entry.partition(" ") for entry in entries]
    return {commit for commit, _, how in halves if _MADE_HERE.match(how)} if entries else None


def _tracks_every_branch(git: Git) -> bool:
    """A clone of a single branch keeps no trace of another that it has pushed."""
    rules = git.text("config", "--get-regexp", r"^remote\..*\.fetch$")
    return rules is None or "*" in rules


def _paths_of(git: Git, own: list[str], changes: ChangeSummary) -> Committed:
    nothing = git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    words = git.names(*_DIFF, changes.base or nothing, str(changes.head))
    differing = dict(zip(words[1::2], words[::2], strict=True))
    paths = set(differing)
    if changes.moved_to:
        stdin = "".join(f"{commit}\n" for commit in own).encode()
        paths = set(os.fsdecode(git.run(*_DIFF, "--root", "--no-commit-id", "--stdin", stdin=stdin)).split("\0")[1::2])
    submodules = [
        FileChange.model_validate(
            {"path": shown(path), "change": _CHANGES.get(about[-1], "modified"), "note": "a submodule"}
        )
        for path, about in differing.items()
        if GITLINK in about[:14] and path in paths
    ]
    return Committed(paths, differing.keys() - paths, submodules)


class Diff(Record):
    files: list[FileChange] = []
    hunks: dict[str, str] = {}


class Start(NamedTuple):
    at: datetime
    baseline: Baseline | None
    files: Manifest | None


def sum_up_changes(
    folder: str, start: Start, uncommitted: Collection[str], stamps: Mapping[str, bytes] | None = None
) -> tuple[ChangeSummary, Diff] | None:
    """Returns None for a plain folder whose files were not noted. `stamps` spares looking at each file once more."""
    git = Git.containing(folder)
    if git is None and start.files is None:
        return None
    changes = ChangeSummary(since=start.at, basis="commit" if start.baseline else "time")
    committed = _commits(git, start, changes) if git else Committed(set(), set(), [])
    lines = _Lines(folder, git, changes.moved_to or changes.base)
    paths = committed.paths.union(uncommitted)
    if start.files:
        changes.basis = "files"
        prefix = within("", start.baseline and start.baseline.within, "/")
        found = compare.changes(start.files, folder, paths, prefix=prefix, stamps=stamps)
        if changes.moved_to:  # Its commits rest on other files, so the work counts from those.
            rebased = committed.paths | (committed.brought & paths)
            found = {path: found[path] for path in found.keys() - committed.brought - rebased}
            found |= compare.differences(dict.fromkeys(rebased) | lines.in_the_base(rebased), folder)
    else:
        found = compare.differences(dict.fromkeys(paths) | lines.in_the_base(paths), folder)
    diff = lines.diff(found)
    diff.files[:0] = committed.submodules
    changes.counts_older_lines = lines.counts_older_lines
    tests = [each for each in diff.files if is_test(each.path)]
    changes.files, changes.file_count = diff.files[:_LISTED], len(diff.files)
    changes.tests, changes.test_count = sorted(tests, key=lambda each: each.change == "added")[:_LISTED], len(tests)
    changes.insertions = sum(each.insertions or 0 for each in diff.files)
    changes.deletions = sum(each.deletions or 0 for each in diff.files)
    if git:
        changes.uncommitted = len({each.path for each in diff.files}.intersection(map(shown, uncommitted)))
    return changes, diff


def _commits(git: Git, start: Start, changes: ChangeSummary) -> Committed:
    changes.head, changes.branch = git.resolve("HEAD"), shown(git.branch() or "") or None
    if start.baseline:
        changes.base = start.baseline.commit
    else:
        before = f"--before={start.at.isoformat(timespec='seconds')}"
        changes.base = git.text("rev-list", "--max-count=1", before, "HEAD") or None
    return count_commits(git, start.at, changes, _LISTED)


class _Lines:
    """It finds the lines in which files differ, within a budget."""

    def __init__(self, folder: str, git: Git | None, base: str | None) -> None:
        self._root, self._git, self._base = os.path.join(folder, ""), git, base
        self._bytes_left = _ALL_BYTES
        self.counts_older_lines = False

    def in_the_base(self, paths: Collection[str]) -> dict[str, Version | None]:
        if not (self._git and self._base and paths):
            return {}
        rows = (row.partition("\t") for row in self._git.names("ls-tree", "-r", "-z", self._base))
        return {
            path: Version(about.split()[2], about[:6])
            for about, _, path in rows
            if path in paths and not about.startswith(GITLINK)
        }

    def diff(self, found: Mapping[str, Difference]) -> Diff:
        """Generated files come last, so that no limit lets them hide the others."""
        paths = sorted(found, key=lambda path: (is_generated(path), path))
        olds = self._contents_before({path: found[path].was for path in paths[:_COMPARED_FILES]})
        diffstat = Diffstat(_PATCH_CHARACTERS)
        for path in paths:
            was, status = found[path]
            old, note = olds.get(path, (None, "not compared, since so much has changed"))
            new = None if old is None else self._content(path, status)
            if was and status and was.mode != git_mode(status.st_mode):
                note = "; ".join(filter(None, [f"its mode went from {was.mode} to {git_mode(status.st_mode)}", note]))
            diffstat.add(path, found[path].change, old, new, note)
        return Diff(files=diffstat.changes, hunks=diffstat.hunks)

    def _content(self, path: str, status: os.stat_result | None) -> bytes | None:
        if status is None:
            return b""
        if self._takes(status.st_size):
            with suppress(OSError):
                return read_content(self._root + path, status.st_mode)
        return None

    def _takes(self, size: int) -> bool:
        fits = size <= min(_FILE_BYTES, self._bytes_left)
        if fits:
            self._bytes_left -= size
        return fits

    def _contents_before(self, before: Mapping[str, Version | None]) -> dict[str, tuple[bytes | None, str | None]]:
        """Each comes with a note.

        Only git has earlier content, so an uncommitted version gives way to the committed one.
        """
        known = {path: was for path, was in before.items() if was}
        olds: dict[str, tuple[bytes | None, str | None]] = dict.fromkeys(before, (b"", None))
        olds |= dict.fromkeys(known, (None, "its earlier content is not known"))
        with suppress(GitError):  # a partial clone may lack them
            exact = self._blobs(known)
            olds |= {path: (content, None) for path, content in exact.items()}
            for path, content in self._blobs(self.in_the_base(known.keys() - exact.keys())).items():
                olds[path] = (content, _OLDER_LINES)
                self.counts_older_lines = True
        return olds

    def _blobs(self, versions: Mapping[str, Version | None]) -> dict[str, bytes | None]:
        """Return those that git has; None for one that is too large."""
        ids = {path: each.digest for path, each in versions.items() if each and each.digest != UNREAD}
        if self._git is None:
            return {}
        sizes = dict(zip(ids, self._git.sizes(list(ids.values())), strict=True))
        present = [path for path in ids if sizes[path] >= 0]
        small = [path for path in present if self._takes(sizes[path])]
        return dict.fromkeys(present) | dict(zip(small, self._git.blobs([ids[path] for path in small]), strict=True))
