"""These hooks see a conversation start and end, and each of its prompts and stops."""

import json
import os
import sys
import time
from typing import Any

from safepark import markers
from safepark.clients.adapter import Client
from safepark.home import DATABASE_FILE, SETTINGS_FILE
from safepark.home.activity import note_caller
from safepark.home.notes import (
    WAKE_PREFIX,
    Current,
    Hold,
    Lifted,
    Session,
    Stall,
    drop_note,
    hint,
    session_of,
    write_note,
)
from safepark.host.paths import usable_workspace
from safepark.host.processes.identity import client_process, parent_of, pid_of, ticks_now, unless_unreadable
from safepark_server.hooks import stalls

Answer = dict[str, Any] | None
_OUR_OWN_PROMPTS = (WAKE_PREFIX, "safepark: run ")


def answer_event(home: str, client: Client, moment: str | None, event: dict[str, Any]) -> Answer:
    conversation_id = event["session_id"]
    if moment in ("start", "prompt", "answered", "stop"):
        drop_note(home, Stall, conversation_id)
    if moment == "start":
        session = _introduce(home, client, event)
        _tell_supervisor(home, session)
        _note_baseline(home, session._replace(mode=event.get("permission_mode") or session.mode))
        return _add_context(home, client, event)
    session = hint(home, Session, conversation_id) or _introduce(home, client, event)
    if (event.get("permission_mode") or session.mode) != session.mode and "agent_id" not in event:
        session = session._replace(mode=event["permission_mode"])
        write_note(home, conversation_id, session)
    if moment == "prompt":
        return _on_prompt(home, client, session, event)
    if moment == "stop":
        return _on_stop(home, client, session, event)
    if moment == "before_compaction":  # No context is taken here, so it goes with the next prompt.
        if not (client.foretells_compaction and event.get("trigger") == "auto"):
            session = session._replace(compacted_at=time.time())
        write_note(home, conversation_id, session._replace(compacted=True))
    elif moment == "end":
        write_note(home, conversation_id, session._replace(ended=True))
        stalls.on_end(home, client, session)
    elif moment == "failure":
        stalls.on_failure(home, client, session, event)
    elif moment == "retrying":
        stalls.on_retry(home, client, session, event)
    elif moment in ("asking", "notice"):
        stalls.on_question(home, client, session, event, is_shown=moment == "notice")
    return None


def announce_call(home: str, client: Client, event: dict[str, Any]) -> None:
    """Tell the server which conversation is about to call it."""
    process = client_process() or ""
    if session_of(home, event["session_id"]).process != process:
        _introduce(home, client, event)  # It was reopened, or began before the hooks were set up.
    host = parent_of(process) if client.hooks_run_apart else process
    note_caller(home, host or "", event.get("tool_input") or {}, client.name, event["session_id"])


def _on_prompt(home: str, client: Client, session: Session, event: dict[str, Any]) -> Answer:
    prompt = event.get("prompt", "")
    if _was_typed(client, session, prompt):
        session = session._replace(typed_at=time.time())
        if session.is_unattended and not session.prompt:  # It is the objective, should it come to need a run.
            session = session._replace(prompt=prompt[:2000])
        _lift_hold(home, session.id)
    write_note(home, session.id, session._replace(compacted=False))
    if session.is_unattended:  # A client may name its permission mode only now.
        _note_baseline(home, session)
    return _add_context(home, client, event) if session.compacted else None


def _lift_hold(home: str, conversation_id: str) -> None:
    hold = hint(home, Hold, conversation_id)
    if hold:
        # What the conversation starts from now on is the person's business, and not the run's.
        write_note(home, conversation_id, Lifted(hold.run_id, hold.attempt, ticks_now()))
    drop_note(home, Hold, conversation_id)


def _was_typed(client: Client, session: Session, prompt: str) -> bool:
    if os.environ.get(markers.WOKEN_RUN) or prompt in json.loads(session.scheduled):
        return False
    return not any(text in prompt for text in (*_OUR_OWN_PROMPTS, *client.automatic_prompts))


def _on_stop(home: str, client: Client, session: Session, event: dict[str, Any]) -> Answer:
    scheduled = json.dumps(client.scheduled_prompts(event))  # When one arrives, nothing tells it from a person's.
    if scheduled != session.scheduled:
        write_note(home, session.id, session._replace(scheduled=scheduled))
    if not session.headless and scheduled == "[]" and not client.has_jobs(event):
        stalls.on_idle(home, session, event)
    is_alone = session.is_unattended or markers.RUN in os.environ
    follow_agent(home, event)
    if not (is_alone and has_store(home)):
        return None
    from safepark_server.hooks.runs import reminder, save_if_waiting

    save_if_waiting(home, session.id)
    reason = None if event.get("stop_hook_active") else reminder(home, session.id)
    answer = client.hold_stop(reason) if reason else None
    if answer:
        drop_note(home, Stall, session.id)
    return answer


def _introduce(home: str, client: Client, event: dict[str, Any]) -> Session:
    """Tell this client's MCP server, and the watcher, which conversation it holds."""
    conversation_id, process = event["session_id"], client_process() or ""
    argv, on_terminal = _how_started(process)
    earlier, cwd = session_of(home, conversation_id), event.get("cwd") or os.getcwd()
    if event.get("source") == "compact":  # It keeps its schedule, and its folder wherever the shell is.
        session = earlier._replace(cwd=earlier.cwd or cwd, started=earlier.started or time.time())
        session = session._replace(compacted_at=time.time(), compacted=False, ended=False)
    else:
        session = Session(conversation_id, cwd=cwd, started=time.time(), mode=earlier.mode)
        session = session._replace(
            beginning=earlier.beginning, began_in=earlier.began_in, compacted_at=earlier.compacted_at
        )
    # On a resume, Gemini CLI names a transcript that it then discards.
    transcript = earlier.transcript if os.path.exists(earlier.transcript) else event.get("transcript_path") or ""
    is_headless = not client.is_attended(argv, on_terminal)
    session = session._replace(client=client.name, process=process, transcript=transcript, headless=is_headless)
    write_note(home, conversation_id, session)
    if not (client.conversation_meta or client.names_calls_to_hooks):  # Otherwise each call is told apart.
        before = hint(home, Current, process)
        has_switched = before is not None and (before.switched or event.get("source") in ("clear", "resume", "fork"))
        write_note(home, process, Current(conversation_id, client.name, has_switched))
    if client.may_tag(argv) and markers.RUN not in os.environ:  # Under a supervisor, its jobs have the run's tag.
        markers.set_limit_tag(pid_of(process), markers.conversation_tag(home, conversation_id))
    return session


def _tell_supervisor(home: str, session: Session) -> None:
    run_id = os.environ.get(markers.RUN)
    if run_id and markers.WOKEN_RUN not in os.environ and has_store(home):  # A woken one says so by resuming.
        from safepark_server.hooks.runs import bind_to_supervisor

        bind_to_supervisor(home, run_id, session)


def _note_baseline(home: str, session: Session) -> None:
    """It is noted now, in case the conversation comes to have a run. Under a supervisor, it has one."""
    workspace, is_saved = (
        usable_workspace(session.cwd),
        json.loads(session.beginning or "{}").keys() & {"saved", "files"},
    )
    is_wanted = not is_saved if session.is_unattended else not session.beginning and has_store(home)
    if workspace and is_wanted and markers.RUN not in os.environ:
        from safepark_server.hooks.runs import baseline_of

        baseline = baseline_of(home, workspace, session.is_unattended)
        latest = hint(home, Session, session.id) or session
        write_note(home, session.id, latest._replace(beginning=baseline, began_in=workspace))


def follow_agent(home: str, event: dict[str, Any]) -> None:
    """A client may take its conversation into a worktree at any time."""
    folder = event.get("cwd") or ""
    if "agent_id" not in event and folder != session_of(home, event["session_id"]).cwd and has_store(home):
        from safepark_server.hooks.runs import follow_conversation

        follow_conversation(home, event["session_id"], folder)


def _how_started(process: str) -> tuple[list[str], bool]:
    """Return the client's command line, and whether it has a terminal."""
    import psutil

    with unless_unreadable():
        client = psutil.Process(pid_of(process))
        if sys.platform == "win32":  # where that cannot be seen
            return client.cmdline(), True
        return client.cmdline(), client.terminal() is not None
    return [], False


def is_attended(client: Client, process: str | None) -> bool:
    return client.is_attended(*_how_started(process or ""))


def has_store(home: str) -> bool:
    return any(os.path.exists(os.path.join(home, name)) for name in (DATABASE_FILE, SETTINGS_FILE))


def _add_context(home: str, client: Client, event: dict[str, Any]) -> Answer:
    if not has_store(home):
        return None
    from safepark_server.hooks.runs import workspace_news

    news = workspace_news(home, event.get("cwd") or os.getcwd(), event["session_id"])
    if news is None:
        return None
    return client.add_context(event, news)
