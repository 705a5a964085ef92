"""Which commits are a run's own, as opposed to those that a pull or a switch of branch has brought."""

import os
import re
from datetime import datetime
from typing import NamedTuple

from safepark.core.model.scene import Commit, FileChange, Tally
from safepark.host.files.git import Git
from safepark.host.files.listing import GITLINK
from safepark.text import clip, mask, shown

_MADE_HERE = re.compile(
    r"(?:commit|cherry-pick|revert|am)\b|[^:]*\((?:pick|continue|squash|fixup|reword|edit|merge)\)|.*: Merge made"
)
_CHANGES = {"A": "added", "D": "removed"}
_DIFF = ("diff-tree", "-r", "-z", "--raw", "--no-renames", "--relative")


class Committed(NamedTuple):
    paths: set[str]  # that its own commits touch
    brought: set[str]  # those that differ through other commits alone
    submodules: list[FileChange]


def count_commits(git: Git, since: datetime, tally: Tally, listed: int) -> Committed:
    """Fills in the tally's commits. It has its base and its head."""
    recent = f"--since={since.isoformat(timespec='seconds')}"
    head = [tally.head] if tally.head else []
    tally.commits_on_other_branches = int(git.run("rev-list", "--count", recent, "--branches", "--not", *head, "--"))
    if tally.head in (None, tally.base):
        return Committed(set(), set(), [])
    span = [*head, *([f"^{tally.base}"] if tally.base else [])]
    unpushed = set(git.run("rev-list", *span, "--not", "--remotes", "--").decode().split())
    lines = git.names("log", "-z", "--topo-order", "--no-show-signature", "--format=%H %ct %s", *span, "--")
    made_here, own = _made_here(git), {}
    for commit, moment, subject in (shown(line).split(" ", 2) for line in lines):
        if int(moment) >= int(since.timestamp()) and (commit in unpushed or made_here is None or commit in made_here):
            own[commit] = subject
    tally.commits = [Commit(id=commit, subject=clip(mask(own[commit]), 200)) for commit in list(own)[:listed]]
    tally.commit_count = len(own)
    tally.unpushed = len(unpushed.intersection(own)) if _tracks_every_branch(git) else 0
    history = git.run("rev-list", "--topo-order", f"--max-count={len(own) + 1}", *head, "--").decode().split()
    rests_on = next((commit for commit in history if commit not in own), None)
    tally.moved_to = rests_on if rests_on != tally.base else None
    return _paths_of(git, list(own), tally)


def _made_here(git: Git) -> set[str] | None:
    """By the reflog; None if there is none."""
    entries = git.names(
        "log", "-z", "--walk-reflogs", "--no-show-signature", "--max-count=5000", "--format=%H %gs", "HEAD", "--"
    )
    halves = [entry.partition(" ") for entry in entries]
    return {commit for commit, _, how in halves if _MADE_HERE.match(how)} if entries else None


def _tracks_every_branch(git: Git) -> bool:
    """A clone of a single branch keeps no trace of another that it has pushed."""
    rules = git.text("config", "--get-regexp", r"^remote\..*\.fetch$")
    return rules is None or "*" in rules


def _paths_of(git: Git, own: list[str], tally: Tally) -> Committed:
    nothing = git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    words = git.names(*_DIFF, tally.base or nothing, str(tally.head))
    differing = dict(zip(words[1::2], words[::2], strict=True))
    paths = set(differing)
    if tally.moved_to:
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
