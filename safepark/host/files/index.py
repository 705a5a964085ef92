"""A repository's index says what is staged, and which files git already has byte for byte."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote_to_bytes

from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.listing import Part
from safepark.host.files.manifest import IndexFlag, Staged

_NO_FILTER = "!filter !ident !working-tree-encoding"
_WITHOUT_EXPANDING = ("diff", "--no-abbrev", "--no-ext-diff", "--ignore-submodules=none", "--ita-visible-in-index")
_NEEDS_NO_QUOTING = re.compile(r"[A-Za-z0-9_./-]*").fullmatch
_CACHED = re.compile(r"  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*\n.*\n  size: (\d+)")
_HAS_FLAGS = re.compile(r"\tflags: \w{4}").search
_SKIP_WORKTREE = 0x40000000
_FLAGS: dict[IndexFlag, int] = {
    "skip_worktree": _SKIP_WORKTREE,
    "intent_to_add": 0x20000000,
    "assume_unchanged": 0x8000,
}


@dataclass
class IndexFacts:
    staged: list[Staged] = field(default_factory=list)
    at_head: dict[str, str | None] = field(default_factory=dict)  # for staged paths: their object in HEAD, if any
    written_at: int = 0
    flagged: dict[IndexFlag, list[str]] = field(default_factory=dict)


def quoted(path: str) -> str:
    if _NEEDS_NO_QUOTING(path):
        return path
    return quote(os.fsencode(path))


def unquoted(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


def read_index(part: Part, git: Git, head: str | None) -> IndexFacts:
    facts = IndexFacts()
    with suppress(FileNotFoundError):
        facts.written_at = os.stat(os.path.join(git.git_dir, "index")).st_mtime_ns
    base = head or git.empty_tree()
    with git.reading_index() as reader:
        comparison = _WITHOUT_EXPANDING if reader.has_sparse_index else ("diff-index",)
        words = reader.names(*comparison, "--cached", "--raw", "-z", "--no-renames", "--relative", base)
    for flags, path in _flagged(part):
        for flag in (flag for flag, bit in _FLAGS.items() if flags & bit):
            facts.flagged.setdefault(flag, []).append(quoted(path))
    intended = set(facts.flagged.get("intent_to_add", ()))
    for summary, path in zip(words[::2], words[1::2], strict=True):
        _, mode, old, new, status = summary.split()
        facts.at_head[path] = old if old.strip("0") else None
        if status in "DU" or quoted(path) in intended:
            mode = "0"
        facts.staged.append(Staged(path=quoted(path), mode=mode, object_id=new))
    if any(summary.endswith("U") for summary in words[::2]):
        facts.staged += [
            Staged(path=quoted(path), mode=mode, object_id=object_id, stage=int(stage))
            for mode, object_id, stage, path, *_ in part.entries()
            if stage != "0"
        ]
    return facts


def _flagged(part: Part) -> list[tuple[int, str]]:
    return [(_flags_of(entry), entry[3]) for entry in part.entries()] if _HAS_FLAGS(part.index) else []


def _flags_of(entry: tuple[str, ...]) -> int:
    return int(entry[4].rpartition("flags: ")[2], 16)


def filtered_files(git: Git) -> set[str]:
    """A filter can make their bytes on disk anything but those in git."""
    with git.reading_index() as reader:
        return set(reader.file_names("--", f":(exclude,attr:{_NO_FILTER})"))


def cache_vouches(entry: tuple[str, ...], stamp: tree.Stamp, facts: IndexFacts) -> bool:
    """This is git's own shortcut: the same times and size as when it hashed the file, and older than the index."""
    cached = _CACHED.match(entry[4])
    assert cached is not None
    ctime, ctime_fraction, mtime, mtime_fraction, size = cached.groups()
    return (
        stamp.ctime == int(ctime) * 10**9 + int(ctime_fraction)
        and stamp.mtime == int(mtime) * 10**9 + int(mtime_fraction)
        and stamp.size == int(size)
        and stamp.mtime < facts.written_at
    )


def is_sparse(entry: tuple[str, ...]) -> bool:
    return bool(_flags_of(entry) & _SKIP_WORKTREE)
