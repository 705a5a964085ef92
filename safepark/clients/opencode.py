"""opencode. It has plugins in place of hooks, so one of those calls `safepark hook`."""

from __future__ import annotations

import json
import os
import re
from contextlib import closing

from safepark.clients.adapter import Client
from safepark.clients.config import NAME, SCRIPT_MARK, SERVER_START_SECONDS, ConfigFile, Kit, Program, user_folder
from safepark.clients.failures import ApiFailure, Denial, kind_of_status
from safepark.clients.usage import Records, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from safepark.clients.command import AgentCommand
    from safepark.clients.failures import FailureKind
    from safepark.clients.options import OptionTable

# fmt: off
_OPTIONS: OptionTable = {
    "grant": ("--auto",),
    "keep": (
        "--agent NAME", "--format FORMAT", "--log-level LEVEL", "-m|--model NAME", "--print-logs", "--pure",
        "--thinking", "--variant NAME",
    ),
    "drop": (
        "--command NAME", "-c|--continue", "--cors DOMAIN...", "--dir DIR", "-f|--file FILE...", "--fork",
        "--hostname NAME", "-i|--interactive", "--mdns", "--mdns-domain NAME", "--mini", "--no-replay", "--port NUMBER",
        "--prompt TEXT", "--replay-limit COUNT", "-s|--session ID", "--title TEXT",
    ),
}
# fmt: on
_FAILURES: dict[str, FailureKind] = {"ContextOverflowError": "refused", "ProviderAuthError": "sign_in"}
_OF_ITS_FAMILY = """
WITH RECURSIVE family(id) AS (SELECT ? UNION SELECT session.id FROM session JOIN family ON parent_id = family.id)
SELECT id, data FROM message WHERE session_id IN family AND time_updated >= ?
"""
_LATEST = "SELECT id, data FROM {} WHERE session_id = ? AND time_updated >= ? {} ORDER BY time_created DESC LIMIT 1"
_SAID = """AND json_extract(data, '$.type') = 'text' AND json_extract(data, '$.time') IS NOT NULL"""
_REJECTED = "AND json_extract(data, '$.state.error') LIKE 'The user rejected permission%'"


class Opencode(Client):
    name = "opencode"
    own_folders = (".opencode",)
    own_files = ("opencode.json", "opencode.jsonc", "AGENTS.md")

    conversation_variable = "SAFEPARK_OPENCODE_SESSION"  # which the plugin gives to shell jobs
    marks_only_its_jobs = True
    session_variables = ("OPENCODE", "OPENCODE_PID")

    hook_events = {
        "PreToolUse": "before_tool",
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "Stop": "stop",
        "PostToolUse": "after_tool",
        "PreCompact": "before_compaction",
        "Retrying": "retrying",
        "Answered": "answered",
    }
    held_tools = ("bash", "edit", "write", "apply_patch")
    shell_tools = ("bash",)
    names_calls_to_hooks = True

    program = "opencode"
    program_paths = ("opencode-ai/bin/",)
    wakes_by_hook = True
    account_variables = ("OPENCODE_API_KEY",)
    folder_variable = "XDG_DATA_HOME"
    options = _OPTIONS
    folder_option = "--dir"
    subcommands = ("run",)
    conversation_options = ("--continue", "--session", "--fork")

    counts_spending = prices_its_requests = True

    def files(self, program: Program) -> list[ConfigFile]:
        folder = os.path.join(user_folder("XDG_CONFIG_HOME", ".config"), "opencode")
        server: dict[str, Any] = {"type": "local", "command": [*program.argv, "serve"]}
        if program.home:
            server["environment"] = {"SAFEPARK_HOME": program.home}
        with open(os.path.join(os.path.dirname(__file__), "opencode_plugin.js"), encoding="utf-8") as file:
            facts = {"hook": program.hook_argv(self), "held": self.held_tools, "variable": self.conversation_variable}
            plugin = f"// {SCRIPT_MARK}.\nconst SETUP = {json.dumps(facts)};\n\n{file.read()}"
        return [
            ConfigFile(os.path.join(folder, "opencode.json"), "opencode.json", "mcp", server),
            ConfigFile(os.path.join(folder, "plugins", f"{NAME}.js"), f".opencode/plugins/{NAME}.js", script=plugin),
        ]

    def equip(self, kit: Kit, program: Program, command: AgentCommand) -> None:
        from pathlib import Path

        server, plugin = self.files(program)
        settings = json.loads(command.environment.get("OPENCODE_CONFIG_CONTENT") or "{}")
        settings.setdefault("mcp", {})[NAME] = {**server.server, "timeout": SERVER_START_SECONDS * 1000}
        if not self.has_our_hooks(program, command.folder):
            settings.setdefault("plugin", []).append(Path(kit.add(f"{NAME}.js", plugin.script)).as_uri())
        kit.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)

    def failure_in(self, event: Mapping[str, Any]) -> FailureKind:
        is_limit = re.search(r"(?i)rate|limit|quota|exhausted|too many|429", event["error"])
        return kind_of_status(429 if is_limit else None, event["error"])

    def api_failure(self, command: AgentCommand, since: float) -> ApiFailure | None:
        for _, message in _ask(command, since, _LATEST.format("message", "")):
            name, details = message.get("error", {}).get("name"), message.get("error", {}).get("data", {})
            if name == "APIError" or name in _FAILURES:
                kind = _FAILURES.get(name) or kind_of_status(details.get("statusCode"), details["message"])
                at = message["time"].get("completed", message["time"]["created"]) / 1000
                return ApiFailure(kind, details["message"], _database(command), at)
        return None

    def last_denial(self, command: AgentCommand, since: float) -> Denial | None:
        parts = (part for _, part in _ask(command, since, _LATEST.format("part", _REJECTED)))
        return next((Denial(part["tool"], part["state"]["input"].get("command", "")) for part in parts), None)

    def last_words(self, command: AgentCommand, since: float) -> str | None:
        return next((part["text"] for _, part in _ask(command, since, _LATEST.format("part", _SAID))), None)

    def usage(self, command: AgentCommand, records: Records, since: float) -> Iterable[Usage]:
        """Its cost is 0 for a model whose price it does not know."""
        for name, message in _ask(command, since, _OF_ITS_FAMILY):
            if tokens := message.get("tokens"):
                at, cache, cost = message["time"]["created"] / 1000, tokens["cache"], message["cost"] or None
                written = tokens["output"] + tokens["reasoning"]
                yield Usage(name, at, message["modelID"], tokens["input"], written, cache["read"], cache["write"], cost)

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return "run" in arguments and not {"-i", "--interactive"} & set(arguments)

    def headless(self, command: AgentCommand) -> AgentCommand:
        return command if "run" in command.arguments else command.with_arguments(["run", *command.arguments])

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        """Its desktop program, and editors, talk to a server that has no terminal."""
        return not self.is_headless(argv)

    def ending_in(self, event: Mapping[str, Any]) -> tuple[int | None, str]:
        return event.get("exit_code"), event.get("output") or ""

    def hold_stop(self, reason: str) -> None:
        """A plugin hears of a turn's end only afterwards."""

    def with_options(self, options: Sequence[str], arguments: Sequence[str]) -> list[str]:
        return [arguments[0], *options, *arguments[1:]]

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["run", "--session", conversation_id, text]


def _database(command: AgentCommand) -> str:
    folder = os.path.join(command.user_folder("XDG_DATA_HOME", ".local/share"), "opencode")
    return os.path.join(folder, command.environment.get("OPENCODE_DB") or "opencode.db")


def _ask(command: AgentCommand, since: float, query: str) -> list[tuple[str, Any]]:
    import sqlite3
    from pathlib import Path

    address = Path(_database(command)).resolve(strict=True).as_uri()
    try:
        with closing(sqlite3.connect(f"{address}?mode=ro", uri=True)) as database:
            rows = database.execute(query, (command.conversation, since * 1000)).fetchall()
    except sqlite3.Error as error:
        raise ValueError(error) from error
    return [(name, json.loads(data)) for name, data in rows]
