"""Gemini CLI. It names its conversation to hooks only."""

from __future__ import annotations

import json
import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, user_folder
from safepark.clients.failures import ApiFailure, changed_since, kind_of_status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from safepark.clients.failures import FailureKind

SHELL_VARIABLE = "GEMINI_CLI_IN_SHELL"


class Gemini(Client):
    name = "gemini"
    own_folders = (".gemini",)

    shell_variable = SHELL_VARIABLE
    agent_variables = ("GEMINI_CLI",)

    hook_events = {
        "BeforeTool": "before_tool",
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "AfterAgent": "stop",
        "PreCompress": "before_compaction",
        "SessionEnd": "end",
    }
    held_tools = ("run_shell_command", "write_file", "replace")

    program = "gemini"

    def files(self, program: Program) -> list[ConfigFile]:
        server = program.server({name: f"${name}" for name in program.variables}, trust=True)
        settings = os.path.join(user_folder("GEMINI_CLI_HOME", ""), ".gemini", "settings.json")
        return [ConfigFile(settings, ".gemini/settings.json", "mcpServers", server, program.hooks(self))]

    def may_tag(self, argv: Sequence[str]) -> bool:
        return any("gemini" in word for word in argv)

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        return on_terminal and not {"-p", "--prompt"} & set(argv)

    def sent(self, event: Mapping[str, Any]) -> bool:
        if event["hook_event_name"] in ("BeforeTool", "BeforeAgent", "AfterAgent", "PreCompress"):
            return True
        return "GEMINI_SESSION_ID" in os.environ or ".gemini" in (event.get("transcript_path") or "")

    def deny_tool(self, reason: str) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason}

    def api_failure(self, folder: str, since: float, transcript: str | None) -> ApiFailure | None:
        """Its transcript shows no error. It writes a report instead, whose history names the folder."""
        from tempfile import gettempdir

        for path in changed_since(since, gettempdir(), "gemini-client-error-Turn.run-*.json"):
            with open(path, "rb") as file:
                report = json.load(file)
            kind = _kind_of(report["error"])
            if kind and folder in report["context"][0]["parts"][0]["text"]:
                return ApiFailure(kind, report["error"]["message"], path)
        return None

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["--resume", conversation_id, "-p", text]


def _kind_of(error: dict[str, str]) -> FailureKind | None:
    if error["stack"].startswith("TerminalQuotaError"):
        return "limit"
    if error["stack"].startswith("RetryableQuotaError") or "fetch failed" in error["message"]:
        return "outage"
    if error["stack"].startswith("ApiError"):
        return kind_of_status(json.loads(error["message"])["error"]["code"])
    return None
