"""`safepark hook`. It runs before every shell and edit call, so the common path imports next to nothing."""

import json
import os
import sys
from contextlib import suppress
from typing import Any

from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.clients.config import NAME, Program
from safepark.home import home_folder
from safepark.home.activity import sub_agents_id
from safepark_server.hooks import around_tools
from safepark_server.hooks.watching import watch


def run_hook(arguments: list[str]) -> int:
    """Whatever goes wrong, the client gets no answer and goes on."""
    try:
        event = json.loads(sys.stdin.buffer.read())
        if "--home" in arguments:
            os.environ["SAFEPARK_HOME"] = arguments[arguments.index("--home") + 1]
        home, named = home_folder(), _client(arguments, event)
        # Some clients also run the hooks that they find in another's settings.
        client = next((each for each in CLIENTS.values() if each.ran_as(named, event)), named)
        event = client.translate(event)
        if client is not named and _leaves_it(named, client, event):
            return 0
        moment = (client.hook_events | named.hook_events).get(event["hook_event_name"])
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
    for word in arguments:
        if word in CLIENTS:
            return CLIENTS[word]
    by_signs = [client for client in CLIENTS.values() if client.sent(event)]
    by_event = [client for client in CLIENTS.values() if event["hook_event_name"] in client.hook_events]
    return [*by_signs, *by_event, Client()][0]


def _leaves_it(named: Client, running: Client, event: dict[str, Any]) -> bool:
    """Whether a hook that was set up for another client stays silent, so that no event is answered twice."""
    if named.name != "claude-code":
        return True
    project = event.get("cwd") or ""
    for file in running.files(Program([NAME])):
        for path in (file.user, os.path.join(project, file.project or "")) if file.hooks else ():
            with suppress(OSError), open(path, "rb") as opened:
                if f"hook --client {running.name}".encode() in opened.read():
                    return True
    return False
