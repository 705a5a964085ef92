"""These hooks see a sub-agent start and end. It gets a note of its own and, if its parent has a run, a child run."""

import os
import time
from typing import Any

from safepark.clients.adapter import Client
from safepark.home.notes import Session, hint, session_of, write_note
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
    write_note(home, agent, session._replace(run=run_id))
    return client.add_context(event, news)


def introduce(home: str, client: Client, event: dict[str, Any], agent: str) -> Session:
    above, cwd = session_of(home, event["session_id"]), os.path.realpath(event.get("cwd") or os.getcwd())
    is_apart = cwd != os.path.realpath(above.cwd or cwd) and os.path.isfile(os.path.join(cwd, ".git"))
    session = Session(
        agent,
        client.name,
        process=above.process or client_process() or "",
        cwd=cwd,
        started=time.time(),
        transcript=client.sub_agents_transcript(event.get("transcript_path") or "", event["agent_id"]),
        within=event["session_id"],
        kind=event.get("agent_type") or "",
        worktree=cwd if is_apart else "",
    )
    write_note(home, agent, session)
    return session


def on_stop(home: str, event: dict[str, Any], agent: str) -> None:
    session = hint(home, Session, agent)
    if session is None:  # A compaction ends in the same event.
        return
    write_note(home, agent, session._replace(ended=True, said=(event.get("last_assistant_message") or "")[:2000]))
    if has_store(home):
        from safepark_server.hooks.runs import close_children

        close_children(home, agent)
