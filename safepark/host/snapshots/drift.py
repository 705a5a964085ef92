"""Comparing a workspace with its snapshot, by content."""

import os
from contextlib import suppress

from safepark.core.model.scene import Drift, Moved
from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.listing import survey_work
from safepark.host.files.manifest import Entry, Manifest, Repository
from safepark.host.files.tree import content_status, digest_content, git_mode, git_object_id
from safepark.text import shown


def measure_drift(workspace: str, manifest: Manifest, home: str) -> Drift:
    root = os.path.join(workspace, "")
    now = {path for part in survey_work(workspace, home) for path in part.paths()}
    drift = Drift()
    for entry in manifest.entries():
        now.discard(entry.path)
        status = content_status(root + entry.path)
        if status is None:
            drift.removed.append(shown(entry.path))
        elif tree.pack(status) != entry.stamp and not _same_content(root + entry.path, status, entry, manifest):
            drift.modified.append(shown(entry.path))
    drift.added = [shown(path) for path in now if content_status(root + path)]
    for paths in (drift.added, drift.modified, drift.removed):
        paths.sort()
    top = next((each for each in manifest.header.repositories if not each.prefix), None)
    if top:
        _note_moves(drift, top, workspace)
    return drift


def _note_moves(drift: Drift, top: Repository, workspace: str) -> None:
    git, head, branch = Git.containing(workspace), None, None
    if git:
        head, branch = git.resolve("HEAD"), shown(git.branch() or "") or None
    if head != top.head:
        drift.head = Moved(was=top.head, now=head)
    if branch != top.branch:
        drift.branch = Moved(was=top.branch, now=branch)


def _same_content(path: str, status: os.stat_result, entry: Entry, manifest: Manifest) -> bool:
    stamp = tree.unpack(entry.stamp)
    if (status.st_size, git_mode(status.st_mode)) != (stamp.size, git_mode(stamp.mode)):
        return False
    with suppress(OSError):
        if entry.place != "git":
            return digest_content(path, status.st_mode) == entry.digest
        algorithm = manifest.header.repositories[entry.repository].algorithm
        return git_object_id(path, status.st_mode, status.st_size, algorithm) == entry.digest
    return False
