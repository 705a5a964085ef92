"""This module says where a folder stands in git."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from safepark.host.files.git import Git, top_of
from safepark.host.paths import folder_above, is_inside, usable_workspace
from safepark.text import shown


class Checkout(NamedTuple):
    project: str | None = None  # For a folder in a linked worktree, this is the same place in the main checkout.
    repository: str | None = None  # This is the top of the main checkout.
    branch: str | None = None
    top: str | None = None  # A repository of the whole home folder has none, nor has one that ignores the folder.

    def root_within(self, allowed: Sequence[str] | None) -> str | None:
        return self.top if self.top and (allowed is None or is_inside(self.top, allowed)) else None


def checkout_of(folder: str) -> Checkout:
    git = Git.containing(folder)
    if git is None:
        return Checkout()
    project, known = None, git.worktrees().get(git.git_dir)
    # Anyone can write a `.git` file, so the repository must know the worktree.
    if known and os.path.normpath(os.path.join(known, git.prefix)) == folder:
        project = os.path.normpath(os.path.join(git.common_dir.removesuffix(f"{os.sep}.git"), git.prefix))
    within = git.prefix.rstrip("/")
    is_ignored = within and git.text("check-ignore", "--no-index", ".")
    top = None if is_ignored else usable_workspace(folder_above(folder, within))
    if top != os.path.realpath(top_of(folder) or ""):  # A repository's own settings can name any folder as its top.
        top = None
    return Checkout(project, folder_above(project or folder, within), shown(git.branch() or "") or None, top)


def identity_of(root: str) -> str:
    """It changes when another folder takes this one's place. A new clone may get the old inode, but not that time."""
    identity = str(os.stat(root).st_ino)
    with suppress(OSError):
        identity += f" {os.stat(os.path.join(root, '.git', 'description')).st_mtime_ns}"
    return identity


def has_checked_out_since(folder: str, commit: str | None) -> bool:
    """A detached HEAD has no name to compare, so only its log tells new commits from a switch."""
    log = Git(folder).text("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--") or ""
    for line in log.splitlines():
        moved_to, _, how = line.partition(" ")
        if moved_to == commit or how.startswith("checkout"):
            return moved_to != commit
    return True


def first_commit_of(worktree: str) -> tuple[str, float] | None:
    """Return the commit at which a linked worktree was made, and when. Returns None while git is still making it."""
    git = Git.containing(worktree)
    if git is None or git.git_dir == git.common_dir or not os.path.exists(os.path.join(git.git_dir, "index")):
        return None
    commits = (git.text("log", "--walk-reflogs", "--no-show-signature", "--format=%H", "HEAD", "--") or "").split()
    commit = commits[-1] if commits else git.resolve("HEAD")
    return (commit, made_at(git)) if commit else None


def made_at(worktree: Git) -> float:
    return os.stat(os.path.join(worktree.git_dir, "commondir")).st_mtime
