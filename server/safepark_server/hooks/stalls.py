"""These hooks see a conversation stall: on its model API, on a question, or for want of a prompt.

They leave a note for the watcher. The conversation's next prompt or tool call removes it.
"""

import json
import os
import shlex
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safepark import markers
from safepark.clients.adapter import Client
from safepark.clients.command import AgentCommand
from safepark.home.client_records import reading_records
from safepark.home.notes import Session, Stall, hint, write_note


def on_failure(home: str, client: Client, session: Session, event: dict[str, Any]) -> None:
    kind, said = client.failure_in(event), event.get("last_assistant_message") or event["error"]
    if kind is None:  # Waiting cannot mend it.
        write_note(home, session.id, _stall(f"its last request failed. {said}")._replace(shown=True))
    else:
        write_note(home, session.id, _stall(said)._replace(failure=kind))
    _open_run(home, client, session)


def on_retry(home: str, client: Client, session: Session, event: dict[str, Any]) -> None:
    write_note(home, session.id, _stall(event["error"])._replace(retrying=client.failure_in(event) or ""))


def on_end(home: str, client: Client, session: Session) -> None:
    """Most clients have no hook for a failure, and one that exits after it may end that hook early."""
    if not session.headless:
        return
    stall = hint(home, Stall, session.id)
    has_failed = bool(stall and stall.failure)
    with reading_records(home, client.name):
        command = AgentCommand(
            [], session.cwd, os.environ, conversation=session.id, transcript=session.transcript or None
        )
        failure = client.api_failure(command, session.started)
        has_failed = has_failed or (failure is not None and failure.kind != "refused")
    if has_failed:
        _open_run(home, client, session)


def on_question(home: str, client: Client, session: Session, event: dict[str, Any], is_shown: bool) -> None:
    question = client.question_in(event)
    if question is None:
        return
    if session.headless:
        grant = client.grant_for(event.get("tool_name") or "", (event.get("tool_input") or {}).get("command") or "")
        write_note(home, session.id, session._replace(denied=question[:2000], grant=shlex.join(grant)[:2000]))
    elif is_shown:
        earlier = hint(home, Stall, session.id)
        if earlier and earlier.asking:  # That says more of what is asked.
            write_note(home, session.id, earlier._replace(shown=True))
        elif not (earlier and earlier.failure):
            write_note(home, session.id, _stall(question)._replace(shown=True))
        _open_run(home, client, session)
    else:
        write_note(home, session.id, _stall(question)._replace(asking=True))


def on_idle(home: str, session: Session, event: dict[str, Any]) -> None:
    said = event.get("last_assistant_message") or event.get("prompt_response") or ""
    write_note(home, session.id, _stall(said)._replace(idle=True))


def _stall(said: str) -> Stall:
    return Stall(time.time(), said[:2000])


def _open_run(home: str, client: Client, session: Session) -> None:
    """Another process does it, since a client that is closing gives its hooks a second or two."""
    if markers.RUN in os.environ or not session.is_unattended:
        return
    from safepark.host.processes.commands import PausedLaunch, command_of, observed_command, own_module

    argv, environment = command_of(session.process)
    is_nested = client.split_command(argv) and any(map(environment.get, (*markers.CONVERSATION, *markers.IN_SHELL)))
    if is_nested:  # The agent that started it will see it fail.
        return
    origin = observed_command(client, session.id, session.process)
    log, environment = Path(home, "logs", "hooks.log"), {**origin.environment, "SAFEPARK_HOME": home}
    with PausedLaunch(own_module("safepark_server.hooks.opening"), home, log, environment) as launch:
        launch.go(json.dumps([session, asdict(origin)]))
