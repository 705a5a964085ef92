"""These hooks keep the journal, and tell an unattended agent once when it goes round in circles."""

import os
from contextlib import suppress
from typing import Any

from safepark.clients.adapter import Client
from safepark.home import SETTINGS_FILE, journal
from safepark.home.notes import is_first_time, session_of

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


def is_switched_on(home: str, name: str) -> bool:
    """Read a switch under [hooks] without loading the settings. One that cannot be read has its default."""
    with suppress(OSError, ValueError, AttributeError), open(os.path.join(home, SETTINGS_FILE), "rb") as file:
        content = file.read()
        if name.encode() in content:  # This spares nearly everyone the parser's import.
            import tomllib

            return tomllib.loads(content.decode("utf-8-sig")).get("hooks", {}).get(name) is not False
    return True


def watch(home: str, client: Client, moment: str | None, event: dict[str, Any], agent: str) -> str | None:
    """Return any advice for the agent."""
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
    return _advice(home, client, event, agent) if code != 0 or "sleep" in command else None


def _advice(home: str, client: Client, event: dict[str, Any], agent: str) -> str | None:
    if not (session_of(home, event["session_id"]).is_unattended or "SAFEPARK_RUN" in os.environ):
        return None
    commands = [each for each in journal.commands_of(home, agent, _RECENT_BYTES) if each.has_ended]
    if journal.is_polling(commands):
        return _POLLING if is_first_time(home, agent, "polling") else None
    repeats = journal.repeats_of_the_last(commands)
    if event.get("transcript_path") and any(each.code is None for each in repeats):
        from safepark.home.client_records import reading_records

        with reading_records(home, client.name):
            journal.complete(repeats, client.endings_in(event["transcript_path"], repeats[-1].at - 1))
    if repeats and journal.all_failed(repeats) and is_first_time(home, agent, repeats[0].text):
        return _REPEATING
    return None
