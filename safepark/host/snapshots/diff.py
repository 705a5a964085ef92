"""This module turns differences into a diff that people read: each file's lines, and renames as renames."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from safepark.core.model.record import Record
from safepark.core.model.scene import FileChange
from safepark.host.files import tree
from safepark.host.files.diffstat import TOO_LARGE, Diffstat, similar_pairs
from safepark.host.files.manifest import UNREAD
from safepark.host.snapshots.compare import Contents, Difference, Version
from safepark.text import shown

_GENERATED = re.compile(
    r"(?:^|/)(?:node_modules|vendor|dist|__snapshots__|__generated__)/"
    r"|(?:[.-]lock(?:\.json|\.yaml|b|\.hcl)?|\.lockfile|go\.sum|npm-shrinkwrap\.json|Package\.resolved)$"
    r"|(?:\.min\.(?:js|css)|\.(?:js|css)\.map|\.snap|\.pb\.go|_pb2(?:_grpc)?\.pyi?|\.generated\.\w+)$"
)
_TEST = re.compile(
    r"(?:^|/)(?:tests?|specs?|__tests__|e2e)/|(?:^|/)(?:test_[^/]*|conftest\.py)$|(?:[._](?:test|spec)|[a-z]Tests?)\.\w+$"
)
_ALL_BYTES = 64 << 20


def is_generated(path: str) -> bool:
    return bool(_GENERATED.search(path))


def is_test(path: str) -> bool:
    return bool(_TEST.search(path)) and not is_generated(path) and "__pycache__/" not in path


class Diff(Record):
    """Where a run has made commits, those have a diff of their own, and the rest is what they do not hold."""

    files: list[FileChange] = []
    hunks: dict[str, str] = {}
    committed: "Diff | None" = None


class Budget(NamedTuple):
    files: int = 2000
    file_bytes: int = 2 << 20
    patch_characters: int = 8 << 20


def diff_of(found: Mapping[str, Difference], contents: Contents, budget: Budget | None = None) -> Diff:
    """Generated files come last, so that no limit lets them hide the others."""
    budget, renamed = budget or Budget(), _moved(found)
    paths = sorted(found.keys() - renamed.values(), key=lambda path: (is_generated(path), path))
    compared = [found[path] for path in paths if path not in renamed][: budget.files]
    read, too_large = _read([version for each in compared for version in each if version], contents, budget.file_bytes)
    untouched, renamed = set(renamed), renamed | _similar({path: found[path] for path in paths}, read)
    diffstat, old_names = Diffstat(budget.patch_characters), set(renamed.values())
    for path in (path for path in paths if path not in old_names):
        was, now = found[renamed.get(path, path)].was, found[path].now
        entry = FileChange(path=shown(path), change=found[path].change)
        if path in renamed:
            entry.change, entry.was = "renamed", shown(renamed[path])
        old, new = (read.get(each) if each and path not in untouched else b"" for each in (was, now))
        notes = [_mode_change(was, now)]
        if None in (old, new):
            reasons = [too_large.get(each) for each in (was, now) if each and each not in read]
            notes.append(_WHY_NOT[reasons[0]])
        entry.note = "; ".join(filter(None, notes)) or None
        diffstat.add(entry, old, new)
    return Diff(files=diffstat.changes, hunks=diffstat.hunks)


_WHY_NOT = {
    True: TOO_LARGE,
    False: "its content is not known",
    None: "not compared, since so much has changed",
}


def _read(
    versions: list[Version], contents: Contents, file_bytes: int
) -> tuple[dict[Version, bytes], dict[Version, bool]]:
    """Return the contents that fit, and whether each version was too large."""
    room, too_large = _ALL_BYTES, {}
    for version, size in zip(versions, contents.sizes(versions), strict=True):
        too_large[version] = size > min(file_bytes, room) or not version.is_held
        room -= 0 if too_large[version] else size
    return dict(contents.of([each for each in too_large if not too_large[each]])), too_large


def _mode_change(was: Version | None, now: Version | None) -> str | None:
    if was and now and tree.git_mode(was.mode) != tree.git_mode(now.mode):
        return f"its mode went from {tree.git_mode(was.mode)} to {tree.git_mode(now.mode)}"
    return None


def _moved(found: Mapping[str, Difference]) -> dict[str, str]:
    """Return the old name of each file that has only been moved. Nothing is read, so no limit applies."""
    removed: dict[object, list[str]] = {}
    for path, (was, now) in found.items():
        for mark in _marks_of(was) if was and not now else ():
            removed.setdefault(mark, []).insert(0, path)
    new_names: dict[str, str] = {}
    for path, (was, now) in found.items():
        for mark in _marks_of(now) if now and not was else ():
            candidates = removed.get(mark, [])
            while candidates and candidates[-1] in new_names:
                candidates.pop()
            if candidates:
                new_names[candidates.pop()] = path
                break
    return {new: old for old, new in new_names.items()}


def _marks_of(version: Version) -> list[object]:
    """A move keeps a file's inode and time. Empty files are all alike, so their digest says nothing."""
    marks: list[object] = []
    if version.stamp and (stamp := tree.unpack(version.stamp)).inode:
        marks.append((stamp.inode, stamp.mtime, stamp.size))
    if version.digest != UNREAD and version.size != 0:
        marks.append(version.digest)
    return marks


def _similar(found: Mapping[str, Difference], read: Mapping[Version, bytes]) -> dict[str, str]:
    removed = {path: read[was] for path, (was, now) in found.items() if was and not now and read.get(was)}
    added = {path: read[now] for path, (was, now) in found.items() if now and not was and read.get(now)}
    olds, news = list(removed), list(added)
    return {news[new]: olds[old] for new, old in similar_pairs([*removed.values()], [*added.values()]).items()}
