"""A sub-agent's start and end. It gets a conversation's note of its own and, if its parent has a run, a child run."""

import os
import time
from typing import Any

from safepark.clients.adapter import Client
from safepark.home.notes import read_note, write_note
from safepark.host.processes.identity import client_process
from safepark_server.hooks.session import has_store


def on_start(home: str, client: Client, event: dict[str, Any], agent: str) -> dict[str, Any] | None:
    session = introduce(home, client, event, agent)
    if not has_store(home):
        return None
    from safepark_server.hooks.runs import open_child

    opened = open_child(home, session)
    if opened is None:
        return None
    run_id, news = opened
    write_note(home, "session", agent, session | {"run": run_id})
    return client.add_context(event, news)


def introduce(home: str, client: Client, event: dict[str, Any], agent: str) -> dict[str, str]:
    above = read_note(home, "session", event["session_id"]) or {}
    cwd = os.path.realpath(event.get("cwd") or os.getcwd())
    session = {"client": client.name, "id": agent, "within": event["session_id"], "kind": event.get("agent_type") or ""}
    session |= {"process": above.get("process") or client_process() or "", "cwd": cwd, "started": str(time.time())}
    session["transcript"] = client.sub_agents_transcript(event.get("transcript_path") or "", event["agent_id"])
    if cwd != os.path.realpath(above.get("cwd", cwd)) and os.path.isfile(os.path.join(cwd, ".git")):
        session["worktree"] = cwd
    write_note(home, "session", agent, session)
    return session


def on_stop(home: str, event: dict[str, Any], agent: str) -> None:
    session = read_note(home, "session", agent)
    if session is None:  # a compaction ends in the same event
        return
    write_note(
        home, "session", agent, session | {"ended": "yes", "said": (event.get("last_assistant_message") or "")[:2000]}
    )
    if has_store(home):
        from safepark_server.hooks.runs import close_children

        close_children(home, agent)
