"""Codex."""

from __future__ import annotations

import os

from safepark.clients import codex_options
from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, user_folder
from safepark.clients.failures import ApiFailure, changed_since, entries_since, first_entry, kind_of_status, time_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence
    from typing import Any

    from safepark.clients.command import AgentCommand
    from safepark.clients.failures import FailureKind
    from safepark.clients.options import Carried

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
        "PermissionRequest": "asking",
        "PostToolUse": "after_tool",
    }
    held_tools = ("Bash", "shell", "exec_command", "write_stdin", "apply_patch")
    shell_tools = ("Bash", "shell", "exec_command")

    program = "codex"
    program_paths = ("/codex-x86_64-", "/codex-aarch64-")
    checks_sign_in = ("login", "status")
    account_variables = ("OPENAI_", "CODEX_API_", "CODEX_ACCESS_")
    folder_variable = "CODEX_HOME"
    options = codex_options.OPTIONS

    def files(self, program: Program) -> list[ConfigFile]:
        folder = user_folder("CODEX_HOME", ".codex")
        # Codex passes a server only the variables that are listed.
        passed_on = [
            *(["SAFEPARK_HOME"] if program.is_portable else []),
            "SAFEPARK_RUN",
            "SAFEPARK_ATTEMPT",
            "CODEX_HOME",
            "DOCKER_HOST",
            "CONTAINER_HOST",
            *program.variables,
        ]
        server = program.server(required=True, default_tools_approval_mode="approve", env_vars=passed_on)
        return [
            ConfigFile(os.path.join(folder, "config.toml"), ".codex/config.toml", "mcp_servers", server),
            ConfigFile(os.path.join(folder, "hooks.json"), ".codex/hooks.json", hooks=program.hooks(self)),
        ]

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return bool({"exec", "e"} & set(arguments))

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        return "app-server" in argv or super().is_attended(argv, on_terminal)

    def sent(self, event: Mapping[str, Any]) -> bool:
        return ".codex" in (event.get("transcript_path") or "")

    def endings_in(self, transcript: str, since: float) -> dict[str, int | None]:
        items = [each["payload"].get("item") or {} for each in _of_type("event_msg", transcript, since)]
        ended = [each for each in items if each.get("type") == "CommandExecution" and each["status"] != "in_progress"]
        return {
            each["id"]: each.get("exit_code") for each in ended if "exit_code" in each or each["status"] != "completed"
        }

    def conversations_since(self, command: AgentCommand, since: float) -> dict[str, str]:
        folder = command.user_folder(self.folder_variable, ".codex")
        paths = changed_since(since, folder, "sessions/*/*/*/rollout-*.jsonl")
        openings = {path: first_entry(path)["payload"] for path in paths}
        return {
            opening["id"]: path
            for path, opening in openings.items()
            if (opening["cwd"], opening["source"]) == (command.folder, "exec")
        }

    def api_failure(self, command: AgentCommand, since: float) -> ApiFailure | None:
        if command.transcript is None:
            return None
        entries = _of_type("event_msg", command.transcript, since)
        last = next((each for each in entries if each["payload"]["type"] in ("task_started", "task_complete")), None)
        if last is None or last["payload"].get("error") is None:
            return None
        error = last["payload"]["error"]
        kind = _kind_of(error["codex_error_info"])
        if kind is None:
            return None
        return ApiFailure(kind, error["message"], command.transcript, time_of(last), _reset_time(entries))

    def has_acted_since(self, transcript: str, moment: float) -> bool:
        return any(_of_type("response_item", transcript, moment))

    def carry(self, command: AgentCommand, with_grants: bool) -> Carried:
        return codex_options.carry(command, with_grants, self.is_headless(command.arguments))

    def with_options(self, options: Sequence[str], arguments: Sequence[str]) -> list[str]:
        return [arguments[0], *options, *arguments[1:]]  # `exec` takes them, and `resume` only some

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["exec", "--skip-git-repo-check", "resume", conversation_id, text]

    def wake_open(self, conversation_id: str, text: str) -> list[str]:
        return ["queue", "--thread", conversation_id, "--message", text]


def _of_type(wanted: str, transcript: str, since: float) -> Iterator[dict[str, Any]]:
    return (each for each in entries_since(since, transcript) if each["type"] == wanted)


def _kind_of(cause: str | dict[str, Any]) -> FailureKind | None:
    if isinstance(cause, str):
        return _FAILURES.get(cause)
    (details,) = cause.values()
    return kind_of_status(details["http_status_code"])


def _reset_time(entries: Iterable[dict[str, Any]]) -> float | None:
    """When every window that is used up has begun anew."""
    limits: dict[str, Any] = next(filter(None, (each["payload"].get("rate_limits") for each in entries)), {})
    windows = filter(None, (limits.get("primary"), limits.get("secondary")))
    return max((each["resets_at"] for each in windows if each["used_percent"] >= 100), default=None)
