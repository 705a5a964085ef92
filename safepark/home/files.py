"""Each small file of the home is JSON, and is read as a named tuple.

They are written whole and synced, but a disk can still damage one. The rule is that a damaged file is never evidence.
`read_file` raises `DamagedFile`, and its caller fails closed and names the file. `read_hint` is for a file whose loss
lets no check pass and stalls nothing: it counts as missing, until its next write mends it.
"""

import json
import os
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from safepark.home import StrPath, write_whole

Record = TypeVar("Record", bound=tuple[Any, ...])


class DamagedFile(OSError):
    def __init__(self, path: StrPath) -> None:
        super().__init__(f"{os.fspath(path)} is damaged")


def read_file(path: StrPath, kind: type[Record]) -> Record | None:
    """Returns None if there is no such file."""
    try:
        with open(path, "rb") as file:
            return parse(file.read(), kind)
    except FileNotFoundError:
        return None
    except ValueError:
        raise DamagedFile(path) from None


def read_hint(path: StrPath, kind: type[Record]) -> Record | None:
    try:
        return read_file(path, kind)
    except DamagedFile:
        return None


def write_file(path: StrPath, content: object) -> None:
    write_whole(path, json.dumps(content).encode())


def parse(text: str | bytes, kind: type[Record]) -> Record:
    """Read an object by its names, or a list by its order. Fields that only a newer release knows are passed over."""
    stored, fields = json.loads(text), kind.__annotations__
    try:
        given = stored if isinstance(stored, dict) else dict(zip(fields, stored, strict=False))
        return kind(**{name: _typed(value, fields[name]) for name, value in given.items() if name in fields})
    except TypeError as error:
        raise ValueError(f"that is no {kind.__name__}: {error}") from None


def _typed(value: Any, annotation: Any) -> Any:
    if annotation in (bool, int, float):  # Notes store these as text.
        return annotation(value)
    options = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    allowed = [get_origin(each) or each for each in options]
    if not isinstance(value, (*allowed, int) if float in allowed else tuple(allowed)):
        raise TypeError(f"{value!r} is no {annotation}")
    return value
