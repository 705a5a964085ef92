"""Codex."""

from __future__ import annotations

import json
import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, user_folder
from safepark.clients.failures import ApiFailure, changed_since, entries_since, kind_of_status

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from safepark.clients.failures import FailureKind

CONVERSATION_VARIABLE = "CODEX_THREAD_ID"
_FAILURES: dict[str, FailureKind] = {
    **dict.fromkeys(("usage_limit_exceeded", "rate_limit_exceeded"), "limit"),
    **dict.fromkeys(("server_overloaded", "internal_server_error"), "outage"),
    "unauthorized": "sign_in",
    **{f"{scope}_spend_limit_exceeded": "sign_in" for scope in ("api_key", "project", "organization")},
}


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

    def api_failure(self, folder: str, since: float, transcript: str | None) -> ApiFailure | None:
        transcript = transcript or _latest_rollout(folder, since)
        if transcript is None:
            return None
        events = [each["payload"] for each in entries_since(since, transcript) if each["type"] == "event_msg"]
        turns = (each for each in events if each["type"] in ("task_started", "task_complete"))
        last: dict[str, Any] = next(turns, {})
        error = last.get("error")
        if error is None:
            return None
        kind = _kind_of(error["codex_error_info"])
        if kind is None:
            return None
        return ApiFailure(kind, error["message"], transcript, _reset_time(events))

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["exec", "--skip-git-repo-check", "resume", conversation_id, text]

    def wake_open(self, conversation_id: str, text: str) -> list[str]:
        return ["queue", "--thread", conversation_id, "--message", text]


def _latest_rollout(folder: str, since: float) -> str | None:
    for path in changed_since(since, user_folder("CODEX_HOME", ".codex"), "sessions/*/*/*/rollout-*.jsonl"):
        with open(path, "rb") as file:
            if json.loads(file.readline())["payload"]["cwd"] == folder:
                return path
    return None


def _kind_of(cause: str | dict[str, Any]) -> FailureKind | None:
    if isinstance(cause, str):
        return _FAILURES.get(cause)
    (details,) = cause.values()
    return kind_of_status(details["http_status_code"])


def _reset_time(events: Sequence[dict[str, Any]]) -> float | None:
    """When every window that is used up has begun anew."""
    limits: dict[str, Any] = next(filter(None, (each.get("rate_limits") for each in events)), {})
    windows = filter(None, (limits.get("primary"), limits.get("secondary")))
    return max((each["resets_at"] for each in windows if each["used_percent"] >= 100), default=None)
