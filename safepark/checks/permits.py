"""The server runs a command, contacts a host or reads a file only with leave, so it is no way around a sandbox."""

import asyncio
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from safepark.canonical import fingerprint
from safepark.core.model.proof import GateAuthority
from safepark.core.model.run import Run
from safepark.core.rules.kinds import is_loopback
from safepark.engine import Engine
from safepark.errors import invalid
from safepark.gates.privacy import private_paths
from safepark.host.paths import is_inside
from safepark.host.snapshots.checkout import checkout_of
from safepark.text import command_line, masked_arguments, shown, within

GITHUB_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")


class Permit(NamedTuple):
    kind: Literal["command", "host", "file", "review"]
    what: str
    question: str
    subject: dict[str, Any]
    key: str


class Unpermitted(Exception):
    """An operation turns this into a request to a person and a `needs_approval` refusal."""

    def __init__(self, permit: Permit) -> None:
        super().__init__(permit.question)
        self.permit = permit


async def permit_command(engine: Engine, run: Run, argv: Sequence[str], use: Literal["gate", "probe"]) -> GateAuthority:
    line = command_line(argv)
    where = "on a copy in its own sandbox" if use == "gate" else "outside the agent's sandbox"
    question = (
        f"May safepark run `{line}` as a {use} in {_place(run)}, {where}, now and "
        "later? That also allows any workspace code it runs, which the agent can edit."
    )
    if use == "gate":
        question += " Passing it will count as proof of the work."
    subject = {"argv": list(argv)}
    permit = Permit(
        "command", f"running {line}", question, subject, fingerprint(use, run.project or run.workspace, list(argv))
    )
    if await _approved(engine, run, lambda place: fingerprint(use, place, list(argv))):
        return "approved_command"
    if any(_matches(shlex.split(pattern), argv) for pattern in engine.settings_for(run).allow_commands):
        return "allowed_pattern"
    if masked_arguments(argv) != list(argv):  # A person could not be shown all that they would allow.
        raise invalid("command", "it holds a credential, which would be stored; let it read that from a file")
    raise Unpermitted(permit)


async def permit_host(engine: Engine, run: Run, host: str, port: int | None, credential: str | None = None) -> None:
    """A credential is tied to its hosts, or an agent could have any variable sent to a server of its own."""
    settings, host = engine.settings_for(run), host.lower()
    allowed = is_loopback(host) or _listed(host, port, settings.allow_hosts)
    if credential:
        api = urlsplit(settings.github_api)
        is_github = credential in GITHUB_TOKENS and (host, port) == (api.hostname, api.port)
        allowed = allowed and (is_github or _listed(host, port, settings.credentials.get(credential, [])))
    if allowed:
        return
    address = host + within(":", port)
    what = f"contacting {address}" + within(" with the value of $", credential)
    subject = {"host": address}
    if credential:
        subject["credential"] = credential
    permit = Permit(
        "host",
        what,
        f"Do you allow {what}, for probes in {_place(run)}?",
        subject,
        fingerprint(run.project or run.workspace, subject),
    )
    if not await _approved(engine, run, lambda place: fingerprint(place, subject)):
        raise Unpermitted(permit)


async def own_folders(run: Run, started_in: str | None) -> list[str]:
    """An agent can name any folder as its workspace, so that counts only if it is a checkout or the client's."""
    if run.token:  # Its roots have confined that choice, and the server's temporary folder is not its own.
        return list(filter(None, [run.top]))
    project = (await asyncio.to_thread(checkout_of, run.workspace)).top if run.workspace else None
    temporary = [tempfile.gettempdir(), *(["/tmp"] if sys.platform == "darwin" else [])]
    return [*filter(None, [started_in, project]), *map(os.path.realpath, temporary)]


async def permit_file(engine: Engine, run: Run, path: str, own: Sequence[str]) -> str:
    """Return its real path, which must then be opened with no link followed."""
    real = os.path.realpath(path)
    private = [os.path.realpath(os.path.expanduser("~")), str(engine.home), *private_paths(os.environ)]
    if _depth(real, own) > _depth(real, private) or is_inside(real, engine.settings_for(run).allow_paths):
        return real
    subject = {"file": shown(real)}
    if await _approved(engine, run, lambda place: fingerprint(place, subject)):
        return real
    question = f"May safepark read {shown(real)} for the agent in {_place(run)}? It can then find out what is in it."
    key = fingerprint(run.project or run.workspace, subject)
    raise Unpermitted(Permit("file", f"reading {shown(real)}", question, subject, key))


def _depth(path: str, folders: Sequence[str]) -> int:
    """The nearest folder counts, since a project lies in the home folder, and that may lie in the temporary one."""
    return max((len(each) for each in folders if is_inside(path, [each])), default=0)


def _listed(host: str, port: int | None, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in (host, f"{host}:{port}"))


def _matches(pattern: Sequence[str], argv: Sequence[str]) -> bool:
    """Word by word, so that one argument cannot pass for two; a last `*` stands for any further arguments."""
    if pattern[-1] == "*":
        pattern, argv = pattern[:-1], argv[: len(pattern) - 1]
    return len(pattern) == len(argv) and all(map(fnmatchcase, argv, pattern))


def _place(run: Run) -> str:
    return f"{run.project or run.workspace} and its worktrees" if run.workspace else "this run"


async def _approved(engine: Engine, run: Run, key_in: Callable[[str | None], str]) -> bool:
    """For the repository or, as release 0.1.0 kept it, for this very worktree."""
    for place in dict.fromkeys([run.project or run.workspace, run.workspace]):
        if any(request.key == key_in(place) for request in run.requests_with("approved")):
            return True
        if place and await engine.log.is_approved_in(run.host, place, key_in(place)):
            return True
    return False
