"""Saving a workspace to the content store. Only what git does not already have is copied, and nothing is touched."""

import itertools
import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safepark.core.scene import SavedWork
from safepark.host.scene import tree
from safepark.host.snapshots.content import digest_content, git_mode, git_object_id, read_content
from safepark.host.snapshots.diffstat import DIFFED_BYTES, LISTED_FILES, Diffstat
from safepark.host.snapshots.git import Git, GitError
from safepark.host.snapshots.index import IndexFacts, cache_vouches, is_sparse, quoted, read_index
from safepark.host.snapshots.listing import GITLINK, Part, survey
from safepark.host.snapshots.manifest import Header, ManifestWriter, Repository
from safepark.store.content import Batch
from safepark.text import shown

_OPERATION_FILES = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class Limits(NamedTuple):
    file_bytes: int
    total_bytes: int
    copy_committed: bool


class Capture:
    def __init__(self, workspace: str | None, stamps: Mapping[str, bytes], batch: Batch, limits: Limits) -> None:
        self._root = os.path.join(workspace, "") if workspace else ""
        self._stamps = stamps
        self._batch = batch
        self._limits = limits
        self._room = limits.total_bytes
        self._diffed_bytes = min(DIFFED_BYTES, limits.file_bytes)
        self._manifest = ManifestWriter()
        self._header = Header()
        self._diffstat = Diffstat()
        self._not_copied: list[str] = []
        self._copied = 0

    def save(self, logs: Sequence[str], home: str) -> SavedWork:
        if self._root:
            for part in survey(self._root, cached_stats=True, skip=home):
                self._save_part(part)
        for log in logs:
            self._save_log(log, home)
        work = SavedWork(
            manifest=self._batch.add(self._manifest.finish(self._header)),
            files=self._manifest.count,
            files_copied=self._copied,
            changed=self._diffstat.count,
            diffstat=self._diffstat.changes,
            not_copied=self._not_copied[:LISTED_FILES],
            logs=list(self._header.logs),
        )
        for repository in self._header.repositories:
            if not repository.prefix:
                work.head, work.branch = repository.head, repository.branch
        if self._diffstat.patch:
            work.patch = self._batch.add(self._diffstat.patch.encode())
        return work

    def _save_part(self, part: Part) -> None:
        changed: dict[str, str | None] = {}  # path: its object in HEAD
        try:
            if part.git:
                changed = self._save_tracked(part, part.git)
        except GitError as error:  # a repository that git cannot read must not keep a run from parking
            self._not_copied.append(f"the git state of {shown(part.prefix) or 'the workspace'} ({error})")
            part = Part(part.prefix, None, [path.removeprefix(part.prefix) for path in part.paths()])
        changed |= dict.fromkeys(part.untracked)
        for path in part.untracked:
            self._copy(part.prefix + path)
        self._compare(part, changed)

    def _content_stamp(self, path: str) -> tree.Stamp | None:
        """None unless it is a file or a link."""
        if path not in self._stamps:
            return None
        stamp = tree.unpack(self._stamps[path])
        if not tree.is_content(stamp.mode):
            return None
        return stamp

    def _save_tracked(self, part: Part, git: Git) -> dict[str, str | None]:
        head, number = git.resolve("HEAD"), len(self._header.repositories)
        facts = read_index(part, git, head)
        self._header.repositories.append(self._describe(part, git, head, facts))
        changed, earlier_path = dict(facts.at_head), None
        for entry in part.entries():
            mode, object_id, _, path = entry[:4]
            if mode == GITLINK:
                changed.pop(path, None)
            if mode == GITLINK or path == earlier_path:
                continue
            earlier_path, stamp = path, self._content_stamp(part.prefix + path)
            if stamp is None:
                if not is_sparse(entry):
                    changed.setdefault(path, object_id)
                continue
            vouched = cache_vouches(entry, stamp, facts)
            committed = path not in facts.at_head and (
                vouched or self._hashes_to(part.prefix + path, stamp, git, object_id)
            )
            if committed and not self._limits.copy_committed:
                self._manifest.add("git", object_id, number, self._stamps[part.prefix + path], part.prefix + path)
            else:
                self._copy(part.prefix + path)
            only_converted = path in facts.converted and cache_vouches(
                entry, stamp, IndexFacts(written_at=facts.written_at)
            )
            if not (committed or only_converted) or (mode != git_mode(stamp.mode) and os.name == "posix"):
                changed.setdefault(path, object_id)
        return changed

    def _describe(self, part: Part, git: Git, head: str | None, facts: IndexFacts) -> Repository:
        # Git has staged content only until its next reset and gc, so that is copied.
        blobs = [each for each in facts.staged if each.mode not in ("0", GITLINK)]
        sizes = git.sizes([each.object_id for each in blobs])
        fitting = [0 <= size <= self._limits.file_bytes for size in sizes]
        self._not_copied += [
            f"the staged {each.path} (git object {each.object_id})"
            for each, fits in zip(blobs, fitting, strict=True)
            if not fits
        ]
        blobs = list(itertools.compress(blobs, fitting))
        for staged, content in zip(blobs, git.blobs([each.object_id for each in blobs]), strict=True):
            staged.copied = None if content is None else self._batch.add(content)
        files = [Path(git.git_dir, name) for name in _OPERATION_FILES]
        return Repository(
            prefix=quoted(part.prefix),
            git_dir=quoted(git.common_dir),
            algorithm=git.algorithm,
            is_top=not git.prefix,
            head=head,
            branch=shown(git.branch() or "") or None,
            staged=facts.staged,
            state={file.name: self._batch.add(file.read_bytes()) for file in files if file.is_file()},
        )

    def _hashes_to(self, path: str, stamp: tree.Stamp, git: Git, object_id: str) -> bool:
        with suppress(OSError):
            return git_object_id(self._root + path, stamp.mode, stamp.size, git.algorithm) == object_id
        return False

    def _copy(self, path: str) -> None:
        stamp = self._content_stamp(path)
        if stamp is None:
            return
        content, digest = None, "unread"
        try:
            if stamp.size <= min(self._limits.file_bytes, self._room):
                content = read_content(self._root + path, stamp.mode)
            else:
                digest = digest_content(self._root + path, stamp.mode)
                self._not_copied.append(f"{shown(path)} ({stamp.size} bytes, sha256 {digest})")
        except OSError as error:
            self._not_copied.append(f"{shown(path)} ({error.strerror})")
        if content is None:
            self._manifest.add("uncopied", digest, -1, self._stamps[path], path)
            return
        self._room -= stamp.size
        self._copied += 1
        self._manifest.add("copied", self._batch.add(content), -1, self._stamps[path], path)

    def _compare(self, part: Part, changed: Mapping[str, str | None]) -> None:
        paths = sorted(path for path, old_id in changed.items() if old_id or self._content_stamp(part.prefix + path))
        self._diffstat.count += len(paths)
        paths = paths[: LISTED_FILES - len(self._diffstat.changes)]
        olds = self._small_blobs(part.git, list(filter(None, (changed[path] for path in paths))))
        for path in paths:
            old_id, path = changed[path], part.prefix + path
            stamp = self._content_stamp(path)
            if stamp is None:
                self._diffstat.add(path, "removed", olds.get(old_id or ""), b"")
            elif old_id:
                self._diffstat.add(path, "modified", olds.get(old_id), self._small_content(path, stamp))
            else:
                self._diffstat.add(path, "added", b"", self._small_content(path, stamp))

    def _small_blobs(self, git: Git | None, object_ids: list[str]) -> dict[str, bytes | None]:
        if git:
            with suppress(GitError):  # a partial clone may lack them
                sizes = zip(object_ids, git.sizes(object_ids), strict=True)
                small = [object_id for object_id, size in sizes if size <= self._diffed_bytes]
                return dict(zip(small, git.blobs(small), strict=True))
        return {}

    def _small_content(self, path: str, stamp: tree.Stamp) -> bytes | None:
        if stamp.size <= self._diffed_bytes:
            with suppress(OSError):
                return read_content(self._root + path, stamp.mode)
        return None

    def _save_log(self, name: str, home: str) -> None:
        """A log that is too large keeps its end."""
        path = os.path.realpath(os.path.join(self._root, os.path.expanduser(name)))
        try:
            if not stat.S_ISREG(os.stat(path).st_mode) or path.startswith(os.path.join(home, "keys")):
                raise OSError(0, "not a log file")
            with open(tree.open_quietly(path), "rb") as file:
                skipped = file.seek(max(0, os.fstat(file.fileno()).st_size - self._limits.file_bytes))
                content = file.read(self._limits.file_bytes)
        except OSError as error:
            self._not_copied.append(f"{name} ({error.strerror})")
            return
        self._header.logs[name] = self._batch.add(content)
        if skipped:
            self._not_copied.append(f"{name} (its first {skipped} bytes)")
