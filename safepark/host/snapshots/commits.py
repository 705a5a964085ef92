"""This module finds the commits that a run has made in one repository, and what a merge of them would bring."""

import os
import re
from collections.abc import Mapping
from datetime import datetime

from safepark.core.model.scene import Commit, FileChange
from safepark.host.files.git import Git
from safepark.host.files.index import unquoted
from safepark.host.files.listing import GITLINK
from safepark.host.snapshots.compare import Difference, Version
from safepark.text import clip, mask, shown

_MADE_HERE = re.compile(
    r"(?:commit|cherry-pick|revert|am)\b|[^:]*\((?:pick|continue|squash|fixup|reword|edit|merge)\)|.*: Merge made"
)
_CHANGES = {"A": "added", "D": "removed"}
_DIFF = ("diff-tree", "-r", "-z", "--raw", "--no-renames", "--relative")


class Commits:
    """They lie between `base` and `head`. Each path has the repository's `prefix`."""

    def __init__(self, git: Git, prefix: str, base: str | None, head: str | None, since: datetime) -> None:
        self._git, self._prefix, self.base, self._head = git, prefix, base, head
        self._recent = f"--since={since.isoformat(timespec='seconds')}"
        self.own: list[Commit] = []
        self.unpushed: set[str] = set()
        self.moved_to: str | None = None  # After a pull or a switch of branch, they rest on another commit.
        self.touched: set[str] = set()  # These are the paths of all its own commits.
        self.brought: set[str] = set()  # These differ between the base and the head, through whichever commits.
        self.merged: dict[str, Difference] = {}
        self.submodules: list[FileChange] = []
        if head not in (None, base):
            self._find_own(str(head), int(since.timestamp()))
            self._find_paths(str(head))

    @property
    def footing(self) -> str | None:
        return self.moved_to or self.base

    def on_other_branches(self) -> int:
        head = filter(None, [self._head])
        return int(self._git.run("rev-list", "--count", self._recent, "--branches", "--not", *head, "--"))

    def dropped(self) -> int:
        """Count the commits of the base that no branch, tag or remote has any more, even in a rebased form."""
        if self.base is None or self._head is None or self.moved_to is None:
            return 0
        only_in_the_base = ("--cherry-pick", "--left-only", f"{self.base}...{self._head}")
        return int(
            self._git.text("rev-list", "--count", *only_in_the_base, "--not", "--branches", "--tags", "--remotes") or 0
        )

    def _find_own(self, head: str, since: int) -> None:
        git, span = self._git, [self._recent, head, *([f"^{self.base}"] if self.base else [])]
        unpushed = set(git.run("rev-list", *span, "--not", "--remotes", "--").decode().split())
        lines = git.names("log", "-z", "--topo-order", "--no-show-signature", "--format=%H %ct %s", *span, "--")
        made_here = _made_here(git)
        for commit, moment, subject in (shown(line).split(" ", 2) for line in lines):
            if int(moment) >= since and (commit in unpushed or made_here is None or commit in made_here):
                self.own.append(
                    Commit(id=commit, subject=clip(mask(subject), 200), repository=shown(self._prefix) or None)
                )
        own = {each.id for each in self.own}
        self.unpushed = unpushed & own if _tracks_every_branch(git) else set()
        history = git.run("rev-list", "--topo-order", f"--max-count={len(own) + 1}", head, "--").decode().split()
        rests_on = next((commit for commit in history if commit not in own), None)
        self.moved_to = rests_on if rests_on != self.base else None

    def _find_paths(self, head: str) -> None:
        stdin = "".join(f"{each.id}\n" for each in self.own).encode()
        words = os.fsdecode(self._git.run(*_DIFF, "--root", "--no-commit-id", "--stdin", stdin=stdin)).split("\0")
        self.touched = {
            self._prefix + path
            for about, path in zip(words[::2], words[1::2], strict=False)
            if GITLINK not in about[:14]
        }
        own_paths = {self._prefix + path for path in words[1::2]}
        rows = self._rows(self.base, head)
        self.brought = set(rows)
        if self.moved_to:
            rows = {path: about for path, about in self._rows(self.moved_to, head).items() if path in own_paths}
        for path, about in rows.items():
            old_mode, new_mode, old, new, status = about.removeprefix(":").split()
            if GITLINK in (old_mode, new_mode):
                change = {"path": shown(path), "change": _CHANGES.get(status, "modified"), "note": "a submodule"}
                self.submodules.append(FileChange.model_validate(change))
            else:
                self.merged[path] = Difference(self._version(old, old_mode), self._version(new, new_mode))

    def _rows(self, old: str | None, new: str) -> dict[str, str]:
        words = self._git.names(*_DIFF, old or self._git.empty_tree(), new)
        return {self._prefix + path: about for about, path in zip(words[::2], words[1::2], strict=True)}

    def _version(self, object_id: str, mode: str) -> Version | None:
        return Version(object_id, int(mode, 8), self._git.folder) if object_id.strip("0") else None


def branches_moved(git: Git, before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Return those that have come to a commit that was made in this checkout, and not pulled or made in another."""
    moved = {
        name: commit for name, commit in after.items() if name.startswith("refs/heads/") and before.get(name) != commit
    }
    made_here = (_made_here(git) or set()) - set(before.values()) if moved and git.resolve("HEAD") else set()
    return [unquoted(name).removeprefix("refs/heads/") for name, commit in moved.items() if commit in made_here]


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
