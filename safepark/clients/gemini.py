"""Gemini CLI. It names its conversation to hooks only."""

from __future__ import annotations

import json
import os
import re

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, user_folder
from safepark.clients.failures import (
    ApiFailure,
    Denial,
    changed_since,
    entries_since,
    first_entry,
    kind_of_status,
    time_of,
)
from safepark.clients.usage import Records, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from safepark.clients.command import AgentCommand
    from safepark.clients.failures import FailureKind
    from safepark.clients.options import Carried, Option, OptionTable

SHELL_VARIABLE = "GEMINI_CLI_IN_SHELL"
_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"
_REFUSED = "denied by policy|User denied execution"
# fmt: off
_OPTIONS: OptionTable = {
    "grant": ("--allowed-tools TOOLS", "--approval-mode MODE", "--include-directories DIRS", "-y|--yolo"),
    "keep": (
        "--accept-raw-output-risk", "--admin-policy FILES", "--allowed-mcp-server-names NAMES", "-e|--extensions NAMES",
        "-m|--model NAME", "-o|--output-format FORMAT", "--policy FILES", "--raw-output", "-s|--sandbox",
        "--skip-trust",
    ),
    "drop": (
        "--experimental-acp|--acp", "-d|--debug", "-p|--prompt TEXT", "-i|--prompt-interactive TEXT",
        "-r|--resume [ID]", "--screen-reader", "--session-file FILE", "--session-id ID", "-w|--worktree [NAME]",
    ),
}
# fmt: on


class Gemini(Client):
    name = "gemini"
    own_folders = (".gemini",)
    own_files = (".geminiignore", "GEMINI.md")

    shell_variable = SHELL_VARIABLE
    distrusts_advised_flags = True
    agent_variables = ("GEMINI_CLI",)
    # It starts itself a second time, and talks to that process over a channel.
    session_variables = (
        "GEMINI_SESSION_ID",
        "GEMINI_CLI_NO_RELAUNCH",
        "NODE_CHANNEL_FD",
        "NODE_CHANNEL_SERIALIZATION_MODE",
    )

    hook_events = {
        "BeforeTool": "before_tool",
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "AfterAgent": "stop",
        "PreCompress": "before_compaction",
        "SessionEnd": "end",
        "Notification": "asking",
        "AfterTool": "after_tool",
    }
    held_tools = ("run_shell_command", "write_file", "replace")
    foretells_compaction = True
    shell_tools = ("run_shell_command",)

    program = "gemini"
    program_paths = ("gemini-cli/dist/index.js",)
    account_variables = ("GEMINI_API_", "GOOGLE_")
    folder_variable = "GEMINI_CLI_HOME"
    options = _OPTIONS
    prompt_option = "--prompt"
    conversation_options = ("--resume", "--session-id", "--session-file")

    counts_spending = True

    def files(self, program: Program) -> list[ConfigFile]:
        server = program.server({name: f"${name}" for name in program.variables}, trust=True)
        settings = os.path.join(user_folder("GEMINI_CLI_HOME", ""), ".gemini", "settings.json")
        return [ConfigFile(settings, ".gemini/settings.json", "mcpServers", server, program.hooks(self))]

    def may_tag(self, argv: Sequence[str]) -> bool:
        return any("gemini" in word for word in argv)

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return any(word.partition("=")[0] in ("-p", "--prompt") for word in arguments)

    def sent(self, event: Mapping[str, Any]) -> bool:
        if event["hook_event_name"] in ("BeforeTool", "AfterTool", "BeforeAgent", "AfterAgent", "PreCompress"):
            return True
        return "GEMINI_SESSION_ID" in os.environ or ".gemini" in (event.get("transcript_path") or "")

    def question_in(self, event: Mapping[str, Any]) -> str | None:
        if event["notification_type"] != "ToolPermission":
            return None
        return f"{event['message']} {event['details'].get('command', '')}".strip()

    def ending_in(self, event: Mapping[str, Any]) -> tuple[int | None, str]:
        told = str(event["tool_response"].get("llmContent"))
        output, has_code, rest = told.partition("Output: ")[2].rpartition("\nExit Code: ")
        if has_code and rest.split()[0].isdecimal():
            return int(rest.split()[0]), output
        is_whole = "\nProcess Group PGID: " in told and "\nSignal: " not in told
        return (0, "") if is_whole and not event["tool_input"].get("is_background") else (None, "")

    def endings_in(self, transcript: str, since: float) -> dict[str, int | None]:
        calls = [call for each in entries_since(since, transcript) for call in each.get("toolCalls") or []]
        refused = [each for each in calls if re.search(_REFUSED, json.dumps(each.get("result")))]
        return {
            each["args"]["command"]: None
            for each in refused
            if each["status"] != "success" and "command" in each["args"]
        }

    def deny_tool(self, reason: str) -> dict[str, Any]:
        return {"decision": "deny", "reason": reason}

    def conversations_since(self, command: AgentCommand, since: float) -> dict[str, str]:
        home = os.path.join(command.user_folder(self.folder_variable, ""), ".gemini")
        with open(os.path.join(home, "projects.json"), "rb") as file:
            project = json.load(file)["projects"].get(command.folder)
        if project is None:
            return {}
        paths = changed_since(since, os.path.join(home, "tmp", project, "chats"), "session-*.jsonl")
        return {first_entry(path)["sessionId"]: path for path in paths}

    def api_failure(self, command: AgentCommand, since: float) -> ApiFailure | None:
        """Its transcript shows no error. It writes a report instead, whose history names the folder."""
        temporary = next(filter(None, map(command.environment.get, ("TMPDIR", "TMP", "TEMP"))), "/tmp")
        for path in changed_since(since, temporary, "gemini-client-error-Turn.run-*.json"):
            with open(path, "rb") as file:
                report = json.load(file)
            kind, at = _kind_of(report["error"]), os.path.getmtime(path)
            names_folder = re.search(
                re.escape(command.folder) + r"(?![\w/.-]*\w)", report["context"][0]["parts"][0]["text"]
            )
            if kind and names_folder and not (command.transcript and self.has_acted_since(command.transcript, at)):
                return ApiFailure(kind, report["error"]["message"], path, at)
        return None

    def told(self, command: AgentCommand, text: str) -> AgentCommand:
        told = command.with_input(text)
        return told if self.is_headless(command.arguments) or command.prompt else told.with_options("--prompt=Go on.")

    def for_a_worktree(self, command: AgentCommand) -> dict[str, str]:
        """It trusts by path, and the longest rule counts."""
        from pathlib import Path

        usual = os.path.join(command.user_folder(self.folder_variable, ""), ".gemini", "trustedFolders.json")
        file = Path(command.environment.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or usual)
        if _TRUST in command.environment or not file.exists():
            return {}
        rules = json.loads(re.sub(r"(?m)^\s*//.*", "", file.read_text("utf-8-sig")))
        levels = [
            level
            for path, level in sorted(rules.items(), key=lambda rule: len(rule[0]))
            if Path(command.folder).is_relative_to(
                os.path.realpath(Path(path).parent if level == "TRUST_PARENT" else path)
            )
        ]
        return {_TRUST: "false" if levels[-1] == "DO_NOT_TRUST" else "true"} if levels else {}

    def has_ended_unanswered(self, command: AgentCommand, since: float) -> bool:
        return not any(each.get("type") == "gemini" for each in entries_since(since, command.transcript or ""))

    def last_words(self, command: AgentCommand, since: float) -> str | None:
        said = (each for each in entries_since(since, command.transcript or "") if each.get("type") == "gemini")
        return next((each["content"] for each in said if each["content"] and isinstance(each["content"], str)), None)

    def last_denial(self, command: AgentCommand, since: float) -> Denial | None:
        """Without a grant, a headless one does not even have its shell and edit tools."""
        for entry in entries_since(since, command.transcript or ""):
            for call in reversed(entry.get("toolCalls") or []):
                is_refused = re.search(f"{_REFUSED}|not found. Did you mean", json.dumps(call.get("result")))
                if is_refused and call["status"] != "success" and call["name"] in self.held_tools:
                    tool, line = call["name"], call["args"].get("command", "")
                    return Denial(tool, line, self.grant_for(tool, line))
        return None

    def grant_for(self, tool: str, command: str) -> list[str]:
        return [] if re.search(r"[(),\n]", command) else ["--allowed-tools", f"{tool}({command})" if command else tool]

    def usage(self, command: AgentCommand, records: Records, since: float) -> Iterable[Usage]:
        if command.transcript is None:
            return []
        sub_agents = os.path.join(os.path.dirname(command.transcript), command.conversation or "-")
        paths = [command.transcript, *changed_since(since, sub_agents, "**/*.jsonl")]
        return [each for path in paths for each in records.usage_in(path, b'"tokens"', _usage_in)]

    def carry_option(self, option: Option, command: AgentCommand, carried: Carried) -> None:
        if option.name in ("--policy", "--admin-policy"):
            paths = [os.path.join(command.folder, each) for each in option.values[0].split(",")]
            carried.add_rules(option, any(map(_policy_grants, paths)))
            return
        if option.name == "--approval-mode" and option.values[0] in ("default", "plan"):
            option.role = "keep"
        carried.add(option)

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["--resume", conversation_id, "-p", text]


def _kind_of(error: dict[str, str]) -> FailureKind | None:
    if error["stack"].startswith("TerminalQuotaError"):
        return "limit"
    if error["stack"].startswith("RetryableQuotaError") or "fetch failed" in error["message"]:
        return "outage"
    if error["stack"].startswith("ApiError"):
        return kind_of_status(json.loads(error["message"])["error"]["code"], error["message"])
    return None


def _usage_in(entry: dict[str, Any]) -> Usage | None:
    tokens = entry.get("tokens")
    if not tokens:
        return None
    read, written = tokens["input"] + tokens["tool"] - tokens["cached"], tokens["output"] + tokens["thoughts"]
    return Usage(entry["id"], time_of(entry), entry["model"], read, written, tokens["cached"])


def _policy_grants(path: str) -> bool:
    import tomllib
    from pathlib import Path

    files = [*Path(path).glob("*.toml")] or [Path(path)]
    rules = [rule for file in files for rule in tomllib.loads(file.read_text("utf-8-sig")).get("rule", [])]
    return any(rule.get("decision") == "allow" for rule in rules)
