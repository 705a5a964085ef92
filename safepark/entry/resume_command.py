"""This module brings the same agent back: its account, folder, model, plugins and restrictions."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from safepark import markers
from safepark.checks.caller import Caller
from safepark.clients import CLIENTS, client_named
from safepark.clients.command import AgentCommand
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.home.commands import load_origin, save_origin
from safepark.home.files import DamagedFile
from safepark.home.notes import Session, has_left, read_note
from safepark.host.processes.identity import ancestors, is_alive
from safepark.host.processes.table import process_table
from safepark.text import name_some


def keep_origin(engine: Engine, caller: Caller, run_id: str, run: Run | None) -> bool:
    """Note how the caller was started, if it is the one that works on the run, or is about to open it.

    A loop's origin is its supervisor's, and a wake's is that of the first launch.
    """
    if caller.origin is None:
        return False
    if run and (run.state == "finished" or run.running_loop or not engine.is_host_of(run)):
        return False
    conversation = run.conversation if run else caller.conversation
    if conversation:
        is_its_agent = caller.conversation is not None and caller.conversation.id == conversation.id
    else:
        is_its_agent = bool(engine.settings.wake.command) and (run is None or caller.owns(run))
    if is_its_agent:
        note_origin(engine, run_id, caller.origin())
    return is_its_agent


def note_origin(engine: Engine, run_id: str, command: AgentCommand) -> None:
    """Its secrets are kept only while waking is switched on."""
    wake, earlier = engine.settings.wake, None
    with suppress(DamagedFile):  # This mends it.
        earlier = load_origin(engine.home, run_id)
    if earlier and earlier.conversation == command.conversation and _is_a_wake_of(engine, run_id):
        return
    if not (wake.conversation or wake.command):
        command = command.without_secrets(salt=f"{engine.home} {run_id}")
    if command != earlier:
        save_origin(engine.home, run_id, command)


def _is_a_wake_of(engine: Engine, run_id: str) -> bool:
    """This process's ancestors are asked too, since some clients keep the marker from their servers."""
    table = process_table(engine.settings)
    environments = (os.environ, *map(table.markers, ancestors()[:3]))
    return any(each.get(markers.WOKEN_RUN) == run_id for each in environments)


class Agent:
    """This is a run's agent as this host last saw it. Its origin and its conversation's note are read once.

    A supervisor knows how it `started` the agent, and needs no origin. A person has given it that command's grants.
    """

    def __init__(self, engine: Engine, run: Run, started: AgentCommand | None = None) -> None:
        self._engine, self._run = engine, run
        self._conversation = run.conversation
        self.client = client_named(run.conversation.client if run.conversation else "")
        self.damage: str | None = None  # With it, nothing shows that a woken agent would be the same one.
        self._origin, self._is_started = started, started is not None
        self.session: Session | None = None
        try:
            self.session = read_note(engine.home, Session, run.conversation.id) if run.conversation else None
        except DamagedFile as damage:
            self.damage = None if started else str(damage)
        try:
            self._origin = started or load_origin(engine.home, run.id)
        except DamagedFile as damage:
            self.damage = str(damage)

    @property
    def obstacle(self) -> str | None:
        """Say why no route can bring it back as it was."""
        return self.damage and f"{self.damage}; remove that file to go on without its account and restrictions"

    @cached_property
    def command(self) -> AgentCommand:
        """This is how its conversation was started. With no origin, this process's environment is all there is."""
        conversation, session = self._conversation, self.session or Session("")
        assert conversation is not None
        origin = self._origin or AgentCommand([], environment=markers.unmarked())
        is_its_own = origin.client is self.client and origin.conversation in (None, conversation.id)
        return replace(
            origin,
            argv=origin.argv if is_its_own else [],
            folder=conversation.cwd or self._run.workspace or str(self._engine.home),
            environment=origin.environment_given(os.environ),
            conversation=conversation.id,
            transcript=session.transcript or conversation.transcript,
            mode=session.mode or None,
        )

    @property
    def is_open(self) -> bool:
        """The hooks know of a client that has reopened the conversation, or has closed it and lives on."""
        if self._conversation is None:
            return False
        process = (self.session and self.session.process) or self._conversation.process
        return is_alive(process) and not has_left(self._engine.home, process, self._conversation.id)

    @property
    def is_interactive(self) -> bool:
        """Say whether its client stays open after a turn."""
        if self.session:
            return not self.session.headless
        return bool(self.command.argv) and not self.client.is_headless(self.command.arguments)

    def environment(self, by_person: bool = False) -> dict[str, str]:
        """A person who starts it again may just have signed in anew, so their variables fill the gaps."""
        origin = self._origin or AgentCommand([], environment=markers.unmarked())
        environment = origin.environment_given(os.environ)
        if by_person:
            renewed = [*origin.unkept]
            if self._run.outage and self._run.outage.kind == "sign_in":
                renewed += filter(self._is_of_account, os.environ)
            environment |= {name: os.environ[name] for name in renewed if name in os.environ}
        return environment | {"SAFEPARK_HOME": str(self._engine.home)}

    def continued(self, text: str, by_person: bool = False) -> AgentCommand:
        """Build the command that goes on with its conversation once that is closed."""
        started = replace(self.command, environment=self.environment(by_person))
        with_grants = self._engine.settings.wake.permissions == "same" or self._is_started
        command = started.continued(self.client, text, with_grants)
        lost = [name for name in started.unkept if name not in started.environment and self._is_of_account(name)]
        obstacle = self.obstacle or command.obstacle
        if self._origin and self._origin.conversation not in (None, started.conversation):
            obstacle = obstacle or "how its conversation was started was not seen"
        elif lost:
            obstacle = obstacle or f"its {name_some(lost)} was not kept, since waking was off at the time"
        return replace(command, obstacle=obstacle)

    def _is_of_account(self, name: str) -> bool:
        return name in self._engine.settings.wake.pass_env or any(
            name.startswith(client.account_variables) for client in CLIENTS.values()
        )
