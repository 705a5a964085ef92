"""VS Code."""

from __future__ import annotations

import os

from safepark.clients.adapter import Client
from safepark.clients.config import NAME, ConfigFile, Program, application_data

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any


class VsCode(Client):
    name = "vscode"
    own_folders = (".vscode",)

    hook_events = {
        "PreToolUse": "before_tool",
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "Stop": "stop",
        "PreCompact": "before_compaction",
    }
    held_tools = (
        *("run_in_terminal", "send_to_terminal", "run_task", "create_and_run_task", "run_notebook_cell"),
        *("create_file", "create_directory", "apply_patch", "insert_edit_into_file", "edit_notebook_file"),
        *("replace_string_in_file", "multi_replace_string_in_file"),
    )
    shell_tools = ("run_in_terminal",)
    names_calls_to_hooks = True

    def ran_as(self, other: Client, event: Mapping[str, Any]) -> bool:
        return other.name in ("claude-code", "copilot") and "timestamp" in event

    def files(self, program: Program) -> list[ConfigFile]:
        servers = os.path.join(application_data("Code"), "User", "mcp.json")
        # It shares these folders with Copilot CLI, and knows no matchers.
        user = os.path.join(os.path.expanduser("~"), ".copilot", "hooks", f"{NAME}-vscode.json")
        hooks = {event: [program.hook(self)] for event in self.hook_events}
        return [
            ConfigFile(servers, ".vscode/mcp.json", "servers", {"type": "stdio", **program.server()}),
            ConfigFile(user, f".github/hooks/{NAME}-vscode.json", hooks=hooks),
        ]

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        return True

    def hold_stop(self, reason: str) -> dict[str, Any]:
        return {"hookSpecificOutput": {"hookEventName": "Stop", "decision": "block", "reason": reason}}
