"""This is all that a night writes to git: its branches, its worktrees and its commits.

None of the repository's hooks is run, since one could change the bytes that were proven. Each step can be repeated.
"""

import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from safepark.gates.files import remove_folder
from safepark.host.files.git import Git, GitError
from safepark.host.files.listing import GITLINK


class Repository:
    def __init__(self, checkout: str) -> None:
        self._git = Git(checkout).durably()

    def tip_of(self, branch: str) -> str | None:
        return self._git.resolve(f"refs/heads/{branch}")

    def checked_out_at(self, branch: str) -> str | None:
        found = self._git.text("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
        return os.path.realpath(found) if found and os.path.isdir(found) else None

    def move(self, branch: str, commit: str, expected: str | None) -> None:
        """It fails if the branch is not at `expected`, which is None for one that does not exist."""
        self._git.run("update-ref", "-m", "safepark night", f"refs/heads/{branch}", commit, expected or "")

    def delete(self, branch: str, expected: str) -> None:
        """One that has moved on, or that someone has checked out, stays."""
        if not self.checked_out_at(branch):
            self._git.text("update-ref", "-d", f"refs/heads/{branch}", expected)

    def tree_of(self, commit: str) -> str:
        return self._git.run("rev-parse", f"{commit}^{{tree}}").decode().strip()

    def file_at(self, commit: str, path: str) -> bytes:
        return self._git.run("cat-file", "blob", f"{commit}:{path}", good_codes=(0, 128))

    def subjects(self, commit: str) -> list[str]:
        return self._git.names("log", "-z", "-20", "--no-merges", "--no-show-signature", "--format=%s", commit, "--")

    def commit(self, tree: str, parent: str, message: str, may_sign: bool = False) -> str:
        """It is in the person's identity, and is signed if their settings ask for that."""
        sign = ["-S"] if may_sign and self._git.text("config", "--type=bool", "commit.gpgSign") == "true" else []
        return self._git.run("commit-tree", *sign, "-p", parent, tree, stdin=message.encode()).decode().strip()

    def worktree(self, top: str) -> "Worktree":
        return Worktree(self._git.folder, top)


class Worktree:
    def __init__(self, checkout: str, top: str) -> None:
        self.top, self._checkout, self._git = top, checkout, Git(top).durably()

    @property
    def exists(self) -> bool:
        return os.path.exists(os.path.join(self.top, ".git"))

    def create(self, commit: str) -> None:
        """Each submodule that the person has checked out becomes a worktree of theirs, so nothing is fetched."""
        Git(self._checkout).run("worktree", "add", "--force", "--force", "--detach", self.top, commit)
        for path, its_commit in self._submodules(commit).items():
            Worktree(os.path.join(self._checkout, path), os.path.join(self.top, path)).create(its_commit)

    def _submodules(self, commit: str) -> dict[str, str]:
        if not os.path.exists(os.path.join(self.top, ".gitmodules")):
            return {}
        rows = (row.partition("\t") for row in self._git.names("ls-tree", "-r", "-z", commit))
        found = {path: summary.split()[2] for summary, _, path in rows if summary.startswith(GITLINK)}
        return {
            path: each for path, each in found.items() if os.path.exists(os.path.join(self._checkout, path, ".git"))
        }

    def remove(self) -> None:
        with suppress(OSError):  # It may be half made.
            for path in self._submodules("HEAD"):
                Worktree(os.path.join(self._checkout, path), os.path.join(self.top, path)).remove()
        remove_folder(self.top)
        Git(self._checkout).text("worktree", "remove", "--force", "--force", self.top)

    def tree_with(self, base: str, changes: Mapping[str, bool]) -> str:
        """Return the commit's tree with exactly those paths as they are here. Each says whether it is to be in it."""
        with tempfile.TemporaryDirectory() as folder:
            git = Git(self.top, {"GIT_INDEX_FILE": os.path.join(folder, "index")}).durably().minding_case()
            git.run("read-tree", base)
            for is_present, options in ((False, ["--force-remove"]), (True, ["--add", "--replace"])):
                if paths := [path for path, each in changes.items() if each == is_present]:
                    git.run("update-index", *options, "-z", "--stdin", stdin=os.fsencode("\0".join(paths) + "\0"))
            return git.run("write-tree").decode().strip()

    def stand_on(self, branch: str, commit: str, keeps_index: bool = False) -> None:
        """Put it on that branch at that commit. No file changes."""
        if (other := Repository(self._checkout).checked_out_at(branch)) not in (None, self.top):
            raise GitError(f"the branch {branch} is checked out in {other}")
        self._unlock()
        self._git.run("update-ref", "-m", "safepark night", f"refs/heads/{branch}", commit)
        self._git.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        if not keeps_index:
            self._git.run("reset", "--quiet")

    def switch(self, work: str, commit: str) -> None:
        """Leave the files as that commit has them. The way over `work` removes those that only it has."""
        self._unlock()
        for each in (work, commit):
            self._git.run("checkout", "--quiet", "--force", "--detach", each)

    def apply(self, work: str) -> list[str]:
        """Bring in what that commit has changed. Returns the files that conflict, with the places marked."""
        self._git.run("cherry-pick", "--no-commit", work, good_codes=(0, 1))
        conflicts = list(
            dict.fromkeys(row.partition("\t")[2] for row in self._git.names("ls-files", "-z", "--unmerged"))
        )
        if conflicts:
            self._git.run(
                "update-index", "--add", "--remove", "-z", "--stdin", stdin=os.fsencode("\0".join(conflicts) + "\0")
            )
        self._git.run("cherry-pick", "--quit")
        return conflicts

    def _unlock(self) -> None:
        """The task's jobs have been stopped, so a lock here is one that a killed git has left."""
        own = Path(os.fsdecode(self._git.run("rev-parse", "--absolute-git-dir")).removesuffix("\n"))
        for name in ("index.lock", "HEAD.lock"):
            (own / name).unlink(missing_ok=True)
