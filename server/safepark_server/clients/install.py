"""`safepark install`: every file is worked out first, so one that cannot be read leaves all of them alone."""

import os
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from safepark.clients import CLIENTS
from safepark.clients.config import ConfigFile, Program
from safepark.errors import Refusal, invalid
from safepark.home import SETTINGS_FILE, home_folder, write_whole
from safepark.settings import SettingsFile
from safepark_server.clients.editing import edit

_BYTE_ORDER_MARK = "\ufeff"


class Scope(StrEnum):
    user = "user"
    project = "project"


class Change(NamedTuple):
    path: Path
    before: str
    after: str


def this_program() -> Program:
    """By absolute path, because clients start with another PATH than the user's shell."""
    script = shutil.which("safepark", path=os.path.dirname(sys.executable))
    if script is None and os.path.basename(sys.argv[0]) == "safepark":
        script = os.path.abspath(sys.argv[0])
    argv = [script] if script else [sys.executable, "-P", "-m", "safepark_server"]
    settings = SettingsFile(Path(home_folder(), SETTINGS_FILE)).current()
    variables = [*settings.wake.pass_env, *settings.credentials]
    return Program(argv, home_folder() if os.environ.get("SAFEPARK_HOME") else None, variables)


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
    for file in CLIENTS[client].files(this_program()):
        path = path_of(file, scope)
        if path is None:
            raise invalid("--scope", f"{client} has no project settings")
        try:
            before = read_text(path)
            body = before.removeprefix(_BYTE_ORDER_MARK)
            after = before.removesuffix(body) + edit(body, file, path.suffix == ".toml", remove)
        except ValueError as error:
            if isinstance(error, UnicodeDecodeError):
                problem = "it is not UTF-8 text"
            else:
                problem = str(error)
            raise Refusal(
                "bad_settings",
                f"{path} cannot be parsed: {problem}. No file was changed.",
                "Mend it, then run this again.",
            ) from None
        if after != before:
            changes.append(Change(path, before, after))
    return changes


def apply_changes(changes: list[Change]) -> None:
    for change in changes:
        path = change.path.resolve()  # dotfiles are often links, which must stay links
        write_whole(path, change.after.encode(), mode=path.stat().st_mode & 0o777 if path.exists() else 0o600)
