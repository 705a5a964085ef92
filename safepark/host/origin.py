"""How a run's agent was started, so that the same one can be started again.

It is kept in a private file until the run finishes, and never in the log, since an environment holds secrets.
"""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from safepark import markers
from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.home import write_whole
from safepark.host.processes.identity import is_alive, pid_of

_HARMLESS = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "TZ", "TMPDIR", "TMP", "TEMP", "VIRTUAL_ENV"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "APPDATA", "LOCALAPPDATA"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "GIT_CONFIG_GLOBAL"),
    *(client.folder_variable for client in CLIENTS.values()),
)


@dataclass(frozen=True)
class Origin:
    environment: dict[str, str]
    conversation: str | None = None
    program: list[str] = field(default_factory=list)  # empty where no client's command line was seen
    arguments: list[str] = field(default_factory=list)
    unkept: dict[str, str] = field(default_factory=dict)  # a salted digest of each variable whose value was not kept
    salt: str = ""

    @classmethod
    def of_command(
        cls, client: Client, conversation: str | None, argv: Sequence[str], environment: Mapping[str, str]
    ) -> "Origin":
        program, arguments = client.split_command(argv) or ([], [])
        return cls(markers.unmarked(environment=environment), conversation, program, arguments)

    @classmethod
    def observe(cls, client: Client, conversation: str | None, process: str | None) -> "Origin":
        """From the client's own process, since it keeps some variables from its servers and hooks."""
        argv, environment = command_of(process)
        if client.split_command(argv) is None:
            environment = dict(os.environ)
        return cls.of_command(client, conversation, argv, environment)

    def without_secrets(self, salt: str) -> "Origin":
        kept = {name: value for name, value in self.environment.items() if name in _HARMLESS}
        unkept = {name: _digest(salt, value) for name, value in self.environment.items() if name not in kept}
        return replace(self, environment=kept, unkept=unkept, salt=salt)

    def completed_from(self, environment: Mapping[str, str]) -> dict[str, str]:
        """With those of its variables that were not kept, where that environment has the very same."""
        same = {
            name: value for name, value in environment.items() if self.unkept.get(name) == _digest(self.salt, value)
        }
        return self.environment | same

    def save(self, home: Path, run_id: str) -> None:
        write_whole(_file(home, run_id), json.dumps(asdict(self)).encode())


def load_origin(home: Path, run_id: str) -> Origin | None:
    with suppress(FileNotFoundError):
        return Origin(**json.loads(_file(home, run_id).read_bytes()))
    return None


def drop_origin(home: Path, run_id: str) -> None:
    _file(home, run_id).unlink(missing_ok=True)


def command_of(process: str | None) -> tuple[list[str], dict[str, str]]:
    """The command line and environment that it was started with; nothing if it has gone."""
    import psutil

    with suppress(psutil.Error):
        if process and is_alive(process):
            found = psutil.Process(pid_of(process))
            return found.cmdline(), found.environ()
    return [], {}


def _file(home: Path, run_id: str) -> Path:
    return home / "origins" / f"{run_id}.json"


def _digest(salt: str, value: str) -> str:
    return hashlib.sha256(salt.encode() + os.fsencode(value)).hexdigest()
