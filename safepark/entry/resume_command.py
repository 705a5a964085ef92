"""Bringing the same agent back: its account, folder, model, plugins and restrictions, as the server saw them."""

import os
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from safepark import markers
from safepark.checks.caller import Caller
from safepark.clients import CLIENTS, client_named
from safepark.clients.adapter import Client
from safepark.clients.failures import UNREADABLE
from safepark.clients.options import Carried, Start
from safepark.core.model.run import Conversation, Run
from safepark.engine import Engine
from safepark.home.notes import has_closed, has_moved_on, read_note
from safepark.host.origin import Origin, load_origin
from safepark.host.processes.identity import ancestors, is_alive
from safepark.host.processes.table import process_table
from safepark.text import mask, name_some


def keep_origin(engine: Engine, caller: Caller, run: Run) -> None:
    """Of the caller that works on the run. A loop's is its supervisor's, and a wake's that of the first launch."""
    if caller.origin is None or run.state == "finished" or run.running_loop or not engine.is_host_of(run):
        return
    if run.conversation:
        if caller.conversation and caller.conversation.id == run.conversation.id:
            save_origin(engine, run.id, caller.origin())
    elif engine.settings.wake.command and caller.owns(run):
        save_origin(engine, run.id, caller.origin())


def save_origin(engine: Engine, run_id: str, origin: Origin) -> None:
    """Its secrets are kept only while waking is switched on."""
    wake, earlier = engine.settings.wake, load_origin(engine.home, run_id)
    if earlier and earlier.conversation == origin.conversation and _is_a_wake_of(engine, run_id):
        return
    if not (wake.conversation or wake.command):
        origin = origin.without_secrets(salt=f"{engine.home} {run_id}")
    if origin != earlier:
        origin.save(engine.home, run_id)


def _is_a_wake_of(engine: Engine, run_id: str) -> bool:
    """By this process's ancestors too, since some clients keep the marker from their servers."""
    table = process_table(engine.settings)
    environments = (os.environ, *map(table.markers, ancestors()[:3]))
    return any(each.get(markers.WOKEN_RUN) == run_id for each in environments)


def start_of_conversation(engine: Engine, run: Run, conversation: Conversation) -> Start:
    origin = load_origin(engine.home, run.id) or Origin(markers.unmarked())
    note = read_note(str(engine.home), "session", conversation.id) or {}
    return Start(
        conversation.cwd or run.workspace or str(engine.home),
        origin.completed_from(os.environ),
        origin.arguments if origin.conversation in (None, conversation.id) else [],
        note.get("transcript", conversation.transcript),
        note.get("mode"),
    )


def is_open(engine: Engine, conversation: Conversation) -> bool:
    """The hooks know of a client that reopened the conversation, or closed it and lives on."""
    home = str(engine.home)
    process = (read_note(home, "session", conversation.id) or {}).get("process", conversation.process)
    left = has_closed(home, process, conversation.id) or has_moved_on(home, process, conversation.id)
    return is_alive(process) and not left


def is_interactive(engine: Engine, run: Run, conversation: Conversation) -> bool:
    """Whether its client stays open after a turn."""
    note = read_note(str(engine.home), "session", conversation.id)
    if note:
        return "headless" not in note
    origin = load_origin(engine.home, run.id)
    return bool(origin and origin.program) and not client_named(conversation.client).is_headless(
        start_of_conversation(engine, run, conversation).arguments
    )


def wake_environment(engine: Engine, run: Run, by_person: bool = False) -> dict[str, str]:
    """For a run with no origin, such as one that came over HTTP, this process's own is all there is."""
    origin = load_origin(engine.home, run.id) or Origin(markers.unmarked())
    environment = origin.completed_from(os.environ)
    if by_person:  # who may just have signed in anew
        renewed = [*origin.unkept]
        if run.outage and run.outage.kind == "sign_in":
            renewed += [name for name in os.environ if _is_of_account(engine, name)]
        environment |= {name: os.environ[name] for name in renewed if name in os.environ}
    return environment | {"SAFEPARK_HOME": str(engine.home)}


def _is_of_account(engine: Engine, name: str) -> bool:
    return name in engine.settings.wake.pass_env or any(
        name.startswith(client.account_variables) for client in CLIENTS.values()
    )


class Comeback(NamedTuple):
    """How to continue a run's conversation once it is closed."""

    client: Client
    conversation_id: str
    program: list[str]
    folder: str
    carried: Carried
    obstacle: str | None

    def command(self, text: str) -> list[str]:
        arguments = self.client.wake_closed(self.conversation_id, text)
        return [*self.program, *self.client.with_options(self.carried.options, arguments)]

    def caveats(self) -> list[str]:
        """What the conversation will lack."""
        lines = []
        if self.carried.withheld:
            lines.append(
                f"Once closed, it comes back without {mask(name_some(self.carried.withheld))}, so its tools may be "
                'denied; wake.permissions = "same" would bring that back.'
            )
        if self.carried.unknown:
            lines.append(f"It comes back without {name_some(self.carried.unknown)}, which safepark does not know.")
        return lines


def plan_comeback(engine: Engine, run: Run, environment: Mapping[str, str]) -> Comeback:
    conversation = run.conversation
    assert conversation is not None
    client, start = client_named(conversation.client), start_of_conversation(engine, run, conversation)
    origin = load_origin(engine.home, run.id) or Origin({})
    with_grants = engine.settings.wake.permissions == "same" or run.running_loop is not None
    try:
        carried = client.carry(start, with_grants)
    except UNREADABLE as error:
        carried = Carried(with_grants)
        carried.obstacle = f"the rules that it was started with cannot be read ({error})"
    seen = origin.program if client.split_command(origin.program) else []
    program = _found(seen, start.folder, environment) or _found([client.program], start.folder, environment)
    lost = [name for name in origin.unkept if name not in environment and _is_of_account(engine, name)]
    obstacle = carried.obstacle
    if not os.path.isdir(start.folder):
        obstacle = f"its folder {start.folder} is gone"
    elif not program:
        obstacle = f"{client.program} is not on its PATH"
    elif lost:
        obstacle = f"its {name_some(lost)} was not kept, since waking was off at the time"
    return Comeback(client, conversation.id, program, start.folder, carried, obstacle)


def _found(program: list[str], folder: str, environment: Mapping[str, str]) -> list[str]:
    """With whole paths. Nothing if a part of it is gone, as after an upgrade."""
    if not program:
        return []
    executable, *scripts = program
    if os.sep in executable:
        executable = os.path.join(folder, executable)
    found = shutil.which(executable, path=environment.get("PATH"))
    scripts = [os.path.join(folder, script) for script in scripts]
    if found and all(map(os.path.exists, scripts)):
        return [found, *scripts]
    return []
