"""This module puts one repository back in place: HEAD, the index, the run's branches, and what has been deleted.

No commit becomes unreachable, and each step can be repeated.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safepark.core.model.scene import Moved
from safepark.host.files.git import Git, GitError
from safepark.host.files.index import unquoted
from safepark.host.files.manifest import Repository, Stash
from safepark.host.snapshots.compare import Snapshot
from safepark.host.snapshots.rebuild import Rebuilder, git_path
from safepark.host.snapshots.repository import REF_LIKE
from safepark.text import clip, mask, shown

KEPT_UNDER = "refs/safepark/undone/"
_SPARSE = ("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse")
# The new index is written apart, as one whole file that has every entry.
_PLAIN_INDEX = {
    "GIT_CONFIG_COUNT": "2",
    **{"GIT_CONFIG_KEY_0": "core.sparseCheckout", "GIT_CONFIG_VALUE_0": "false"},
    **{"GIT_CONFIG_KEY_1": "core.splitIndex", "GIT_CONFIG_VALUE_1": "false"},
}


class GitPlan(NamedTuple):
    prefix: str
    is_rebuilt: bool  # Its `.git` is gone.
    checkout: Moved | None  # This names branches or, where HEAD is detached, commits.
    refs: dict[str, Moved]
    stashes: list[Stash]
    changes_index: bool  # This includes a merge or the like that is in progress.
    commits: list[str]  # These are taken back.
    pushed: int
    later: list[str]  # These of them were made after the run last left the work.
    kept: dict[str, str]  # These new refs keep them reachable.

    @property
    def does_anything(self) -> bool:
        return bool(self.is_rebuilt or self.checkout or self.refs or self.stashes or self.changes_index)


class RepositoryUndo:
    def __init__(
        self,
        folder: Snapshot,
        target: Repository,
        present: Repository | None,
        worked_on: Collection[str],
        left: list[str],
    ) -> None:
        """Besides the target's own, only the branches of `worked_on` move. `left` are the run's last tips."""
        self._target, self._present, self._stored, self._left = target, present, folder.contents.stored, left
        self.folder = Path(folder.root, unquoted(target.prefix))
        self._git = Git(str(self.folder))
        self._now = present or Repository(prefix=target.prefix, git_dir="", algorithm=target.algorithm, is_top=True)
        self.elsewhere = self._checked_out_elsewhere()
        self.plan = self._plan({f"refs/heads/{each}" for each in worked_on} - self.elsewhere.keys())

    def _checked_out_elsewhere(self) -> dict[str, str]:
        """Return the folder of each branch that another worktree has."""
        listed = (
            self._git.text("for-each-ref", "--format=%(refname) %(worktreepath)", "refs/heads") if self._present else ""
        )
        pairs = (line.partition(" ") for line in (listed or "").splitlines())
        return {
            name: folder for name, _, folder in pairs if os.path.isdir(folder) and Path(folder).resolve() != self.folder
        }

    def _plan(self, movable: set[str]) -> GitPlan:
        target, now = self._target, self._now
        wanted, present = ({unquoted(name): each.refs[name] for name in each.refs} for each in (target, now))
        own = f"refs/heads/{target.branch}"
        refs = {
            name: Moved(was=present.get(name), now=commit)
            for name, commit in wanted.items()
            if present.get(name) != commit and (name in (own, *movable) or self._is_lost(name, present))
        }
        if target.branch and target.head is None and own in present:
            refs[own] = Moved(was=present[own], now=None)
        was, will_be = now.branch or now.head, target.branch or target.head
        tips = list(dict.fromkeys(filter(None, [now.head, *(each.was for each in refs.values())])))
        staying = list(filter(None, [target.head, *(each.now for each in refs.values())]))
        commits = self._commits(tips, staying)
        return GitPlan(
            shown(unquoted(target.prefix)),
            is_rebuilt=self._present is None,
            checkout=Moved(was=was, now=will_be) if was != will_be else None,
            refs=refs,
            stashes=[each for each in target.stashes if all(each.commit != other.commit for other in now.stashes)],
            changes_index=_index_of(target) != _index_of(now),
            commits=commits,
            pushed=len(commits) - len(self._commits(tips, staying, "--not", "--remotes")),
            later=self._commits(tips, [*staying, *self._left]),
            kept={KEPT_UNDER + tip[:12]: tip for tip in tips if self._commits([tip], staying)},
        )

    def _is_lost(self, name: str, present: Collection[str]) -> bool:
        """What a remote has is not the run's to put back, except in a repository that is rebuilt."""
        return name not in present and (self._present is None or name.startswith(("refs/heads/", "refs/tags/")))

    def _commits(self, tips: list[str], without: list[str], *more: str) -> list[str]:
        """Return them as lines of a short id and a subject."""
        if not tips:
            return []
        revisions = "".join(f"{each}\n" for each in (*tips, *(f"^{each}" for each in self._git.present(without))))
        listed = self._git.run(
            "log", "-z", "--no-show-signature", "--format=%h %s", "--stdin", *more, "--", stdin=revisions.encode()
        )
        return [clip(mask(shown(each)), 100) for each in os.fsdecode(listed).split("\0")[:-1]]

    def prepare(self) -> None:
        """Afterwards git has the target's objects, and the present commits are safe. Raises OSError."""
        git, rebuilder = self._git, Rebuilder(self._target, self.folder, self._stored)
        if self._present is None:
            self._bring_git_back(rebuilder)
        for name, commit in self.plan.kept.items():
            git.run("update-ref", name, commit)
        head = list(filter(None, [self._target.head]))
        needed = [
            *head,
            *filter(None, (each.now for each in self.plan.refs.values())),
            *(each.commit for each in self.plan.stashes),
        ]
        if not rebuilder.has_history(needed):
            rebuilder.take_packs(git)
        if not rebuilder.has_history(head):
            raise GitError(f"commit {head[0]} or its history is not at hand; fetch it, and undo again")

    def _bring_git_back(self, rebuilder: Rebuilder) -> None:
        target, own, shared = self._target, self.folder / ".git", Git(unquoted(self._target.git_dir))
        if os.path.lexists(own):
            raise GitError("git cannot read it")
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.path.isdir(shared.folder):
            self._git.run("init", "--quiet", f"--object-format={target.algorithm}")
            rebuilder.restore_settings()
        elif shared.text("config", "--file", "config", "core.worktree"):  # It is a submodule.
            own.write_bytes(os.fsencode(f"gitdir: {os.path.relpath(shared.folder, self.folder)}\n"))
        else:
            rebuilder.take_packs(shared)
            shared.run(
                "worktree",
                "add",
                "--quiet",
                "--force",
                "--no-checkout",
                "--detach",
                str(self.folder),
                target.head or "HEAD",
            )

    def finish(self) -> list[str]:
        """Returns what could not be put back. Raises OSError."""
        git, rebuilder, missing = self._git, Rebuilder(self._target, self.folder, self._stored), []
        for name, moved in self.plan.refs.items():
            if moved.now is None:
                git.run("update-ref", "-d", name)
            elif rebuilder.has_history([moved.now]):
                git.run("update-ref", "-m", "safepark undo", name, moved.now)
            elif not name.startswith("refs/remotes/"):
                missing.append(shown(name))
        rebuilder.add_stashes(each for each in self.plan.stashes if rebuilder.has_history([each.commit]))
        if self.plan.checkout:
            rebuilder.restore_head()
        if self.plan.changes_index or self._target.head != self._now.head:
            missing += self._replace_index()
            self._remove_state()
            rebuilder.restore_state()
            self._restore_sparseness()
        return missing

    def _replace_index(self) -> list[str]:
        index = git_path(self._git, "index")
        if os.path.lexists(f"{index}.lock"):
            raise GitError(f"{index}.lock exists, so a git command may be at work there")
        apart = f"{index}.safepark"
        for leftover in (apart, f"{apart}.lock"):
            Path(leftover).unlink(missing_ok=True)
        rebuilder = Rebuilder(self._target, self.folder, self._stored, GIT_INDEX_FILE=apart, **_PLAIN_INDEX)
        rebuilder.restore_index()
        os.replace(apart, index)
        return rebuilder.missing

    def _remove_state(self) -> None:
        for name in map(unquoted, self._now.state.keys() - self._target.state.keys() - {"shallow"}):
            if name in REF_LIKE:
                self._git.text("update-ref", "--no-deref", "-d", name)
            file = git_path(self._git, name)
            file.unlink(missing_ok=True)
            if name.startswith(("rebase-", "sequencer/")):  # Git goes by the folder.
                with suppress(OSError):
                    file.parent.rmdir()

    def _restore_sparseness(self) -> None:
        wanted, present = dict(self._target.settings), dict(self._now.settings)
        has_its_own = self._git.text("config", "--type=bool", "extensions.worktreeConfig") == "true"
        for key in (key for key in _SPARSE if wanted.get(key, "false") != present.get(key, "false")):
            self._git.run("config", "--worktree" if has_its_own else "--local", key, wanted.get(key, "false"))


def _index_of(repository: Repository) -> object:
    sparse = sorted({key: value for key, value in repository.settings if key in _SPARSE}.items())
    # Git leaves ORIG_HEAD behind after many commands, and nothing is in progress for that.
    state = {name: digest for name, digest in repository.state.items() if name not in ("shallow", "ORIG_HEAD")}
    return repository.staged, repository.flagged, state, [key for key, value in sparse if value != "false"]
