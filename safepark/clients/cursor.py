"""Cursor."""

from __future__ import annotations

import json
import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, matcher_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any


class Cursor(Client):
    name = "cursor"
    own_folders = (".cursor",)

    conversation_variable = "CURSOR_CONVERSATION_ID"
    agent_variables = ("CURSOR_AGENT",)

    hook_events = {
        "preToolUse": "before_tool",
        "sessionStart": "start",
        "beforeSubmitPrompt": "prompt",
        "stop": "stop",
        "sessionEnd": "end",
        "preCompact": "before_compaction",
    }
    held_tools = ("Shell", "Write", "Delete")
    shell_tools = ("Shell",)
    names_calls_to_hooks = True
    hooks_run_apart = True

    def ran_as(self, other: Client, event: Mapping[str, Any]) -> bool:
        return "cursor_version" in event

    def files(self, program: Program) -> list[ConfigFile]:
        folder, hook = os.path.join(os.path.expanduser("~"), ".cursor"), {"command": program.hook_line(self)}
        hooks = {event: [hook | matcher_for(self, moment, "MCP:.*")] for event, moment in self.hook_events.items()}
        return [
            ConfigFile(os.path.join(folder, "mcp.json"), ".cursor/mcp.json", "mcpServers", program.server()),
            ConfigFile(os.path.join(folder, "hooks.json"), ".cursor/hooks.json", hooks=hooks, required={"version": 1}),
        ]

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        return not {"-p", "--print"} & set(argv)

    def translate(self, event: dict[str, Any]) -> dict[str, Any]:
        given = event.get("tool_input")
        return event | {
            "session_id": event.get("conversation_id") or event["session_id"],
            "cwd": next(iter(event.get("workspace_roots", ())), event.get("cwd")),  # hooks run in ~/.cursor
            "tool_input": json.loads(given) if isinstance(given, str) else given,
            "stop_hook_active": bool(event.get("loop_count")) or event.get("status", "completed") != "completed",
        }

    def is_safeparks(self, tool: str) -> bool:
        return tool.startswith("MCP:") or super().is_safeparks(tool)  # it does not name the server

    def deny_tool(self, reason: str) -> dict[str, Any]:
        # The second form is for a hook that it found in Claude Code's settings.
        return {"permission": "deny", "agent_message": reason, **super().deny_tool(reason)}

    def add_context(self, event: Mapping[str, Any], text: str) -> dict[str, Any]:
        return {"additional_context": text}

    def hold_stop(self, reason: str) -> dict[str, Any]:
        return {"followup_message": reason}
