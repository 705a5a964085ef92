"""These hooks run before every shell and edit call, and after every call, so they import next to nothing.

The one before a tool keeps the hold: once its run is stopping or parked, a conversation is denied those tools.
"""

import os
import re
from contextlib import suppress
from typing import Any

from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.home.activity import note_begun, note_call, note_ended, note_shell
from safepark.home.notes import (
    Hold,
    Session,
    Stall,
    Starting,
    Unheard,
    drop_note,
    hint,
    read_note,
    session_of,
    write_note,
)
from safepark.host.processes.identity import ticks_now
from safepark_server.hooks.watching import is_switched_on, watch

_ONLY_LOOKS = r"([\w./-]*/)?safepark (wait|show|list|trace|report)( [\w.=-]+)*"
# The result of a park may ask for these. The client's own permissions still decide.
_ONLY_STOPS = (
    r"kill( -\w+)?( [1-9]\d*)+|tmux( -[LS] [\w./-]+)? kill-(session|window|pane)( -t [\w:.%@-]+)?"
    r"|(docker|podman)( (-H|--url) [\w:./@-]+)? stop( [\w.-]+)+"
)


def before_tool(home: str, client: Client, event: dict[str, Any], agent: str) -> dict[str, Any] | None:
    # The hold comes first, since a client lets the tool through if its hook fails.
    denial = _denial(home, client, event, agent)
    if denial:
        with suppress(OSError):
            _end_stall(home, event)
        return client.deny_tool(denial)
    _end_stall(home, event)
    tool = event.get("tool_name") or ""
    if agent != event["session_id"] and tool.startswith("mcp__"):
        if hint(home, Session, agent) is None:
            from safepark_server.hooks.sub_agents import introduce

            introduce(home, client, event, agent)
        note_call(home, event["session_id"], agent, event.get("tool_use_id") or "")
    if client.names_calls_to_hooks and client.is_safeparks(tool):
        from safepark_server.hooks.session import announce_call

        announce_call(home, client, event)
    if client.is_safeparks(tool) and event.get("cwd") != session_of(home, event["session_id"]).cwd:
        from safepark_server.hooks.session import follow_agent

        follow_agent(home, event)
    note_idle(home, client, event, agent)  # A command that was refused has had no hook since.
    if client.call_meta and tool in client.shell_tools:
        note_shell(home, event["session_id"], agent, ticks_now(), is_busy=True)
    _note_containers(home, event, agent)
    watch(home, client, "before_tool", event, agent)
    return client.mark_command(event) if tool in client.shell_tools else None


def after_tool(home: str, client: Client, event: dict[str, Any], agent: str) -> dict[str, Any] | None:
    texts = []
    if event.get("tool_name") in client.shell_tools:
        note_idle(home, client, event, agent)
        texts.append(watch(home, client, "after_tool", event, agent))
    if hint(home, Unheard, agent) and not event.get("agent_id") and client.add_context(event, "?"):
        from safepark_server.hooks.runs import messages_for

        texts.append(messages_for(home, agent))
    return client.add_context(event, "\n\n".join(filter(None, texts))) if any(texts) else None


def note_idle(home: str, client: Client, event: dict[str, Any], agent: str) -> None:
    """An agent's command has ended by its next hook."""
    starting = hint(home, Starting, agent)
    if starting:
        note_ended(home, agent, starting.mark)
        drop_note(home, Starting, agent)
    if client.call_meta:
        note_shell(home, event["session_id"], agent, ticks_now(), is_busy=False)


def _end_stall(home: str, event: dict[str, Any]) -> None:
    if "agent_id" not in event:  # A sub-agent may work while the conversation waits for an answer.
        drop_note(home, Stall, event["session_id"])


def _note_containers(home: str, event: dict[str, Any], agent: str) -> None:
    given = event.get("tool_input") or {}
    command = given.get("command")
    if not (isinstance(command, str) and ("docker" in command or "podman" in command)):
        return
    from safepark.home.container_commands import goes_to_the_background, starts_in

    folder = os.path.join(event.get("cwd") or os.getcwd(), given.get("dir_path") or given.get("workdir") or "")
    starts = list(starts_in(command, folder))
    if not starts:
        return
    mark = note_begun(home, agent, starts)
    if not (given.get("run_in_background") or given.get("is_background") or goes_to_the_background(command)):
        write_note(home, agent, Starting(mark))


def _denial(home: str, client: Client, event: dict[str, Any], agent: str) -> str | None:
    # Any client's tool counts, since a hook that was set up by hand may have to guess its client.
    if not any(event.get("tool_name") in each.held_tools for each in CLIENTS.values()):
        return None
    try:
        hold = _hold_on(home, event["session_id"], agent)
        state = _state_if_held(home, hold) if hold else None
        reason = _held_by(client, hold.run_id, state) if hold and state else None
    except Exception as error:  # Whatever has failed, a conversation that has parked must not go on unchecked.
        reason = (
            f"safepark: this conversation has parked a run, and whether that may go on cannot be checked: {error}. "
            "Its shell and edit tools are held. Tell the user and end your turn; their next prompt lifts the hold."
        )
    if reason is None or _only_looks_or_stops(event) or not is_switched_on(home, "hold"):
        return None
    return reason


def _held_by(client: Client, run_id: str, state: str) -> str:
    or_complete = ", or repeat park_run to complete it" if state == "stopping" else ""
    free = f"Reading, safepark's tools and `safepark wait {run_id}`"
    if client.sandbox_renumbers_pids:
        free = "safepark's tools"
    return (
        f"safepark: run {run_id} is {state}, so this conversation's shell and edit tools are held. Call resume_run "
        f"once its restart condition is met{or_complete}. {free} still work. Otherwise tell the user what the run "
        "needs and end your turn; their next prompt lifts the hold."
    )


def _hold_on(home: str, conversation_id: str, agent: str) -> Hold | None:
    """A sub-agent with a run of its own is held by that run alone."""
    hold = read_note(home, Hold, agent)
    if hold is None and agent != conversation_id and not session_of(home, agent).run:
        return read_note(home, Hold, conversation_id)
    return hold


def _only_looks_or_stops(event: dict[str, Any]) -> bool:
    command = (event.get("tool_input") or {}).get("command")
    return isinstance(command, str) and bool(re.fullmatch(f"{_ONLY_LOOKS}|{_ONLY_STOPS}", command.strip()))


def _state_if_held(home: str, hold: Hold) -> str | None:
    if hold.store == "shared":
        from safepark_server.hooks.runs import state_and_attempt as look
    else:
        from safepark.store.peek import peek_at_run as look
    found = look(home, hold.run_id)
    if found and found[0] in ("stopping", "parked") and found[1] == hold.attempt:
        return found[0]
    return None
