"""Files of JSON lines, to which several hooks may add at once."""

from __future__ import annotations

import json
import os

from safepark.home import private_folder, private_opener, write_whole
from safepark.home.notes import note_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_BYTES = 256 << 10


def add_line(home: str, kind: str, key: str, line: object) -> None:
    """Past its limit, a file keeps its later half."""
    path = note_path(home, kind, key)
    private_folder(os.path.dirname(path))
    with open(path, "a+b", buffering=0, opener=private_opener) as file:
        file.write(f"{json.dumps(line)}\n".encode())
        if file.tell() > _MOST_BYTES:
            file.seek(-_MOST_BYTES // 2, os.SEEK_END)
            write_whole(path, file.read().partition(b"\n")[2], durable=False)


def read_lines(home: str, kind: str, key: str, last_bytes: int = 2 * _MOST_BYTES) -> list[Any]:
    try:
        with open(note_path(home, kind, key), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - last_bytes))
            lines = file.readlines()
    except FileNotFoundError:
        return []
    return [line for line in map(_parsed, lines) if line is not None]


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line) if line.startswith((b"{", b"[")) else None
    except ValueError:  # a crash, or where the reading began, has cut it
        return None
