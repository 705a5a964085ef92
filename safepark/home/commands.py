"""These private files say how a run's agent was started, which the log cannot, since that holds secrets.

A launch is what a supervisor runs. An origin is the client as it was seen, and loses its secrets when its run finishes.
"""

from pathlib import Path
from typing import NamedTuple

from safepark.clients.command import AgentCommand
from safepark.home.files import DamagedFile, read_file, write_file


class LaunchFile(NamedTuple):
    argv: list[str]
    folder: str
    restart_limit: int
    timeout: float | None = None
    stdin: str | None = None
    fallbacks: list[list[str]] = []
    task: str = ""


class OriginFile(NamedTuple):
    environment: dict[str, str]
    conversation: str | None
    program: list[str]
    arguments: list[str]
    unkept: dict[str, str] = {}
    salt: str = ""


def launch_file(home: Path, run_id: str) -> Path:
    return home / "launches" / f"{run_id}.json"


def origin_file(home: Path, run_id: str) -> Path:
    return home / "origins" / f"{run_id}.json"


def load_origin(home: Path, run_id: str) -> AgentCommand | None:
    """Raises `DamagedFile`."""
    origin = read_file(origin_file(home, run_id), OriginFile)
    if origin is None:
        return None
    return AgentCommand(
        [*origin.program, *origin.arguments],
        environment=origin.environment,
        conversation=origin.conversation,
        unkept=origin.unkept,
        salt=origin.salt,
    )


def save_origin(home: Path, run_id: str, command: AgentCommand) -> None:
    environment, unkept = dict(command.environment), dict(command.unkept)
    origin = OriginFile(environment, command.conversation, command.program, command.arguments, unkept, command.salt)
    write_file(origin_file(home, run_id), origin._asdict())


def drop_secrets_of_origin(home: Path, run_id: str) -> None:
    """The rest stays, since a person may send the run back to the same agent."""
    try:
        origin = load_origin(home, run_id)
    except DamagedFile:
        origin_file(home, run_id).unlink()
        return
    if origin and not origin.salt:
        save_origin(home, run_id, origin.without_secrets(salt=f"{home} {run_id}"))
