"""Codex."""

from __future__ import annotations

import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, user_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

CONVERSATION_VARIABLE = "CODEX_THREAD_ID"


class Codex(Client):
    name = "codex"
    afterwards = "Restart Codex and trust the new hooks with /hooks, or it skips them. Then run `safepark doctor`."
    hooks_caveat = "Codex runs them once trusted with /hooks"
    own_folders = (".codex",)

    conversation_variable = CONVERSATION_VARIABLE
    conversation_meta = "threadId"  # one of its processes holds many conversations
    session_variables = ("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED")
    sandbox_renumbers_pids = True

    hook_events = {
        "PreToolUse": "before_tool",
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "Stop": "stop",
        "SessionEnd": "end",
    }
    held_tools = ("Bash", "shell", "exec_command", "write_stdin", "apply_patch")

    program = "codex"

    def files(self, program: Program) -> list[ConfigFile]:
        folder = user_folder("CODEX_HOME", ".codex")
        # Codex passes a server only the variables that are listed.
        passed_on = ["SAFEPARK_RUN", "SAFEPARK_ATTEMPT", "CODEX_HOME", *program.variables]
        server = program.server(required=True, default_tools_approval_mode="approve", env_vars=passed_on)
        return [
            ConfigFile(os.path.join(folder, "config.toml"), ".codex/config.toml", "mcp_servers", server),
            ConfigFile(os.path.join(folder, "hooks.json"), ".codex/hooks.json", hooks=program.hooks(self)),
        ]

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        return "app-server" in argv or (on_terminal and "exec" not in argv)

    def sent(self, event: Mapping[str, Any]) -> bool:
        return ".codex" in (event.get("transcript_path") or "")

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["exec", "--skip-git-repo-check", "resume", conversation_id, text]

    def wake_open(self, conversation_id: str, text: str) -> list[str]:
        return ["queue", "--thread", conversation_id, "--message", text]
