"""The hooks that see a conversation stall: on its model API, on a question, or for want of a prompt.

They leave a note for the watcher. The conversation's next prompt or tool call removes it.
"""

import json
import os
import time
from contextlib import suppress
from typing import Any

from safepark import markers
from safepark.clients.adapter import Client
from safepark.clients.failures import UNREADABLE
from safepark.clients.options import Start
from safepark.home.notes import is_unattended, read_note, write_note


def on_failure(home: str, client: Client, session: dict[str, str], event: dict[str, Any]) -> None:
    kind, said = client.failure_in(event), event.get("last_assistant_message") or event["error"]
    if kind is None:  # waiting cannot mend it
        _note(home, session, "shown", f"its last request failed. {said}")
    else:
        _note(home, session, "failure", said, kind)
    _open_run(home, client, session)


def on_end(home: str, client: Client, session: dict[str, str]) -> None:
    """Most clients have no hook for a failure, and one that exits after it may end that hook early."""
    if "headless" not in session:
        return
    has_failed = "failure" in (read_note(home, "stall", session["id"]) or {})
    with suppress(*UNREADABLE):
        start = Start(session["cwd"], os.environ, transcript=session.get("transcript"))
        has_failed = has_failed or bool(client.api_failure(start, float(session["started"])))
    if has_failed:
        _open_run(home, client, session)


def on_question(home: str, client: Client, session: dict[str, str], event: dict[str, Any], is_shown: bool) -> None:
    question = client.question_in(event)
    if question is None:
        return
    if "headless" in session:
        write_note(home, "session", session["id"], session | {"denied": question[:2000]})
    elif is_shown:
        earlier = read_note(home, "stall", session["id"]) or {}
        if "asking" in earlier:  # which says more of what is asked
            write_note(home, "stall", session["id"], earlier | {"shown": "yes"})
        elif "failure" not in earlier:
            _note(home, session, "shown", question)
        _open_run(home, client, session)
    else:
        _note(home, session, "asking", question)


def on_idle(home: str, session: dict[str, str], event: dict[str, Any]) -> None:
    _note(home, session, "idle", event.get("last_assistant_message") or event.get("prompt_response") or "")


def _note(home: str, session: dict[str, str], what: str, said: str, value: str = "yes") -> None:
    write_note(home, "stall", session["id"], {what: value, "said": said[:2000], "at": str(time.time())})


def _open_run(home: str, client: Client, session: dict[str, str]) -> None:
    """In a process of its own, since a client that is closing gives its hooks a second or two."""
    if markers.RUN in os.environ or not is_unattended(session):
        return
    from dataclasses import asdict
    from pathlib import Path

    from safepark.host.origin import Origin, command_of
    from safepark.host.processes.commands import PausedLaunch, own_module

    argv, environment = command_of(session["process"])
    is_nested = client.split_command(argv) and any(map(environment.get, (*markers.CONVERSATION, *markers.IN_SHELL)))
    if is_nested:  # the agent that started it will see it fail
        return
    origin = Origin.observe(client, session["id"], session["process"])
    log, environment = Path(home, "logs", "hooks.log"), origin.environment | {"SAFEPARK_HOME": home}
    with PausedLaunch(own_module("safepark_server.hooks.opening"), home, log, environment) as launch:
        launch.go(json.dumps([session, asdict(origin)]))
