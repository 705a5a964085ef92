"""`safepark hook`. It runs before every shell and edit call, so the common path imports next to nothing."""

from __future__ import annotations

import json
import sys

from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.home import home_folder
from safepark.sightings.agents import sub_agents_id
from safepark_server.hooks import around_tools
from safepark_server.hooks.watching import watch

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
        if "--rewake" in arguments:
            from safepark_server.hooks.rewake import rewake

            return rewake(home, client, event)
        answer = _answer(home, client, moment, event)
        if answer:
            print(json.dumps(answer))
    except Exception as error:
        print(f"safepark hook: {error!r}", file=sys.stderr)
    return 0


def _answer(home: str, client: Client, moment: str | None, event: dict[str, Any]) -> dict[str, Any] | None:
    agent = event["session_id"]
    if client.call_meta and event.get("agent_id"):
        agent = sub_agents_id(agent, event["agent_id"])
    if moment == "before_tool":
        return around_tools.before_tool(home, client, event, agent)
    if moment == "after_tool":
        return around_tools.after_tool(home, client, event, agent)
    from safepark_server.hooks import session, sub_agents

    if moment in ("prompt", "stop", "failure", "end", "agent_stop"):
        around_tools.note_idle(home, client, event, agent)
    watch(home, client, moment, event, agent)
    if moment == "agent_start":
        return sub_agents.on_start(home, client, event, agent)
    if moment == "agent_stop":
        sub_agents.on_stop(home, event, agent)
        return None
    return session.answer_event(home, client, moment, event)


def _client(arguments: list[str], event: dict[str, Any]) -> Client:
    """The one that is named; else the one whose signs the event bears; else the first that has such an event."""
    named = [CLIENTS[word] for word in arguments if word in CLIENTS]
    by_signs = [client for client in CLIENTS.values() if client.sent(event)]
    by_event = [client for client in CLIENTS.values() if event["hook_event_name"] in client.hook_events]
    return [*named, *by_signs, *by_event, Client()][0]
