"""The one guard on operator commands: none runs inside an agent's process.

It stops mistakes and shortcuts. It is no barrier to an agent with an unrestricted shell under the user's account.
"""

import getpass
import os
from collections.abc import Iterator, Mapping

from safepark import markers
from safepark.clients import CLIENTS
from safepark.core.model.run import Actor, Run
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.home import home_folder, user_id
from safepark.host.processes.identity import ancestors
from safepark.host.processes.table import process_table
from safepark.remedies import Remedy


async def require_person(engine: Engine, command: str) -> Actor:
    evidence = await _agent_evidence(engine)
    if evidence:
        raise Refusal(
            "forbidden",
            f"`safepark {command}` is for a person, and this is an agent's process ({evidence}).",
            Remedy("leave_it_to_a_person"),
        )
    try:
        name = behind_sudo() or getpass.getuser()
    except (KeyError, OSError):
        name = f"uid {user_id()}"
    return Actor(kind="person", name=name, channel="terminal" if os.isatty(0) else "command line")


def behind_sudo() -> str:
    """Return the account of the person who has become another, if that is known."""
    name = os.environ.get("SUDO_USER", "")
    return "" if name == "root" else name


def refuse_own_signal(engine: Engine, run: Run) -> None:
    home = str(engine.home)
    names = [run.id, *(conversation.id for conversation in run.conversations)]
    marked = any(
        environment.get(marker) in names
        for environment in (os.environ, *_ancestor_environments(engine))
        for marker in (markers.RUN, markers.WOKEN_RUN, *markers.CONVERSATION)
    )
    if marked or markers.read_limit_tag(os.getpid()) == markers.limit_tag(home, run.id):
        raise Refusal(
            "forbidden",
            f"This process belongs to run {run.id}, and a run cannot signal itself.",
            Remedy("await_your_job_otherwise"),
        )


async def _agent_evidence(engine: Engine) -> str | None:
    home = str(engine.home)
    harmless = _set_by_an_editor(engine)
    telling = [name for name in markers.AGENT if name not in harmless]
    marker = next((name for name in telling if os.environ.get(name)), None)
    if marker:
        return f"{marker} is set"
    if markers.is_tag_of(home, markers.read_limit_tag(os.getpid())):
        return "it descends from a run's job"
    # Unsetting a variable does not clear it from the shell above. A marker from another home is no concern.
    for environment in _ancestor_environments(engine):
        for marker in filter(environment.get, telling):
            value = environment[marker]
            known = await engine.log.find(value) or await engine.log.runs(conversation=value, limit=1)
            if known or home_folder(environment) == home:
                return f"a parent process has {marker} set"
    return None


def _set_by_an_editor(engine: Engine) -> list[str]:
    """Markers that mean nothing on a terminal which their client did not start."""
    if not os.isatty(0):
        return []
    above = list(filter(None, map(process_table(engine.settings).read, ancestors())))
    idle = [client for client in CLIENTS.values() if not any(client.split_command(each.argv) for each in above)]
    return [name for client in idle for name in client.editor_variables]


def _ancestor_environments(engine: Engine) -> Iterator[Mapping[str, str]]:
    table = process_table(engine.settings)
    return (table.markers(pid) for pid in ancestors())
