"""The hooks before and after a tool. They run for every shell and edit call, so they import next to nothing."""

from __future__ import annotations

from safepark.clients.adapter import Client
from safepark.home.agents import note_call, note_shell
from safepark.home.notes import read_note
from safepark.host.processes.identity import ticks_now
from safepark_server.hooks.containers import note_command, note_last_command_ended
from safepark_server.hooks.watching import watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def before_tool(home: str, client: Client, event: dict[str, Any], agent: str) -> dict[str, Any] | None:
    from safepark_server.hooks import hold

    tool, call_id = event.get("tool_name") or "", event.get("tool_use_id") or ""
    if agent != event["session_id"] and tool.startswith("mcp__"):
        if read_note(home, "session", agent) is None:
            from safepark_server.hooks.sub_agents import introduce

            introduce(home, client, event, agent)
        note_call(home, event["session_id"], agent, call_id)
    if client.names_calls_to_hooks and client.is_safeparks(tool):
        from safepark_server.hooks.session import announce_call

        announce_call(home, client, event)
    denial = hold.before_tool(home, client, event, agent)
    if denial:
        return denial
    note_idle(home, client, event, agent)  # a command that was refused has had no hook since
    if client.call_meta and tool in client.shell_tools:
        note_shell(home, event["session_id"], agent, ticks_now(), is_busy=True)
    note_command(home, event, agent)
    watch(home, client, "before_tool", event, agent)
    return client.mark_command(event) if tool in client.shell_tools else None


def after_tool(home: str, client: Client, event: dict[str, Any], agent: str) -> dict[str, Any] | None:
    note_idle(home, client, event, agent)
    return watch(home, client, "after_tool", event, agent)


def note_idle(home: str, client: Client, event: dict[str, Any], agent: str) -> None:
    note_last_command_ended(home, agent)
    if client.call_meta:
        note_shell(home, event["session_id"], agent, ticks_now(), is_busy=False)
