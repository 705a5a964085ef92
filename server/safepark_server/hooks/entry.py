"""`safepark hook`. It runs before every shell and edit call, so the common path imports next to nothing."""

from __future__ import annotations

import json
import sys

from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.home import home_folder
from safepark_server.hooks.containers import note_command, note_last_command_ended

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def run_hook(arguments: list[str]) -> int:
    """Whatever goes wrong, the client hears nothing and goes on."""
    try:
        event = json.loads(sys.stdin.buffer.read())
        home, client = home_folder(), _client(arguments, event)
        moment = client.hook_events.get(event["hook_event_name"])
        # Some editors run the hooks that they find in another client's settings.
        client = next((each for each in CLIENTS.values() if each.ran_as(client, event)), client)
        event.setdefault("session_id", event.get("conversation_id"))
        if moment == "before_tool":
            answer = _before_tool(home, client, event)
        elif "--rewake" in arguments:
            from safepark_server.hooks.rewake import rewake

            return rewake(home, client, event)
        else:
            from safepark_server.hooks.session import answer_event

            if moment in ("stop", "prompt", "end"):
                note_last_command_ended(home, event)
            answer = answer_event(home, client, moment, event)
        if answer:
            print(json.dumps(answer))
    except Exception as error:
        print(f"safepark hook: {error!r}", file=sys.stderr)
    return 0


def _before_tool(home: str, client: Client, event: dict[str, Any]) -> dict[str, Any] | None:
    from safepark_server.hooks.hold import before_tool

    denial = before_tool(home, client, event)
    if denial is None:
        note_last_command_ended(home, event)
        note_command(home, event)
    return denial


def _client(arguments: list[str], event: dict[str, Any]) -> Client:
    """The one that is named; else the one whose signs the event bears; else the first that has such an event."""
    named = [CLIENTS[word] for word in arguments if word in CLIENTS]
    by_signs = [client for client in CLIENTS.values() if client.sent(event)]
    by_event = [client for client in CLIENTS.values() if event["hook_event_name"] in client.hook_events]
    return [*named, *by_signs, *by_event, Client()][0]
