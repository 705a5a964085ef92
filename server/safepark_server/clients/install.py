"""`safepark install`: every file is worked out first, so one that cannot be read leaves them all alone."""

import errno
import os
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

from safepark.clients import CLIENTS
from safepark.clients.config import NAME, ConfigFile, Program
from safepark.entry.program import this_program
from safepark.errors import Refusal, invalid
from safepark.home import write_whole
from safepark_server.clients.editing import edit

_BYTE_ORDER_MARK = "\ufeff"


class Scope(StrEnum):
    user = "user"
    project = "project"


class Change(NamedTuple):
    path: Path
    before: str
    after: str
    removes_file: bool = False


def program_for(scope: Scope) -> Program:
    """A project's files get committed, so they name nothing of this machine."""
    program = this_program()
    return Program([NAME], variables=program.variables) if scope is Scope.project else program


def path_of(file: ConfigFile, scope: Scope) -> Path | None:
    if scope is Scope.user:
        return Path(file.user)
    if file.project:
        return Path.cwd() / file.project
    return None


def read_text(path: Path) -> str:
    if path.exists():
        return path.read_bytes().decode()
    return ""


def plan_changes(client: str, scope: Scope, remove: bool) -> list[Change]:
    changes = []
    for file in CLIENTS[client].files(program_for(scope)):
        path = path_of(file, scope)
        if path is None:
            raise invalid("--scope", f"{client} has no project settings")
        try:
            before = read_text(path)
            body = before.removeprefix(_BYTE_ORDER_MARK)
            after = edit(body, file, path.suffix == ".toml", remove)
            if not file.script:
                after = before.removesuffix(body) + after
        except ValueError as error:
            if isinstance(error, UnicodeDecodeError):
                problem = "it is not UTF-8 text"
            else:
                problem = str(error)
            raise Refusal(
                "bad_settings",
                f"{path} cannot be {'written' if file.script else 'parsed'}: {problem}. No file was changed.",
                "Mend it, then run this again.",
            ) from None
        if after != before:
            changes.append(Change(path, before, after, removes_file=bool(file.script and remove)))
    return changes


def apply_changes(changes: list[Change]) -> None:
    """All of them or, after a failure, none."""
    with ExitStack() as undoing:
        for change in changes:
            path = change.path.resolve()  # dotfiles are often links, which must stay links
            undo = partial(_write, path, change.before) if path.exists() else path.unlink
            if change.removes_file:
                path.unlink()
            else:
                _write(path, change.after)
            undoing.callback(undo)
        undoing.pop_all()


def _write(path: Path, text: str) -> None:
    try:
        write_whole(path, text.encode(), mode=path.stat().st_mode & 0o777 if path.exists() else 0o600)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        _overwrite(path, text.encode())


def _overwrite(path: Path, content: bytes) -> None:
    """A bind mount, as in a dev container, cannot be replaced. It grows first, so that a full disk loses nothing."""
    with path.open("r+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            with path.open("ab") as growing:
                growing.write(content[size:])
        except OSError:
            file.truncate(size)
            raise
        file.seek(0)
        file.write(content)
        file.truncate()
