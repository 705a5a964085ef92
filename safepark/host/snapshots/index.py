"""What a repository's index says: what is staged, and which files git already has byte for byte."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from safepark.host.scene import tree
from safepark.host.snapshots.git import Git
from safepark.host.snapshots.listing import GITLINK, Part
from safepark.host.snapshots.manifest import Staged

_NO_FILTER = "!filter !ident !working-tree-encoding"
_NEEDS_NO_QUOTING = re.compile(r"[A-Za-z0-9_./-]*").fullmatch
_SKIP_WORKTREE = 0x40000000


@dataclass
class IndexFacts:
    staged: list[Staged] = field(default_factory=list)
    at_head: dict[str, str | None] = field(default_factory=dict)  # for staged paths: their object in HEAD, if any
    converted: set[str] = field(default_factory=set)  # their bytes on disk may not be the bytes in git
    written_at: int = 0


def quoted(path: str) -> str:
    if _NEEDS_NO_QUOTING(path):
        return path
    return quote(os.fsencode(path))


def read_index(part: Part, git: Git, head: str | None) -> IndexFacts:
    facts = IndexFacts()
    with suppress(FileNotFoundError):
        facts.written_at = os.stat(os.path.join(git.git_dir, "index")).st_mtime_ns
    base = head or git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    with git.reading_index() as reader:
        words = reader.names("diff-index", "--cached", "--raw", "-z", "--no-renames", "--relative", base)
        facts.converted = _converted(part, reader)
    for summary, path in zip(words[::2], words[1::2], strict=True):
        _, mode, old, new, status = summary.split()
        facts.at_head[path] = old if old.strip("0") else None
        facts.staged.append(Staged(path=quoted(path), mode=mode if status not in "DU" else "0", object_id=new))
    if any(summary.endswith("U") for summary in words[::2]):
        facts.staged += [
            Staged(path=quoted(path), mode=mode, object_id=object_id, stage=int(stage))
            for mode, object_id, stage, path, *_ in part.entries()
            if stage != "0"
        ]
    return facts


def _converted(part: Part, git: Git) -> set[str]:
    """Filters can change anything. Line-ending conversion always changes the size, which is cheap to ask."""
    every_file = git.text("config", "--get", "core.autocrlf") not in (None, "false")
    suspects = set(git.names("ls-files", "-z", "--", f":(exclude,attr:{_NO_FILTER} !text !eol !crlf)"))
    if not (suspects or every_file):
        return set()
    sized = [
        (entry[3], entry[1], int(entry[8]))
        for entry in part.entries()
        if (every_file or entry[3] in suspects) and not is_sparse(entry) and entry[0] != GITLINK
    ]
    sizes = git.sizes([object_id for _, object_id, _ in sized])
    resized = {path for (path, _, size), stored in zip(sized, sizes, strict=True) if size != stored}
    return resized | set(git.names("ls-files", "-z", "--", f":(exclude,attr:{_NO_FILTER})"))


def cache_vouches(entry: tuple[str, ...], stamp: tree.Stamp, facts: IndexFacts) -> bool:
    """Git's own shortcut: same times and size as when it hashed the file, and older than the index."""
    _, _, _, path, ctime, ctime_fraction, mtime, mtime_fraction, size, _ = entry
    return (
        stamp.ctime == int(ctime) * 10**9 + int(ctime_fraction)
        and stamp.mtime == int(mtime) * 10**9 + int(mtime_fraction)
        and stamp.size == int(size)
        and stamp.mtime < facts.written_at
        and path not in facts.converted
    )


def is_sparse(entry: tuple[str, ...]) -> bool:
    return bool(int(entry[9], 16) & _SKIP_WORKTREE)
