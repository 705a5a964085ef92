"""The hooks around a conversation: its start, each prompt, each stop and its end."""

import json
import os
import sys
import time
from contextlib import suppress
from typing import Any

from safepark import markers
from safepark.clients.adapter import Client
from safepark.home import DATABASE_FILE, SETTINGS_FILE
from safepark.home.callers import note_caller
from safepark.home.notes import WAKE_PREFIX, drop_note, is_unattended, read_note, write_note
from safepark.host.processes.identity import client_process, parent_of, pid_of, ticks_now
from safepark_server.hooks import stalls

Answer = dict[str, Any] | None
_OUR_OWN_PROMPTS = (WAKE_PREFIX, "safepark: run ")


def answer_event(home: str, client: Client, moment: str | None, event: dict[str, Any]) -> Answer:
    conversation_id = event["session_id"]
    if moment in ("start", "prompt", "stop"):
        drop_note(home, "stall", conversation_id)
    if moment == "start":
        session = _introduce(home, client, event)
        _tell_supervisor(home, session)
        _note_baseline(home, session)
        return _add_context(home, client, event)
    session = read_note(home, "session", conversation_id) or _introduce(home, client, event)
    if event.get("permission_mode", session.get("mode")) != session.get("mode") and "agent_id" not in event:
        session["mode"] = event["permission_mode"]
        write_note(home, "session", conversation_id, session)
    if moment == "prompt":
        return _on_prompt(home, client, session, event)
    if moment == "stop":
        return _on_stop(home, client, session, event)
    _take_note(home, client, moment, session, event)
    return None


def announce_call(home: str, client: Client, event: dict[str, Any]) -> None:
    """Tell the server which conversation is about to call it."""
    process = client_process() or ""
    if (read_note(home, "session", event["session_id"]) or {}).get("process") != process:
        _introduce(home, client, event)  # it was reopened, or began before the hooks were set up
    host = parent_of(process) if client.hooks_run_apart else process
    note_caller(home, host or "", event.get("tool_input") or {}, client.name, event["session_id"])


def _take_note(home: str, client: Client, moment: str | None, session: dict[str, str], event: dict[str, Any]) -> None:
    if moment == "before_compaction":  # no context is taken here, so it goes with the next prompt
        if not (client.foretells_compaction and event.get("trigger") == "auto"):
            session["compacted_at"] = str(time.time())
        write_note(home, "session", session["id"], session | {"compacted": "yes"})
    elif moment == "end":
        write_note(home, "session", session["id"], session | {"ended": "yes"})
        stalls.on_end(home, client, session)
    elif moment == "failure":
        stalls.on_failure(home, client, session, event)
    elif moment in ("asking", "notice"):
        stalls.on_question(home, client, session, event, is_shown=moment == "notice")


def _on_prompt(home: str, client: Client, session: dict[str, str], event: dict[str, Any]) -> Answer:
    conversation_id, prompt = event["session_id"], event.get("prompt", "")
    if _was_typed(client, session, prompt):
        session["typed_at"] = str(time.time())
        if is_unattended(session):  # it is the objective, should the conversation come to need a run
            session.setdefault("prompt", prompt[:2000])
        _lift_hold(home, conversation_id)
    was_compacted = session.pop("compacted", None)
    write_note(home, "session", conversation_id, session)
    if was_compacted:
        return _add_context(home, client, event)
    return None


def _lift_hold(home: str, conversation_id: str) -> None:
    hold = read_note(home, "hold", conversation_id)
    if hold:
        # What the conversation starts from now on is the person's business, and not the run's.
        write_note(home, "lifted", conversation_id, hold | {"ticks": str(ticks_now())})
        drop_note(home, "hold", conversation_id)


def _was_typed(client: Client, session: dict[str, str], prompt: str) -> bool:
    if os.environ.get(markers.WOKEN_RUN) or prompt in json.loads(session.get("scheduled", "[]")):
        return False
    return not any(text in prompt for text in (*_OUR_OWN_PROMPTS, *client.automatic_prompts))


def _on_stop(home: str, client: Client, session: dict[str, str], event: dict[str, Any]) -> Answer:
    scheduled = json.dumps(client.scheduled_prompts(event))  # when one arrives, nothing tells it from a person's
    if scheduled != session.get("scheduled", "[]"):
        write_note(home, "session", event["session_id"], session | {"scheduled": scheduled})
    if "headless" not in session and scheduled == "[]" and not client.has_jobs(event):
        stalls.on_idle(home, session, event)
    is_alone = is_unattended(session) or markers.RUN in os.environ
    if event.get("stop_hook_active") or not (is_alone and has_store(home)):
        return None
    from safepark_server.hooks.runs import reminder

    reason = reminder(home, event["session_id"])
    if reason is None:
        return None
    answer = client.hold_stop(reason)
    if answer:
        drop_note(home, "stall", event["session_id"])
    return answer


def _introduce(home: str, client: Client, event: dict[str, Any]) -> dict[str, str]:
    """Tell this client's MCP server, and the watcher, which conversation it holds."""
    conversation_id, process = event["session_id"], client_process() or ""
    argv, on_terminal = _how_started(process)
    note = {"client": client.name, "id": conversation_id, "process": process, "cwd": event.get("cwd") or os.getcwd()}
    note["started"] = str(time.time())
    earlier = read_note(home, "session", conversation_id) or {}
    lasting = ["mode", "beginning", "began_in", "compacted_at"]
    if event.get("source") == "compact":  # the conversation keeps its schedule, and its folder wherever the shell is
        lasting += ["cwd", "scheduled", "started", "prompt", "typed_at", "denied"]
        earlier["compacted_at"] = str(time.time())
    note |= {key: earlier[key] for key in lasting if key in earlier}
    if os.path.exists(earlier.get("transcript", "")):  # on a resume, Gemini CLI names a file that it then discards
        note["transcript"] = earlier["transcript"]
    elif event.get("transcript_path"):
        note["transcript"] = event["transcript_path"]
    if not client.is_attended(argv, on_terminal):
        note["headless"] = "yes"
    write_note(home, "session", conversation_id, note)
    if not (client.conversation_meta or client.names_calls_to_hooks):  # otherwise each call is told apart
        _tell_server(home, note, event.get("source"))
    if client.may_tag(argv) and markers.RUN not in os.environ:  # under a supervisor, its jobs have the run's tag
        markers.set_limit_tag(pid_of(process), markers.conversation_tag(home, conversation_id))
    return note


def _tell_supervisor(home: str, session: dict[str, str]) -> None:
    run_id = os.environ.get(markers.RUN)
    if run_id and markers.WOKEN_RUN not in os.environ and has_store(home):  # a woken one says so by resuming
        from safepark_server.hooks.runs import bind_to_supervisor

        bind_to_supervisor(home, run_id, session)


def _note_baseline(home: str, session: dict[str, str]) -> None:
    if "beginning" not in session and has_store(home):
        from safepark_server.hooks.runs import baseline_of

        facts = baseline_of(home, session["cwd"])
        write_note(home, "session", session["id"], (read_note(home, "session", session["id"]) or session) | facts)


def _tell_server(home: str, note: dict[str, str], source: str | None) -> None:
    earlier = read_note(home, "client", note["process"])
    if earlier and ("switched" in earlier or source in ("clear", "resume", "fork")):
        note = note | {"switched": "yes"}
    write_note(home, "client", note["process"], note)


def _how_started(process: str) -> tuple[list[str], bool]:
    """The client's command line, and whether it has a terminal."""
    import psutil

    with suppress(psutil.Error, IndexError):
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
