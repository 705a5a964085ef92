"""What a workspace has beside its files: empty folders, and all that is left out of a save."""

import stat
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from safepark.host.scene import tree
from safepark.host.snapshots.index import quoted
from safepark.host.snapshots.listing import Part
from safepark.text import shown


class Layout(NamedTuple):
    folders: dict[str, int]  # those that their files alone would not bring back as they are
    left_out: list[str]


def ignored_in(part: Part) -> list[str]:
    return [part.prefix + path for path in part.ignored]


def read_layout(
    stamps: Mapping[str, bytes], ignored: Sequence[str], prefixes: Sequence[str], usual_mode: int
) -> Layout:
    """`prefixes` are those of the parts. A worktree is one even within a folder that is ignored."""
    hidden, starts = {path.rstrip("/") for path in ignored}, {prefix.rstrip("/") for prefix in prefixes}
    folders, special, filled = {}, [], set()
    for path, packed in stamps.items():
        mode = tree.mode_of(packed)
        if stat.S_ISDIR(mode):
            folders[path] = stat.S_IMODE(mode)
        elif not tree.is_content(mode):
            special.append(path)
        elif path not in hidden:
            filled.add(path.rpartition("/")[0])

    def is_work(path: str) -> bool:
        while path and path not in starts:
            parent, _, name = path.rpartition("/")
            if name == ".git" or path in hidden:
                return False
            path = parent
        return True

    kept = {
        quoted(path): mode
        for path, mode in folders.items()
        if (path not in filled or mode != usual_mode) and is_work(path)
    }
    left_out = [f"{shown(path)} (a pipe, socket or device)" for path in special if is_work(path)]
    outermost = [
        path for path in ignored if path.rstrip("/") not in starts and is_work(path.rstrip("/").rpartition("/")[0])
    ]
    return Layout(
        kept, left_out + [f"{shown(path)} (ignored)" for path in sorted(outermost, key=lambda path: path.count("/"))]
    )
