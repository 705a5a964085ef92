"""The hold: once its run is stopping or parked, a conversation's shell and edit tools are denied."""

import os
import re

from safepark.conversations import read_note
from safepark.home import DATABASE_FILE, SETTINGS_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HELD_TOOLS = {
    "claude-code": ("Bash", "PowerShell", "Monitor", "Edit", "MultiEdit", "Write", "NotebookEdit"),
    "codex": ("Bash", "shell", "exec_command", "write_stdin", "apply_patch"),
    "gemini": ("run_shell_command", "write_file", "replace"),
}
_ONLY_LOOKS = r"([\w./-]*/)?safepark (wait|show|list|trace)( [\w.=-]+)*"


def before_tool(home: str, event: "dict[str, Any]") -> "dict[str, Any] | None":
    if not any(event.get("tool_name") in tools for tools in HELD_TOOLS.values()):
        return None
    if (hold := read_note(home, "hold", event["session_id"])) is None:
        return None
    if (state := _state_if_held(home, hold)) is None:
        return None
    command = (event.get("tool_input") or {}).get("command")
    if (isinstance(command, str) and re.fullmatch(_ONLY_LOOKS, command.strip())) or not _hold_is_on(home):
        return None
    run_id = hold["run_id"]
    reason = (
        f"safepark: run {run_id} is {state}, so this conversation's shell and edit tools are held. Call resume_run "
        f"once its restart condition is met{', or repeat park_run to complete it' if state == 'stopping' else ''}. "
        f"Reading, safepark's tools and `safepark wait {run_id}` still work. Otherwise tell the user what the run "
        "needs and end your turn; their next prompt lifts the hold."
    )
    if event["hook_event_name"] == "BeforeTool":
        return {"decision": "deny", "reason": reason}
    decision = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": decision}


def _state_if_held(home: str, hold: dict[str, str]) -> str | None:
    if hold["store"] == "shared":
        from safepark_server.hooks.runs import state_and_attempt

        state, attempt = state_and_attempt(home, hold["run_id"])
    else:
        import sqlite3

        connection = sqlite3.connect(os.path.join(home, DATABASE_FILE), timeout=2)
        try:
            state, attempt = connection.execute(
                "SELECT state, attempt FROM runs WHERE run_id = ?", (hold["run_id"],)
            ).fetchone()
        finally:
            connection.close()
    return state if state in ("stopping", "parked") and str(attempt) == hold["attempt"] else None


def _hold_is_on(home: str) -> bool:
    try:
        with open(os.path.join(home, SETTINGS_FILE), "rb") as file:
            content = file.read()
    except FileNotFoundError:
        return True
    if b"hold" not in content:  # spares nearly everyone the parser's import
        return True
    import tomllib

    return tomllib.loads(content.decode("utf-8-sig")).get("hooks", {}).get("hold") is not False
