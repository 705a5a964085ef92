"""A file's content as git sees it: its bytes, or a link's target."""

import hashlib
import os
import stat
from contextlib import suppress

from safepark.host.files.tree import is_content, open_quietly

_CHUNK = 1 << 16  # a larger buffer is mapped afresh for each read, which costs more than it saves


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


def content_status(path: str) -> os.stat_result | None:
    with suppress(OSError):
        status = os.lstat(path)
        if is_content(status.st_mode):
            return status
    return None
