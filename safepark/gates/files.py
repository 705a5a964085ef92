"""A gate runs on a set of files that is put together from two checkpoints. This module reads and writes such sets."""

import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safepark.canonical import fingerprint
from safepark.host.files import tree
from safepark.host.paths import is_inside
from safepark.host.snapshots.compare import Contents, Version
from safepark.host.snapshots.layout import parents_of
from safepark.text import name_some, shown

_READ_BYTES = 4 << 20  # A larger file is no settings file, script or test.


class Made(NamedTuple):
    """This is a file or a link that no checkpoint has."""

    content: bytes
    mode: int = 0o100644


def link_to(target: str) -> Made:
    return Made(os.fsencode(target), stat.S_IFLNK | 0o777)


Item = Version | Made | Path
Files = Mapping[str, Item]
Changes = Mapping[str, Item | None]  # None removes a file.


def applied(files: Files, changes: Changes) -> dict[str, Item]:
    return {path: item for path, item in {**files, **changes}.items() if item}


class Reader:
    """It reads small files, and keeps them."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._read: dict[Item, bytes] = {}

    def load(self, items: Iterable[Item | None]) -> None:
        """Read these in one go, since each reading from git starts a process."""
        wanted = {each for each in items if isinstance(each, Version) and (each.size or 0) <= _READ_BYTES}
        self._read.update(self.contents.of(wanted - self._read.keys()))

    def bytes_of(self, item: Item | None) -> bytes:
        if isinstance(item, Made):
            return item.content
        if item and item not in self._read:
            self.load([item])
        return self._read.get(item, b"") if item else b""

    def text(self, item: Item | None) -> str:
        return self.bytes_of(item).decode("utf-8-sig", errors="replace")

    def identity(self, changes: Changes) -> str:
        """It is the same for the same bytes, whether or not they have been committed."""

        def of(item: Item) -> object:
            if isinstance(item, Path):
                return tree.digest_content(str(item), item.lstat().st_mode)
            if isinstance(item, Version) and (item.size or 0) > _READ_BYTES:
                return item.digest, item.size
            return tree.git_mode(item.mode), hashlib.sha256(self.bytes_of(item)).hexdigest()

        self.load(changes.values())
        return fingerprint({shown(path): item and of(item) for path, item in changes.items()})


class Copy:
    """This folder holds one set of files after another. Only what differs is written again."""

    def __init__(self, folder: Path, contents: Contents, live_root: str) -> None:
        self.folder, self._contents, self._live_root = folder, contents, live_root
        self._prefix = os.path.join(folder, "")
        self._laid: dict[str, tuple[Item, bytes]] = {}

    def lay(self, files: Files, folders: Iterable[str] = ()) -> None:
        """Whatever a gate has written there is gone afterwards."""
        needed = {*folders, *(path.rpartition("/")[0] for path in files)}
        needed |= {parent for folder in needed for parent in parents_of(folder)}
        self._clear_all_but(files, needed)
        for folder in sorted(needed):
            os.makedirs(self._prefix + folder, exist_ok=True)
        places: dict[Item, list[str]] = {}
        for path in files.keys() - self._laid.keys() - needed:
            places.setdefault(files[path], []).append(path)
        # Links come last, so that nothing is written through one.
        links = []
        for item, content in self._with_content(list(places)):
            for path in places.pop(item):
                if not isinstance(item, Path) and stat.S_ISLNK(item.mode):
                    links.append((path, item, content))
                else:
                    self._write(path, item, content)
        for path, item, content in links:
            self._link(path, item, os.fsdecode(content))
        if places:
            lost = sorted(shown(path) for paths in places.values() for path in paths)
            raise OSError(f"the content of {name_some(lost)} is not at hand; a file past the size limits is not saved")

    def _clear_all_but(self, files: Files, folders: set[str]) -> None:
        unreadable: list[str] = []
        found = dict(tree.walk(str(self.folder), unreadable))
        self._laid = {path: each for path, each in self._laid.items() if each == (files.get(path), found.get(path))}
        if unreadable:
            self._laid, folders = {}, set()
        for path in sorted(found.keys() - self._laid.keys()):
            if not stat.S_ISDIR(tree.mode_of(found[path])):
                Path(self._prefix + path).unlink(missing_ok=True)
            elif path not in folders:
                remove_folder(self._prefix + path)

    def _with_content(self, items: list[Item]) -> Iterator[tuple[Item, bytes]]:
        versions = []
        for item in items:
            if not isinstance(item, Version):
                yield item, item.content if isinstance(item, Made) else b""
            elif item.is_held or stat.S_ISLNK(item.mode):
                versions.append(item)
            elif os.path.exists(item.file) and tree.pack(os.lstat(item.file)) == item.stamp:
                yield item, b""
        yield from self._contents.of(versions)

    def _write(self, path: str, item: Item, content: bytes) -> None:
        place = self._prefix + path
        if isinstance(item, Path) or (isinstance(item, Version) and not item.is_held):
            # It keeps its time, so that a build does not take an old product for a new one.
            shutil.copy2(item if isinstance(item, Path) else item.file, place, follow_symlinks=False)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
            with open(os.open(place, flags, 0o755 if item.mode & stat.S_IXUSR else 0o644), "wb") as file:
                file.write(content)
        self._laid[path] = item, tree.pack(os.lstat(place))

    def _link(self, path: str, item: Item, target: str) -> None:
        place = self._prefix + path
        if isinstance(item, Version) and os.path.isabs(target) and is_inside(target, [self._live_root]):
            target = os.path.relpath(target, os.path.dirname(os.path.join(self._live_root, path)))
        if isinstance(item, Made):
            make_link(target, place)
        else:
            os.symlink(target, place)
        self._laid[path] = item, tree.pack(os.lstat(place))


def make_link(target: str, place: str) -> None:
    if sys.platform == "win32":  # There, a symbolic link needs a privilege.
        import _winapi

        target = os.path.join(os.path.dirname(place), target)
        _winapi.CreateJunction(target, place) if os.path.isdir(target) else shutil.copy2(target, place)
    else:
        os.symlink(target, place)


def remove_folder(folder: str | Path) -> None:
    """A gate may leave what cannot be written, as Go does. No link is followed, nor a junction on Windows."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        if not tree.is_folder(os.lstat(folder)):
            if sys.platform == "win32" and os.path.isfile(folder) and not os.path.islink(folder):
                os.chmod(folder, stat.S_IWRITE)
            os.unlink(folder)
            return
        os.chmod(folder, 0o700)
        for name in os.listdir(folder):
            remove_folder(os.path.join(folder, name))
        os.rmdir(folder)
