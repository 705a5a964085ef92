"""This module walks a folder without following links, stamps its files, and reads their content as git sees it."""

import hashlib
import os
import stat
import struct
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import PurePath
from typing import NamedTuple

# ctime is in it because a writer can restore mtime, but not that. On Windows it is only the time of creation.
# Packed, since there may be millions.
_STAMP = struct.Struct("<IQqqQ")
_UNSTAMPED = _STAMP.pack(stat.S_IFREG, 0, 0, 0, 0)
_Reader = Callable[[bytes], tuple[int]]
_MODE: _Reader = struct.Struct("<I").unpack_from
_SIZE: _Reader = struct.Struct("<4xQ").unpack_from
_CTIME: _Reader = struct.Struct("<20xq").unpack_from
_NO_FOLLOW, _NO_BLOCK, _BINARY, _NO_ATIME = (
    getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY", "O_NOATIME")
)
_ONLY_A_PLACE = getattr(os, "O_PATH", os.O_RDONLY)
_CHUNK = 1 << 16  # a larger buffer is mapped afresh for each read, which costs more than it saves


class Stamp(NamedTuple):
    mode: int
    size: int
    mtime: int
    ctime: int
    inode: int


def pack(status: os.stat_result) -> bytes:
    mtime = status.st_mtime_ns
    if not -(2**63) <= mtime < 2**63:
        mtime = max(-(2**63), min(mtime, 2**63 - 1))
    return _STAMP.pack(status.st_mode, status.st_size, mtime, status.st_ctime_ns, status.st_ino & 2**64 - 1)


def made_up_stamp(mode: int, size: int) -> bytes:
    """No file on disk has it."""
    return _STAMP.pack(mode, size, 0, 0, 0)


def unpack(packed: bytes) -> Stamp:
    return Stamp._make(_STAMP.unpack(packed))


def mode_of(packed: bytes) -> int:
    return _MODE(packed)[0]


def size_of(packed: bytes) -> int:
    return _SIZE(packed)[0]


def ctime_of(packed: bytes) -> int:
    return _CTIME(packed)[0]


def is_content(mode: int) -> bool:
    return stat.S_ISREG(mode) or stat.S_ISLNK(mode)


def content_stamp(root: str, stamps: Mapping[str, bytes], path: str) -> bytes | None:
    """Return none unless it is a file or a link. One that a light walk has passed over is stamped now."""
    packed = stamps.get(path)
    if packed is _UNSTAMPED:
        try:
            packed = pack(os.lstat(root + path))
        except OSError:
            return None
    return packed if packed and is_content(mode_of(packed)) else None


def walk(root: str, unreadable: list[str], skip: str = "", lightly: bool = False) -> Iterator[tuple[str, bytes]]:
    """Yield every entry with its packed stamp, by its `/`-separated path. `skip` is a folder to stay out of.

    A light walk stays out of `.git`, and leaves the stamps of files to `content_stamp`, since many may be ignored.
    """
    folders = [""]
    while folders:
        prefix = folders.pop()
        try:
            with os.scandir(os.path.join(root, prefix)) as listing:
                entries = list(listing)
            for entry in entries:
                if lightly and entry.is_file(follow_symlinks=False):
                    yield prefix + entry.name, _UNSTAMPED
                    continue
                try:
                    status = _status_of(entry)
                except FileNotFoundError:
                    continue
                if is_folder(status):
                    if entry.path == skip:
                        continue
                    if not lightly or entry.name != ".git":
                        folders.append(f"{prefix}{entry.name}/")
                yield prefix + entry.name, pack(status)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            unreadable.append(prefix or ".")


def _status_of(entry: os.DirEntry[str]) -> os.stat_result:
    if sys.platform == "win32":  # a listing there lacks the file's id, and lags behind a file that is being written
        return os.lstat(entry.path)
    return entry.stat(follow_symlinks=False)


def is_folder(status: os.stat_result) -> bool:
    is_junction = sys.platform == "win32" and status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return stat.S_ISDIR(status.st_mode) and not is_junction


def open_quietly(path: str) -> int:
    """Open it for reading. No link is followed, no pipe is waited on and, where allowed, no access time moves."""
    flags = os.O_RDONLY | _NO_FOLLOW | _NO_BLOCK | _BINARY
    try:
        return os.open(path, flags | _NO_ATIME)
    except PermissionError:
        return os.open(path, flags)


def read_end(real_path: str, most: int) -> tuple[bytes, int]:
    """Return the end of a regular file, and how many bytes come before that.

    No link is followed on the way, so one that has been put there since the path was allowed leads nowhere.
    """
    with ExitStack() as folders:
        folder, name = None, real_path
        if os.open in os.supports_dir_fd:
            *above, name = PurePath(real_path).parts
            for part in above:
                folder = os.open(part, _ONLY_A_PLACE | _NO_FOLLOW | _NO_BLOCK, dir_fd=folder)
                folders.callback(os.close, folder)
        opened = os.open(name, os.O_RDONLY | _NO_FOLLOW | _NO_BLOCK | _BINARY, dir_fd=folder)
        folders.callback(os.close, opened)
        if not stat.S_ISREG((status := os.fstat(opened)).st_mode):
            raise OSError(0, "not a regular file")
        with open(opened, "rb", closefd=False) as file:
            skipped = file.seek(max(0, status.st_size - most))
            return file.read(most), skipped


def read_content(path: str, mode: int) -> bytes:
    if stat.S_ISLNK(mode):
        return os.fsencode(os.readlink(path))
    with open(open_quietly(path), "rb", buffering=0) as file:
        return file.read()


def digest_content(path: str, mode: int, algorithm: str = "sha256", header: bytes = b"") -> str:
    digest = hashlib.new(algorithm, header)
    if stat.S_ISLNK(mode):
        digest.update(read_content(path, mode))
        return digest.hexdigest()
    descriptor = open_quietly(path)
    try:
        while chunk := os.read(descriptor, _CHUNK):
            digest.update(chunk)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def git_object_id(path: str, mode: int, size: int, algorithm: str) -> str:
    return digest_content(path, mode, algorithm, b"blob %d\0" % size)


def git_mode(mode: int) -> str:
    if stat.S_ISLNK(mode):
        return "120000"
    if mode & stat.S_IXUSR:
        return "100755"
    return "100644"
