"""A workspace's git folders. Its own may lie outside it, and those of other worktrees inside it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.paths import is_inside

_OF_A_CHECKOUT = ("HEAD", "index", "logs/HEAD")


class GitFolders:
    """Its paths are relative to the workspace."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._git = git = Git.containing(workspace)
        self.index_lock = self._relative(os.path.join(git.git_dir, "index.lock")) if git else ".git/index.lock"
        self._outside: list[str] = []
        if git and not is_inside(git.git_dir, [workspace]):
            self._outside = [os.path.join(git.git_dir, name) for name in _OF_A_CHECKOUT]
            branch = git.branch()
            if branch:
                self._outside.append(os.path.join(git.common_dir, "refs", "heads", branch))

    def stamps_outside(self) -> dict[str, bytes]:
        """Only this checkout's files, since others that share the repository may go on."""
        stamps = {}
        for path in self._outside:
            with suppress(OSError):
                stamps[self._relative(path)] = tree.pack(os.lstat(path))
        return stamps

    def of_other_worktrees(self, changed: list[str]) -> Iterator[str]:
        """What a worktree elsewhere writes here when someone works in it, if they have been doing so."""
        if self._git is None or self._outside:
            return
        shared = self._relative(self._git.common_dir)
        for git_dir, folder in self._git.worktrees().items():
            own = self._relative(git_dir)
            if not is_inside(folder, [self._workspace]) and any(f"{path}/".startswith(f"{own}/") for path in changed):
                yield from (own, f"{shared}/objects")
                with suppress(OSError):
                    branch = os.fsdecode(Path(git_dir, "HEAD").read_bytes()).strip().removeprefix("ref: ")
                    yield from (f"{shared}/{name}" for name in (branch, f"{branch}.lock", f"logs/{branch}"))

    def _relative(self, path: str) -> str:
        return os.path.relpath(path, self._workspace).replace(os.sep, "/")
