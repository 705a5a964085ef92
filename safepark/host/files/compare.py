"""This is the one comparison of a folder with an earlier state of it.

Drift since a park, the files that a gate protects and the report's changes all come from here.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from safepark.core.model.scene import Change
from safepark.host.files import tree
from safepark.host.files.manifest import Manifest

UNREAD = "unread"  # A manifest has this for a file whose content is not known.


class Version(NamedTuple):
    digest: str
    mode: str  # As git writes it.
    is_git_object: bool = True  # Otherwise the digest is the SHA-256 of its bytes.
    size: int | None = None


class Difference(NamedTuple):
    was: Version | None
    now: os.stat_result | None

    @property
    def change(self) -> Change:
        if self.was is None:
            return "added"
        return "modified" if self.now else "removed"


def changes(
    manifest: Manifest,
    folder: str,
    listed: Iterable[str],
    *,
    among: Callable[[str], bool] | None = None,
    prefix: str = "",
    stamps: Mapping[str, bytes] | None = None,
) -> dict[str, Difference]:
    """Return each file that differs from the manifest, by its path in the folder. New ones are those of `listed`.

    A file is looked for where it was, so that ignoring it since hides nothing. Its content is read only if its stamp
    has changed. The manifest has the folder under `prefix`, and `stamps` spares looking at each file once more.
    """
    root, new = os.path.join(folder, ""), set(filter(among, listed))
    touched: dict[str, Version | None] = {}
    for place, digest, _, stamp, path in manifest.rows():
        if not path.startswith(prefix):
            continue
        path, then = path[len(prefix) :], bytes.fromhex(stamp)
        new.discard(path)
        if (among is None or among(path)) and then != (_stamp(root + path) if stamps is None else stamps.get(path)):
            touched[path] = Version(digest, tree.git_mode(tree.mode_of(then)), place == "git", tree.size_of(then))
    return differences(dict.fromkeys(new) | touched, folder)


def differences(before: Mapping[str, Version | None], folder: str) -> dict[str, Difference]:
    """Return those of the files that are not in that version now, sorted by path. None stands for no file."""
    found = {}
    for path in sorted(before):
        was, file = before[path], os.path.join(folder, path)
        now = tree.content_status(file)
        if (was or now) and not (was and now and _is_the_same(was, file, now)):
            found[path] = Difference(was, now)
    return found


def git_version(file: str, status: os.stat_result, algorithm: str) -> str:
    with suppress(OSError):
        return tree.git_object_id(file, status.st_mode, status.st_size, algorithm)
    return UNREAD


def digest_like(was: Version, file: str, status: os.stat_result) -> str:
    """Digest the file as that version was digested."""
    if was.is_git_object:
        return git_version(file, status, "sha256" if len(was.digest) == 64 else "sha1")
    with suppress(OSError):
        return tree.digest_content(file, status.st_mode)
    return UNREAD


def _is_the_same(was: Version, file: str, now: os.stat_result) -> bool:
    if was.digest == UNREAD or was.mode != tree.git_mode(now.st_mode) or was.size not in (None, now.st_size):
        return False
    return digest_like(was, file, now) == was.digest


def _stamp(file: str) -> bytes | None:
    status = tree.content_status(file)
    return tree.pack(status) if status else None
