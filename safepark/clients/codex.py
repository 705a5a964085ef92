"""Codex."""

from __future__ import annotations

import json
import os
import re
from functools import cache

from safepark.clients import codex_options
from safepark.clients.adapter import Client
from safepark.clients.config import NAME, SERVER_START_SECONDS, ConfigFile, Kit, Program, user_folder
from safepark.clients.failures import ApiFailure, changed_since, entries_since, first_entry, kind_of_status, time_of
from safepark.clients.usage import Records, Usage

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
    "context_window_exceeded": "refused",
    "bad_request": "refused",
    "unauthorized": "sign_in",
    **{f"{scope}_spend_limit_exceeded": "sign_in" for scope in ("api_key", "project", "organization")},
}


class Codex(Client):
    name = "codex"
    afterwards = "Restart Codex and trust the new hooks with /hooks, or it skips them. Then run `safepark doctor`."
    hooks_caveat = "Codex runs them once trusted with /hooks"
    own_folders = (".codex",)
    own_files = ("AGENTS.md", "AGENTS.override.md")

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
    folder_option = "--cd"
    subcommands = ("exec", "e", "resume")
    retrying = "Reconnecting... waiting for network"

    counts_spending = True
    unrecorded_option = "--ephemeral"

    def files(self, program: Program) -> list[ConfigFile]:
        folder = user_folder("CODEX_HOME", ".codex")
        # Codex passes a server only the variables that are listed.
        passed_on = [
            *(["SAFEPARK_HOME"] if program.is_portable else []),
            "SAFEPARK_RUN",
            "SAFEPARK_ATTEMPT",
            "CODEX_HOME",
            *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "CONTAINER_HOST", "CONTAINER_CONNECTION"),
            *program.variables,
        ]
        server = program.server(required=True, default_tools_approval_mode="approve", env_vars=passed_on)
        return [
            ConfigFile(os.path.join(folder, "config.toml"), ".codex/config.toml", "mcp_servers", server),
            ConfigFile(os.path.join(folder, "hooks.json"), ".codex/hooks.json", hooks=program.hooks(self)),
        ]

    def has_our_hooks(self, program: Program, folder: str) -> bool:
        """It skips those that the user has yet to trust."""
        trusted = codex_options.settings_in(user_folder("CODEX_HOME", ".codex")).get("hooks", {}).get("state", {})
        return super().has_our_hooks(program, folder) and any("hooks.json:" in key for key in trusted)

    def equip(self, kit: Kit, program: Program, command: AgentCommand) -> None:
        server = {**self.files(program)[0].server, "startup_timeout_sec": SERVER_START_SECONDS}
        settings: dict[str, Any] = {f"mcp_servers.{NAME}": server}
        runs_any = command.option("--dangerously-bypass-hook-trust")
        if not (super().has_our_hooks if runs_any else self.has_our_hooks)(program, command.folder):
            settings |= _trusted_hooks(program.hooks(self))
        kit.options += [f"--config={key}={_as_toml(value)}" for key, value in settings.items()]

    def add_options(self, arguments: Sequence[str], options: Sequence[str]) -> list[str]:
        after = next((index + 1 for index, word in enumerate(arguments) if word in ("exec", "e")), 0)
        return [*arguments[:after], *options, *arguments[after:]]

    def anew(self, command: AgentCommand) -> AgentCommand:
        words = [each.values[0] for each in command.options if not each.name]
        if words[1:2] != ["resume"]:
            return command
        chosen = words[1:2] if command.option("--last") else words[1:3]
        return command.with_arguments([each for each in command.without("--last").arguments if each not in chosen])

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return bool({"exec", "e"} & set(arguments))

    def headless(self, command: AgentCommand) -> AgentCommand:
        if self.is_headless(command.arguments):
            return command
        search = ["--search"] if command.option("--search") else []  # `exec` takes it only before itself.
        rest = command.without("--search", "--ask-for-approval", "--no-alt-screen").arguments
        return command.with_arguments([*search, "exec", *rest])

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
        kind, resets_at = _kind_of(error["codex_error_info"], error["message"]), _reset_time(entries)
        has_end = resets_at or "try again" in error["message"].lower()
        if error["codex_error_info"] == "usage_limit_exceeded" and not has_end:
            kind = "sign_in"  # It has no credit.
        return ApiFailure(kind, error["message"], command.transcript, time_of(last), resets_at) if kind else None

    def last_words(self, command: AgentCommand, since: float) -> str | None:
        items = (each["payload"] for each in _of_type("response_item", command.transcript or "", since))
        messages = (each for each in items if each.get("role") == "assistant")
        return next((" ".join(part.get("text", "") for part in each["content"]) for each in messages), None)

    def usage(self, command: AgentCommand, records: Records, since: float) -> Iterable[Usage]:
        """A sub-agent has a rollout of its own, which names the one that started it."""
        if command.transcript is None:
            return
        day = os.path.dirname(command.transcript)
        sessions = os.path.normpath(os.path.join(day, "..", "..", ".."))
        days = [each for each in changed_since(since, sessions, "[0-9]*/*/*") if each >= day]
        family, paths = {command.conversation}, [command.transcript]
        for path in sorted(each for folder in days for each in changed_since(since, folder, "rollout-*.jsonl")):
            if os.path.getsize(path) and family.intersection(ids := _lineage(path)):
                family.add(ids[0])
                paths.append(path)
        for path in dict.fromkeys(paths):
            yield from records.usage_in(path, b'"token_usage_record"', _usage_in)

    def model_of(self, command: AgentCommand) -> str | None:
        settings = codex_options.settings_in(command.user_folder(self.folder_variable, ".codex"))
        return super().model_of(command) or settings.get("model")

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


def _kind_of(cause: str | dict[str, Any], said: str) -> FailureKind | None:
    if not isinstance(cause, str):
        (details,) = cause.values()
        return kind_of_status(details["http_status_code"], said)
    if cause != "other":
        return _FAILURES.get(cause)
    if status := re.match(r"unexpected status (\d+)", said):
        return kind_of_status(int(status[1]), said)
    if "invalid_request_error" in said:
        return kind_of_status(400, said)
    return "outage" if said.startswith("stream disconnected") else None


@cache
def _lineage(rollout: str) -> list[str]:
    """Return its thread's id, and then those of the threads above it."""
    opening = first_entry(rollout)["payload"]
    parents = re.findall(r'"parent_thread_id": "([^"]+)"', json.dumps(opening))
    return [opening["id"], opening.get("session_id") or opening["id"], *parents]


def _usage_in(entry: dict[str, Any]) -> Usage | None:
    if entry["type"] != "token_usage_record":
        return None
    record, usage = entry["payload"], entry["payload"]["usage"]
    cached, stored = usage["cached_input_tokens"], usage.get("cache_write_input_tokens", 0)
    read = usage["input_tokens"] - cached - stored
    return Usage(record["response_id"], time_of(entry), record["model"], read, usage["output_tokens"], cached, stored)


def _trusted_hooks(hooks: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Codex runs a hook whose digest its settings name. So these are trusted for one launch, and no others are."""
    from hashlib import sha256

    settings, state = {}, {}
    for event, (group,) in hooks.items():
        name = re.sub("(?<!^)([A-Z])", r"_\1", event).lower()
        hook = group["hooks"][0] | {"timeout": 3 if event == "SessionEnd" else 600, "async": False}
        settings[f"hooks.{event}"] = [group | {"hooks": [hook]}]
        whole = {"event_name": name, **group, "hooks": [hook]}
        digest = sha256(json.dumps(whole, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode())
        state[f"/<session-flags>/config.toml:{name}:0:0"] = {"trusted_hash": f"sha256:{digest.hexdigest()}"}
    return settings | {"hooks.state": state}


def _as_toml(value: Any) -> str:
    import tomlkit

    inline = tomlkit.array()
    inline.append(value)
    return inline.as_string()[1:-1]


def _reset_time(entries: Iterable[dict[str, Any]]) -> float | None:
    """When every window that is used up has begun anew."""
    limits: dict[str, Any] = next(filter(None, (each["payload"].get("rate_limits") for each in entries)), {})
    windows = filter(None, (limits.get("primary"), limits.get("secondary")))
    return max((each["resets_at"] for each in windows if each["used_percent"] >= 100), default=None)
