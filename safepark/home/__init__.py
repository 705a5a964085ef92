"""Where safepark keeps its state. Hooks load this before every tool call, so it imports next to nothing."""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

DATABASE_FILE = "safepark.db"
SETTINGS_FILE = "config.toml"


def home_folder(environment: "Mapping[str, str]" = os.environ) -> str:
    default = os.path.join(environment.get("HOME") or "~", ".safepark")
    return os.path.realpath(os.path.expanduser(environment.get("SAFEPARK_HOME") or default))


def private_folder(path: "str | os.PathLike[str]") -> None:
    """Like `makedirs`, which gives its mode to the last folder only."""
    if not os.path.isdir(path):
        private_folder(os.path.dirname(os.path.abspath(path)))
        os.makedirs(path, 0o700, exist_ok=True)


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def write_whole(path: "str | os.PathLike[str]", content: bytes, *, mode: int = 0o600, durable: bool = True) -> None:
    """Replace a file so that a reader, or a crash, finds the old content or the new."""
    folder = os.path.dirname(os.path.abspath(path))
    private_folder(folder)
    partial = f"{os.fspath(path)}.{os.urandom(6).hex()}.partial"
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


def _replace(partial: str, path: "str | os.PathLike[str]") -> None:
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


def sync_path(path: "str | os.PathLike[str]") -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
