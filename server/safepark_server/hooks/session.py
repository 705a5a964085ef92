"""The hooks around a conversation: its start, each prompt, each stop and its end."""

import os
from contextlib import suppress
from typing import Any

from safepark import markers
from safepark.conversations import WAKE_PREFIX, drop_note, read_note, write_note
from safepark.home import DATABASE_FILE, SETTINGS_FILE
from safepark.host.scene.identity import client_process, pid_of, ticks_now

_HEADLESS_WORDS = {"-p", "--print", "--prompt", "exec"}
_NOT_TYPED = (WAKE_PREFIX, "<task-notification>", "safepark: run ")


def answer_event(home: str, client: str, name: str, event: dict[str, Any]) -> dict[str, Any] | None:
    conversation_id = event["session_id"]
    if name == "SessionStart":
        _introduce(home, client, event)
        return _add_context(home, event)
    session = read_note(home, "session", conversation_id) or _introduce(home, client, event)
    if name == "UserPromptSubmit":
        typed = not (os.environ.get(markers.WOKEN_RUN) or any(text in event.get("prompt", "") for text in _NOT_TYPED))
        if typed and (hold := read_note(home, "hold", conversation_id)):
            # What the conversation starts from now on is the person's business, and not the run's.
            write_note(home, "lifted", conversation_id, hold | {"ticks": str(ticks_now())})
            drop_note(home, "hold", conversation_id)
        if session.pop("compacted", None):
            write_note(home, "session", conversation_id, session)
            return _add_context(home, event)
    elif name == "PreCompress":  # Gemini CLI takes no context here, so it goes with the next prompt
        write_note(home, "session", conversation_id, session | {"compacted": "yes"})
    elif name == "SessionEnd":
        write_note(home, "session", conversation_id, session | {"ended": "yes"})
    elif name == "Stop" and _is_unattended(session, event) and not event.get("stop_hook_active") and _has_store(home):
        from safepark_server.hooks.runs import reminder

        return {"decision": "block", "reason": reason} if (reason := reminder(home, conversation_id)) else None
    return None


def _introduce(home: str, client: str, event: dict[str, Any]) -> dict[str, str]:
    """Tell this client's MCP server, and the watcher, which conversation it holds."""
    conversation_id, process = event["session_id"], client_process() or ""
    words, interactive = _how_started(process)
    note = {"client": client, "id": conversation_id, "process": process, "cwd": event.get("cwd") or os.getcwd()}
    if event.get("source") == "compact":  # by then the shell may have changed folder; the conversation has not
        note["cwd"] = (read_note(home, "session", conversation_id) or note)["cwd"]
    note |= {"transcript": event["transcript_path"]} if event.get("transcript_path") else {}
    note |= {} if interactive else {"headless": "yes"}
    write_note(home, "session", conversation_id, note)
    if client != "codex":  # which names the conversation in each call, and holds many in one process
        earlier = read_note(home, "client", process) or {}
        switched = "switched" in earlier or (earlier and event.get("source") in ("clear", "resume", "fork"))
        write_note(home, "client", process, note | ({"switched": "yes"} if switched else {}))
    if client == "gemini" and any("gemini" in word for word in words) and markers.RUN not in os.environ:
        # Its shell jobs inherit this tag. Under a supervisor they already have the run's.
        markers.set_limit_tag(pid_of(process), markers.conversation_tag(home, conversation_id))
    return note


def _how_started(process: str) -> tuple[list[str], bool]:
    """The client's command line, and whether a person sits at it."""
    import psutil

    words, on_terminal = [], False
    with suppress(psutil.Error, AttributeError, IndexError):
        client = psutil.Process(pid_of(process))
        words, on_terminal = client.cmdline(), client.terminal() is not None
    if entry_point := os.environ.get("CLAUDE_CODE_ENTRYPOINT"):
        return words, not entry_point.startswith("sdk")
    return words, "app-server" in words or (on_terminal and not _HEADLESS_WORDS & set(words))


def _is_unattended(session: dict[str, str], event: dict[str, Any]) -> bool:
    return "headless" in session or markers.RUN in os.environ or event.get("permission_mode") == "bypassPermissions"


def _has_store(home: str) -> bool:
    return any(os.path.exists(os.path.join(home, name)) for name in (DATABASE_FILE, SETTINGS_FILE))


def _add_context(home: str, event: dict[str, Any]) -> dict[str, Any] | None:
    if not _has_store(home):
        return None
    from safepark_server.hooks.runs import workspace_news

    news = workspace_news(home, event.get("cwd") or os.getcwd(), event["session_id"])
    return (
        {"hookSpecificOutput": {"hookEventName": event["hook_event_name"], "additionalContext": news}} if news else None
    )
