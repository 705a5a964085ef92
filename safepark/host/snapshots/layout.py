"""This module finds what a folder has besides the files that are saved: empty folders, and all that is left out."""

import stat
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from safepark.host.files import tree
from safepark.host.files.index import quoted
from safepark.text import shown


class Layout(NamedTuple):
    folders: dict[str, int]  # those that their files alone would not bring back as they are
    ignored: set[str]
    left_out: list[str]  # This is in words.


def read_layout(stamps: Mapping[str, bytes], unlisted: Set[str], usual_mode: int) -> Layout:
    """What git did not list is what it ignores. Asking it for those would miss some, before git 2.32."""
    filled = {path.rpartition("/")[0] for path in stamps if path not in unlisted}
    folders, special, ignored = {}, [], []
    for path in unlisted:
        mode = tree.mode_of(stamps[path])
        if ".git" in path and "/.git/" in f"/{path}/":
            continue
        if stat.S_ISDIR(mode):
            folders[path] = stat.S_IMODE(mode)
        elif tree.is_content(mode):
            ignored.append(path)
        else:
            special.append(path)
    outermost = _outermost(ignored, filled)

    def is_work(path: str) -> bool:
        return not any(f"{folder}/" in outermost for folder in _with_parents(path))

    kept = {
        quoted(path): mode
        for path, mode in sorted(folders.items())
        if (path not in filled or mode != usual_mode) and is_work(path)
    }
    left_out = [f"{shown(path)} (a pipe, socket or device)" for path in sorted(special) if is_work(path)]
    for path in sorted(outermost, key=lambda path: (path.rstrip("/").count("/"), path)):
        left_out.append(f"{shown(path)} (ignored)")
    return Layout(kept, outermost, left_out)


def _outermost(ignored: list[str], filled: set[str]) -> set[str]:
    """Name each file or, with a slash, the widest folder around it in which nothing is work."""
    with_work = {"", *(folder for each in filled for folder in _with_parents(each))}
    parents = [path.rpartition("/")[0] for path in ignored]
    names = {path for path, parent in zip(ignored, parents, strict=True) if parent in with_work}
    for parent in set(parents) - with_work:
        widest = min(set(_with_parents(parent)) - with_work, key=len)
        names.add(f"{widest}/")
    return names


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def parents_of(path: str) -> Iterator[str]:
    while path := _parent(path):
        yield path


def _with_parents(path: str) -> list[str]:
    return [path, *parents_of(path)] if path else []
