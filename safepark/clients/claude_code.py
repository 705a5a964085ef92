"""Claude Code."""

from __future__ import annotations

import os
import re

from safepark import __version__
from safepark.clients.adapter import Client
from safepark.clients.config import NAME, ConfigFile, Program, user_folder
from safepark.clients.failures import ApiFailure, changed_since, entries_since

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from safepark.clients.failures import FailureKind

CONVERSATION_VARIABLE = "CLAUDE_CODE_SESSION_ID"
_ENTRY_POINT = "CLAUDE_CODE_ENTRYPOINT"
_REWAKE_SECONDS = 7 * 86400
_FAILURES: dict[str, FailureKind] = {
    "rate_limit": "limit",
    **dict.fromkeys(("overloaded", "server_error"), "outage"),
    **dict.fromkeys(("authentication_failed", "oauth_org_not_allowed", "billing_error"), "sign_in"),
}


class ClaudeCode(Client):
    name = "claude-code"
    own_folders = (".claude",)
    # It otherwise hides a tool until it is searched for, and a stuck agent does not know to search.
    main_tool_meta = {"anthropic/alwaysLoad": True}

    conversation_variable = CONVERSATION_VARIABLE  # a server's copy is stale after /clear
    pid_variable = "CLAUDE_PID"
    agent_variables = ("CLAUDECODE",)
    session_variables = (_ENTRY_POINT, "CLAUDE_CODE_SSE_PORT", "CLAUDE_ENV_FILE", "CLAUDE_PROJECT_DIR")

    hook_events = {
        "PreToolUse": "before_tool",
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "Stop": "stop",
        "SessionEnd": "end",
    }
    held_tools = ("Bash", "PowerShell", "Monitor", "Edit", "MultiEdit", "Write", "NotebookEdit")
    automatic_prompts = ("<task-notification>", "Your claude.ai usage limit has reset.")

    program = "claude"
    lists_open_conversations = ("agents", "--json")  # resuming one that is open would silently fork it

    def files(self, program: Program) -> list[ConfigFile]:
        hooks = program.hooks(self)
        # An open conversation is woken from inside, by a hook that waits in the background.
        rewake = program.hook(self.name, "--rewake", asyncRewake=True, timeout=_REWAKE_SECONDS)
        hooks["Stop"].append({"hooks": [rewake]})
        return [
            ConfigFile(
                os.path.join(user_folder("CLAUDE_CONFIG_DIR", ""), ".claude.json"),
                ".mcp.json",
                "mcpServers",
                {"type": "stdio", **program.server(alwaysLoad=True)},
            ),
            ConfigFile(
                os.path.join(user_folder("CLAUDE_CONFIG_DIR", ".claude"), "settings.json"),
                ".claude/settings.json",
                hooks=hooks,
                allow=[f"mcp__{NAME}", f"Bash({NAME} wait:*)"],
            ),
        ]

    def further_examples(self, program: Program) -> dict[str, Any]:
        server, settings = self.files(program)
        description = "Park when blocked, wait without polling, and resume cold."
        about = {"name": NAME, "version": __version__, "description": description, "author": {"name": NAME}}
        return {
            "claude-code-plugin/.claude-plugin/plugin.json": about,
            "claude-code-plugin/.mcp.json": {"mcpServers": {NAME: server.server}},
            "claude-code-plugin/hooks/hooks.json": {"hooks": settings.hooks},
        }

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        entry_point = os.environ.get(_ENTRY_POINT)
        if entry_point:
            return not entry_point.startswith("sdk")
        return on_terminal and not {"-p", "--print"} & set(argv)

    def scheduled_prompts(self, event: Mapping[str, Any]) -> list[str]:
        return [each["prompt"] for each in event.get("session_crons") or []]

    def api_failure(self, folder: str, since: float, transcript: str | None) -> ApiFailure | None:
        projects = os.path.join(user_folder("CLAUDE_CONFIG_DIR", ".claude"), "projects")
        of_folder = re.sub("[^A-Za-z0-9]", "-", folder) + "/*.jsonl"
        transcript = transcript or next(iter(changed_since(since, projects, of_folder)), None)
        if transcript is None:
            return None
        messages = (each for each in entries_since(since, transcript) if each["type"] in ("user", "assistant"))
        last: dict[str, Any] = next(messages, {})
        if not last.get("isApiErrorMessage") or last["error"] not in _FAILURES:
            return None
        resets_at = last.get("apiErrorParams", {}).get("rate_limit_info", {}).get("resetsAt")
        return ApiFailure(_FAILURES[last["error"]], last["message"]["content"][0]["text"], transcript, resets_at)

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["-p", "--resume", conversation_id, text]
