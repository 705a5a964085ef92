"""The home is the folder in which safepark keeps its state.

Beside the log it has small files, through which the processes of one host tell each other things. `files.py` has the
rule for a damaged one. Hooks load this package before every tool call, so it uses the standard library alone.
"""

import os
import sys
import time
from collections.abc import Mapping

StrPath = str | os.PathLike[str]

DATABASE_FILE = "safepark.db"
SETTINGS_FILE = "config.toml"


def home_folder(environment: Mapping[str, str] = os.environ) -> str:
    default = os.path.join(environment.get("HOME") or "~", ".safepark")
    return os.path.realpath(os.path.expanduser(environment.get("SAFEPARK_HOME") or default))


def private_folder(path: StrPath) -> None:
    """Make the folder and its parents. `makedirs` would give its mode to the last one only."""
    if not os.path.isdir(path):
        private_folder(os.path.dirname(os.path.abspath(path)))
        os.makedirs(path, 0o700, exist_ok=True)


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def write_whole(
    path: StrPath, content: bytes, *, mode: int = 0o600, durable: bool = True, by_way_of: StrPath | None = None
) -> None:
    """Replace a file so that a reader, or a crash, finds the old content or the new.

    One that is not `durable` may be empty after a power cut, which will do only for a copy of something.
    A crash may leave a partial file beside it, or else in the folder `by_way_of`.
    """
    folder = os.path.dirname(os.path.abspath(path))
    private_folder(folder)
    partial = os.path.join(by_way_of or folder, f"{os.path.basename(path)}.{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb", opener=private_opener) as file:
            file.write(content)
            file.flush()
            os.chmod(partial, mode)
            if durable:
                os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.unlink(partial)
    if durable:
        sync_path(folder)


def _replace(partial: str, path: StrPath) -> None:
    for _ in range(100 if sys.platform == "win32" else 0):  # which replaces no file while someone is reading it
        try:
            return os.replace(partial, path)
        except PermissionError:
            time.sleep(0.02)
    return os.replace(partial, path)


def user_id() -> int | None:
    if sys.platform == "win32":
        return None
    return os.getuid()


def sync_path(path: StrPath) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
