"""Who is on the other end of a stdio server."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from safepark import markers
from safepark.checks.caller import Caller, new_session, supervised_attempts
from safepark.clients import CLIENTS, client_named
from safepark.clients.command import AgentCommand
from safepark.core.model.run import Actor, Conversation, Owner
from safepark.engine import Engine
from safepark.home.activity import caller_of, find_caller
from safepark.home.notes import Current, has_moved_on, hint, session_of
from safepark.host.paths import usable_workspace
from safepark.host.processes.commands import observed_command
from safepark.host.processes.identity import ancestors, client_process, identify, parent_of, pid_of
from safepark.host.processes.table import process_table
from safepark.text import shown


class LocalCallers:
    def __init__(self, engine: Engine) -> None:
        self._home = str(engine.home)
        self._folder = os.getcwd()
        self._workspace = usable_workspace(self._folder)
        self._session = new_session()
        self._client = _client(engine)
        self._hosts = list(filter(None, [self._client, parent_of(self._client)]))  # by which hooks announce a call
        self._run_id = os.environ.get(markers.RUN)
        self._inherited = _conversation_in_environment()
        self._origin = cache(self._observe)
        self._attempts: dict[str, dict[str, int]] = {}

    def identify(self, meta: Mapping[str, Any], client_name: str, arguments: object = None) -> Caller:
        conversation = self._conversation(meta, arguments or {})
        if conversation:
            owner = Owner(kind="conversation", id=conversation.id, process=self._client)
            origin = partial(self._origin, conversation.client, conversation.id)
        else:
            owner, origin = self._session, partial(self._origin, "", None)
        workspace = self._workspace
        if conversation and conversation.cwd and client_named(conversation.client).shares_a_process:
            workspace = usable_workspace(conversation.cwd)
        caller = Caller(
            actor=Actor(kind="agent", name=client_name, channel="mcp"),
            owner=owner,
            conversation=conversation,
            workspace=workspace,
            run_id=self._run_id,
            attempts=self._attempts.setdefault(owner.id, supervised_attempts()),
            claim=owner.id,
            origin=origin,
        )
        return self._as_sub_agent(caller, meta)

    def _as_sub_agent(self, caller: Caller, meta: Mapping[str, Any]) -> Caller:
        """Its hook has noted the call just before."""
        above = caller.conversation
        call_id = above and meta.get(client_named(above.client).call_meta)
        agent = above and call_id and caller_of(self._home, above.id, call_id)
        if not (above and agent):
            return caller
        session = session_of(self._home, agent)
        own = {
            "id": agent,
            "within": above.id,
            "cwd": shown(session.cwd) or None,
            "transcript": shown(session.transcript) or None,
        }
        return replace(
            caller,
            owner=Owner(kind="conversation", id=agent, process=self._client),
            conversation=above.model_copy(update=own),
            workspace=session.worktree or caller.workspace,
            run_id=None,
            claim=agent,
            origin=None,
        )

    def _observe(self, client: str, conversation_id: str | None) -> AgentCommand:
        return observed_command(client_named(client), conversation_id, self._client)

    def _conversation(self, meta: Mapping[str, Any], arguments: object) -> Conversation | None:
        announced = (find_caller(self._home, each, arguments) for each in self._hosts)
        client, known = conversation_in(meta) or next(filter(None, announced), None) or self._inherited
        # Some clients name their conversation to hooks only, and a variable is stale once they move to another.
        if not known or has_moved_on(self._home, self._client, str(known)):
            current = hint(self._home, Current, self._client or "")
            client, known = (current.client, current.id) if current else ("", None)
        if not (isinstance(known, str) and known.isprintable() and known[:1].isalnum()):
            return None
        session = session_of(self._home, known)
        return Conversation(
            client=client,
            id=known[:200],
            process=self._client,
            cwd=shown(session.cwd or self._folder),
            transcript=shown(session.transcript) or None,
        )


def conversation_in(meta: Mapping[str, Any]) -> tuple[str, Any] | None:
    """The client, and the conversation's id, where a call names them."""
    for client in CLIENTS.values():
        if client.conversation_meta and meta.get(client.conversation_meta):
            return client.name, meta[client.conversation_meta]
    return None


def _conversation_in_environment() -> tuple[str, str | None]:
    for client in CLIENTS.values():
        if os.environ.get(client.conversation_variable):
            return client.name, os.environ[client.conversation_variable]
    return "", None


def _client(engine: Engine) -> str | None:
    """A script in the agent's shell, such as Inspector, is not the client: the agent's own process is."""
    nearest = client_process()
    for client in CLIENTS.values():
        pid, variable = os.environ.get(client.pid_variable, ""), client.conversation_variable
        if nearest and pid.isdecimal() and int(pid) in ancestors():
            inherited = process_table(engine.settings).markers(pid_of(nearest))
            if inherited.get(variable) == os.environ.get(variable):
                return identify(int(pid))
    return nearest
