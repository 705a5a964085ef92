"""Which conversation is calling, where a client gives several to one server and names them only to its hooks."""

from __future__ import annotations

import json
import zlib

from safepark.home.lines import add_line, read_lines

_RECENT_BYTES = 16 << 10


def note_caller(home: str, process: str, arguments: object, client: str, conversation_id: str) -> None:
    add_line(home, "callers", process, [_checksum(arguments), client, conversation_id])


def find_caller(home: str, process: str, arguments: object) -> tuple[str, str] | None:
    """The client and conversation. By the arguments, since a call may await approval while others go by."""
    lines = read_lines(home, "callers", process, _RECENT_BYTES)
    wanted = _checksum(arguments) if lines else None
    return next(((client, known) for checksum, client, known in reversed(lines) if checksum == wanted), None)


def _checksum(arguments: object) -> int:
    return zlib.crc32(json.dumps(arguments, sort_keys=True).encode())
