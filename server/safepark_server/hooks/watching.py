"""Keeping the journal, and telling an unattended agent once when it goes round in circles. Nothing is blocked."""

from __future__ import annotations

import os

from safepark.clients.adapter import Client
from safepark.clients.failures import UNREADABLE
from safepark.home import journal
from safepark.home.notes import is_unattended, read_note, write_note
from safepark_server.hooks.switches import is_switched_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RECENT_BYTES = 16 << 10
_NOTED_AS = {"before_tool": "began", "asking": "asked", "refusal": "refused"}
_REPEATING = (
    "safepark: that command has failed three times, with no edit between. Do not just run it again. Call "
    "evaluate_recovery: weigh replan, reauthorize and reroute, and park_run if none is viable."
)
_POLLING = (
    "safepark: you are polling with sleep, and each look costs a turn. Call register_waiter with what you are "
    "waiting for; the server watches it at no cost."
)


def watch(home: str, client: Client, moment: str | None, event: dict[str, Any], agent: str) -> dict[str, Any] | None:
    if not is_switched_on(home, "journal"):
        return None
    tool, command = event.get("tool_name"), (event.get("tool_input") or {}).get("command")
    if tool not in client.shell_tools or not isinstance(command, str):
        # A prompt or a sub-agent may have changed anything.
        if moment in ("prompt", "agent_start", "agent_stop"):
            journal.note(home, event["session_id"], "edit")
        elif moment == "before_tool" and tool in client.held_tools:
            journal.note(home, agent, "edit")
        return None
    if moment in _NOTED_AS:
        journal.note(home, agent, _NOTED_AS[moment], command, id=event.get("tool_use_id"))
    if moment != "after_tool":
        return None
    code, output = client.ending_in(event)
    journal.note_ending(home, agent, command, event.get("tool_use_id") or "", code, output)
    advice = _advice(home, client, event, agent) if code != 0 or "sleep" in command else None
    return client.add_context(event, advice) if advice else None


def _advice(home: str, client: Client, event: dict[str, Any], agent: str) -> str | None:
    if not (is_unattended(read_note(home, "session", event["session_id"]) or {}) or "SAFEPARK_RUN" in os.environ):
        return None
    from safepark.home import habits

    commands = [each for each in journal.commands_of(home, agent, _RECENT_BYTES) if each.has_ended]
    if habits.is_polling(commands):
        return _once(home, agent, "polling", _POLLING)
    repeats = habits.repeats_of_the_last(commands)
    if any(each.code is None for each in repeats):
        try:
            journal.complete(repeats, client.endings_in(event["transcript_path"], repeats[-1].at - 1))
        except UNREADABLE:
            return None
    if repeats and habits.all_failed(repeats):
        return _once(home, agent, repeats[0].text, _REPEATING)
    return None


def _once(home: str, agent: str, about: str, advice: str) -> str | None:
    told = read_note(home, "told", agent) or {}
    if about in told:
        return None
    write_note(home, "told", agent, dict([*told.items()][-50:]) | {about: "yes"})
    return advice
