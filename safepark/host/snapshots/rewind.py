"""A client may make a worktree and work in it before anyone looks. How it began then follows from its first commit."""

import stat

from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.index import quoted
from safepark.host.files.manifest import record_of
from safepark.host.snapshots.compare import Snapshot
from safepark.store.content import Batch
from safepark.store.layers import LayerWriter


def rewound(now: Snapshot, commit: str, batch: Batch) -> str:
    """Store the manifest of a clean checkout of that commit. A file that is the same now keeps its converted bytes."""
    assert now.top is not None
    committed = Git(now.root).names(
        "diff-tree", "-r", "-z", "--name-only", "--no-renames", commit, now.top.head or commit
    )
    changed, writer = {*committed, *now.uncommitted}, LayerWriter(now.manifest.layers)
    for record in now.manifest.records:
        if record.split(" ", 4)[-1] not in changed:
            writer.add(record)
    versions = now.in_commit(now.top, commit, changed)
    for (path, version), size in zip(versions.items(), now.contents.sizes(list(versions.values())), strict=True):
        mode = version.mode | 0o777 * stat.S_ISLNK(version.mode)
        writer.add(record_of("git", version.digest, 0, tree.made_up_stamp(mode, max(0, size)), path))
    header = now.manifest.header.model_copy(deep=True, update={"removed": []})
    top = header.repositories[0]
    top.head, top.staged = commit, []
    if top.branch:
        top.refs[quoted(f"refs/heads/{top.branch}")] = commit
    return writer.finish(header.model_dump_json().encode(), batch.add).digests[0]
