"""Saving one repository: which of its files git has, what is staged, and its own commits."""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from safepark.host.files import tree
from safepark.host.files.content import git_mode, git_object_id
from safepark.host.files.git import Git, GitError
from safepark.host.files.index import IndexFacts, cache_vouches, is_sparse, quoted, read_index
from safepark.host.files.listing import GITLINK, Part
from safepark.host.files.manifest import History, Repository
from safepark.host.snapshots import git_state
from safepark.host.snapshots.history import Packer
from safepark.store.content import Batch
from safepark.text import shown

# The index cannot tell of a filter that kept a file's size and is gone since. So this much is read all the same.
_CHECKED_FILES = 2000
_CHECKED_BYTES = 32 << 20
_DEFAULT_BRANCHES = [f"refs/remotes/origin/{name}" for name in ("HEAD", "main", "master")]


class TrackedFile(NamedTuple):
    path: str
    object_id: str | None  # if the commit has its very bytes


class SavedRepository:
    """Raises GitError if git cannot read it."""

    def __init__(self, part: Part, git: Git, batch: Batch, file_bytes: int) -> None:
        self._part, self._git, self._batch = part, git, batch
        self._files_to_check, self._bytes_to_check = _CHECKED_FILES, _CHECKED_BYTES
        self.where = shown(part.prefix) or "the workspace"
        self.not_copied: list[str] = []
        self.commits = 0
        head = git.resolve("HEAD")
        self._facts = read_index(part, git, head)
        self.changed = dict(self._facts.at_head)  # for each path that differs from HEAD, its object there
        state = git_state.state_files(git)
        settings, self._other_settings = git_state.settings_of(git)
        self._needed = [*filter(None, [head]), *git_state.commits_named_in(git, state)]
        self.record = Repository(
            prefix=quoted(part.prefix),
            git_dir=quoted(git.common_dir),
            algorithm=git.algorithm,
            is_top=not git.prefix,
            head=head,
            branch=shown(git.branch() or "") or None,
            staged=self._facts.staged,
            flagged=self._facts.flagged,
            refs=git_state.refs_of(git),
            stashes=git_state.stashes_of(git),
            settings=settings,
        )
        self._copy_staged(file_bytes)
        self.record.state = {quoted(name): batch.add(content) for name, content in state.items()}

    def _copy_staged(self, file_bytes: int) -> None:
        # Git has staged content only until its next reset and gc.
        blobs = [each for each in self.record.staged if each.mode not in ("0", GITLINK)]
        fitting = [0 <= size <= file_bytes for size in self._git.sizes([each.object_id for each in blobs])]
        self.not_copied += [
            f"the staged {each.path} (git object {each.object_id})"
            for each, fits in zip(blobs, fitting, strict=True)
            if not fits
        ]
        blobs = list(itertools.compress(blobs, fitting))
        for staged, content in zip(blobs, self._git.blobs([each.object_id for each in blobs]), strict=True):
            staged.copied = None if content is None else self._batch.add(content)

    def tracked_files(self, root: str, stamps: Mapping[str, bytes]) -> Iterator[TrackedFile]:
        """Those that are on disk. Fills `changed` on the way."""
        facts, earlier_path = self._facts, None
        stats_alone = IndexFacts(written_at=facts.written_at)
        for entry in self._part.entries():
            mode, object_id, _, path = entry[:4]
            if mode == GITLINK:
                self.changed.pop(path, None)
            if mode == GITLINK or path == earlier_path:
                continue
            earlier_path, place = path, self._part.prefix + path
            stamp = tree.content_stamp(stamps, place)
            if stamp is None:
                if not is_sparse(entry):
                    self.changed.setdefault(path, object_id)
                continue
            untouched = cache_vouches(entry, stamp, stats_alone)
            in_commit = path not in facts.at_head and path not in facts.absent
            trusted = untouched and path not in facts.converted
            committed = in_commit and self._has_bytes(root + place, stamp, object_id, trusted)
            yield TrackedFile(place, object_id if committed else None)
            if not (committed or untouched) or (mode != git_mode(stamp.mode) and os.name == "posix"):
                self.changed.setdefault(path, object_id)

    def _has_bytes(self, file: str, stamp: tree.Stamp, object_id: str, index_says_so: bool) -> bool:
        if index_says_so:
            if not self._files_to_check or stamp.size > self._bytes_to_check:
                return True
            self._files_to_check -= 1
            self._bytes_to_check -= stamp.size
        with suppress(OSError):
            return git_object_id(file, stamp.mode, stamp.size, self._git.algorithm) == object_id
        return False

    def save_history(self, earlier: History | None, room: int) -> int:
        """What HEAD needs comes before other branches. Returns the bytes that it took."""
        record, taken = self.record, 0
        pushed = [commit for name, commit in record.refs.items() if name.startswith("refs/remotes/")]
        # A pushed branch is deleted once it is merged, so branches rest only on what a remote is sure to keep.
        lasting = self._git.present(_DEFAULT_BRANCHES) or pushed
        wanted = [("HEAD", self._needed, lasting)]
        if record.is_top:
            branches = [commit for name, commit in record.refs.items() if name.startswith("refs/heads/")]
            wanted.append(("other branches and stashes", branches + [each.commit for each in record.stashes], lasting))
            wanted.append(("tags", list(record.refs.values()), pushed))
        packer = Packer(self._git, pushed, self._batch, earlier)
        saved: list[str] = []
        for what, tips, base in wanted:
            try:
                try:
                    taken += packer.add(tips, room - taken, base)
                except GitError:
                    taken += packer.add(tips, room - taken, pushed)
                saved += tips
                self.commits = packer.count(saved)
            except GitError as error:
                self.not_copied.append(f"the unpushed commits of {what} in {self.where} ({error})")
                break
        record.history = packer.history
        return taken

    def left_out(self) -> list[str]:
        if not self.record.is_top:
            return [f"the git state of {self.where}, which is only part of a repository"]
        suffix = f", in {self.where}" if self._part.prefix else ""
        has_own_versions = bool(self.commits or self.record.staged or self.record.stashes)
        return [each + suffix for each in git_state.left_out(self._git, self._other_settings, has_own_versions)]
