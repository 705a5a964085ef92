"""The hold: once its run is stopping or parked, a conversation's shell and edit tools are denied."""

import re

from safepark.clients import CLIENTS
from safepark.clients.adapter import Client
from safepark.home.notes import drop_note, read_note
from safepark_server.hooks.switches import is_switched_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ONLY_LOOKS = r"([\w./-]*/)?safepark (wait|show|list|trace|report)( [\w.=-]+)*"
# What the result of a park may ask for. The client's own permissions still decide.
_ONLY_STOPS = (
    r"kill( -\w+)?( [1-9]\d*)+|tmux( -[LS] [\w./-]+)? kill-(session|window|pane)( -t [\w:.%@-]+)?"
    r"|(docker|podman)( (-H|--url) [\w:./@-]+)? stop( [\w.-]+)+"
)


def before_tool(
    home: str, client: Client, event: "dict[str, Any]", agent: str | None = None
) -> "dict[str, Any] | None":
    if "agent_id" not in event:  # a sub-agent may work while the conversation waits for an answer
        drop_note(home, "stall", event["session_id"])
    # Any client's tool counts, since a hook that was set up by hand may have to guess its client.
    if not any(event.get("tool_name") in each.held_tools for each in CLIENTS.values()):
        return None
    hold = _hold_on(home, event["session_id"], agent or event["session_id"])
    if hold is None:
        return None
    state = _state_if_held(home, hold)
    if state is None or _only_looks_or_stops(event) or not is_switched_on(home, "hold"):
        return None
    run_id = hold["run_id"]
    or_complete = ", or repeat park_run to complete it" if state == "stopping" else ""
    free = f"Reading, safepark's tools and `safepark wait {run_id}`"
    if client.sandbox_renumbers_pids:
        free = "safepark's tools"
    return client.deny_tool(
        f"safepark: run {run_id} is {state}, so this conversation's shell and edit tools are held. Call resume_run "
        f"once its restart condition is met{or_complete}. "
        f"{free} still work. Otherwise tell the user what the run "
        "needs and end your turn; their next prompt lifts the hold."
    )


def _hold_on(home: str, conversation_id: str, agent: str) -> dict[str, str] | None:
    """A sub-agent with a run of its own is held by that run alone."""
    hold = read_note(home, "hold", agent)
    if hold is None and agent != conversation_id and "run" not in (read_note(home, "session", agent) or {}):
        return read_note(home, "hold", conversation_id)
    return hold


def _only_looks_or_stops(event: "dict[str, Any]") -> bool:
    command = (event.get("tool_input") or {}).get("command")
    return isinstance(command, str) and bool(re.fullmatch(f"{_ONLY_LOOKS}|{_ONLY_STOPS}", command.strip()))


def _state_if_held(home: str, hold: dict[str, str]) -> str | None:
    if hold["store"] == "shared":
        from safepark_server.hooks.runs import state_and_attempt

        state, attempt = state_and_attempt(home, hold["run_id"])
    else:
        from safepark.store.peek import peek_at_run

        state, attempt = peek_at_run(home, hold["run_id"])
    if state in ("stopping", "parked") and str(attempt) == hold["attempt"]:
        return state
    return None
