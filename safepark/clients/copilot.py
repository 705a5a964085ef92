"""GitHub Copilot CLI."""

from __future__ import annotations

import os
import re
import sys

from safepark.clients.adapter import Client
from safepark.clients.config import NAME, SERVER_START_SECONDS, ConfigFile, Kit, Program, matcher_for, user_folder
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
    from collections.abc import Iterable, Iterator, Mapping, Sequence
    from typing import Any

    from safepark.clients.command import AgentCommand
    from safepark.clients.failures import FailureKind
    from safepark.clients.options import OptionTable

# fmt: off
_OPTIONS: OptionTable = {
    "grant": (
        "--add-dir DIR", "--add-github-mcp-tool TOOL", "--add-github-mcp-toolset NAME", "--allow-all|--yolo",
        "--allow-all-paths", "--allow-all-tools", "--allow-all-urls", "--allow-tool [TOOL]...", "--allow-url [URL]...",
        "--assisted-approval", "--enable-all-github-mcp-tools", "--mcp-github-auth SERVER",
    ),
    "keep": (
        "--additional-mcp-config JSON", "--agent NAME", "--allow-all-mcp-server-instructions", "--auto-tier NAME",
        "--autopilot", "--available-tools [TOOL]...", "--bash-env [SWITCH]", "--context TIER", "--deny-tool [TOOL]...",
        "--deny-url [URL]...", "--disable-builtin-mcps", "--disable-client-telemetry", "--disable-mcp-server NAME",
        "--disallow-temp-dir", "--enable-mcp-server NAME", "--enable-memory", "--excluded-tools [TOOL]...",
        "--experimental", "--log-dir DIR", "--log-level LEVEL", "--max-ai-credits COUNT",
        "--max-autopilot-continues COUNT", "--mode MODE", "--model NAME", "--no-ask-user", "--no-auto-update",
        "--no-bash-env", "--no-color", "--no-custom-instructions", "--no-experimental", "--no-remote",
        "--no-remote-export", "--output-format FORMAT", "--plan", "--plugin-dir DIR", "--reasoning-effort LEVEL",
        "--sandbox", "--secret-env-vars [NAME]...", "-s|--silent", "--stream MODE",
    ),
    "drop": (
        "--acp", "--attachment FILE", "--banner", "-C DIR", "--connect [ID]", "--continue", "--fleet",
        "-i|--interactive TEXT", "--mouse [SWITCH]", "-n|--name NAME", "--no-mouse", "--plain-diff", "-p|--prompt TEXT",
        "--remote", "-r|--resume [ID]", "--screen-reader", "--session-id ID", "--share [FILE]", "--share-gist",
        "--usage-output-file FILE",
    ),
}
# fmt: on
_FAILURES: dict[str, FailureKind] = {
    "context_limit": "refused",
    "rate_limit": "limit",
    **dict.fromkeys(("authentication", "authorization", "quota"), "sign_in"),
}


class Copilot(Client):
    name = "copilot"
    afterwards = f"Restart it, then check with `safepark doctor`. With -p, allow the tools by `--allow-tool {NAME}`."

    own_files = (".github/mcp.json", ".github/hooks", ".github/copilot", ".github/copilot-instructions.md")

    conversation_variable = "COPILOT_AGENT_SESSION_ID"
    agent_variables = ("COPILOT_CLI",)
    session_variables = (
        *("COPILOT_CLI_BINARY_VERSION", "COPILOT_CLI_RESOLVED_DIST_DIR", "COPILOT_HOOK_DIR", "COPILOT_PROJECT_DIR"),
    )

    # Spelt like this, its events come with Claude Code's fields and tool names.
    hook_events = {
        "PreToolUse": "before_tool",
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "Stop": "stop",
        "SessionEnd": "end",
        "PostToolUse": "after_tool",
        "PreCompact": "before_compaction",
    }
    held_tools = ("Bash", "Edit", "Write", "write_bash", "write_powershell")
    shell_tools = ("Bash",)
    automatic_prompts = ("<system_notification>",)
    names_calls_to_hooks = True
    hooks_run_in_copilot = ("user", "project")

    program = "copilot"
    program_paths = ("@github/copilot/",)
    account_variables = ("COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_")
    folder_variable = "COPILOT_HOME"
    options = _OPTIONS
    folder_option = "-C"
    prompt_option = "--prompt"
    conversation_options = ("--resume", "--continue", "--session-id")

    counts_spending = True
    budget_option, budget_unit = "--max-ai-credits", 0.01

    def files(self, program: Program) -> list[ConfigFile]:
        folder = user_folder("COPILOT_HOME", ".copilot")
        shells = ["powershell" if sys.platform == "win32" else "bash"]
        if program.is_portable:
            shells = ["bash", "powershell"]
        hook = {"type": "command", **dict.fromkeys(shells, program.hook_line(self))}
        hooks = {event: [hook | matcher_for(self, moment, f"{NAME}-.*")] for event, moment in self.hook_events.items()}
        server = {"type": "local", **program.server(tools=["*"])}
        return [
            ConfigFile(os.path.join(folder, "mcp-config.json"), ".github/mcp.json", "mcpServers", server),
            ConfigFile(
                os.path.join(folder, "hooks", f"{NAME}.json"),
                f".github/hooks/{NAME}.json",
                hooks=hooks,
                required={"version": 1},
            ),
        ]

    def equip(self, kit: Kit, program: Program, command: AgentCommand) -> None:
        server, hooks = self.files(program)
        servers = {NAME: {**server.server, "timeout": SERVER_START_SECONDS * 1000}}
        kit.options += [f"--additional-mcp-config=@{kit.add('server.json', {'mcpServers': servers})}"]
        kit.options += [f"--allow-tool={NAME}"]
        # Its sandbox also confines hooks, which then cannot reach safepark.
        if not (self.has_our_hooks(program, command.folder) or command.option("--sandbox")):
            kit.add("plugin.json", {"name": f"{NAME}-hooks", "hooks": "hooks.json"})
            kit.add("hooks.json", {**hooks.required, "hooks": hooks.hooks})
            kit.options.append(f"--plugin-dir={kit.folder}")

    def told(self, command: AgentCommand, text: str) -> AgentCommand:
        """It reads its input only if it has no other prompt."""
        whole = "\n\n".join(filter(None, [command.prompt, command.stdin, text]))
        return command.without("--prompt").with_options(f"--prompt={whole}")

    def conversations_since(self, command: AgentCommand, since: float) -> dict[str, str]:
        paths = changed_since(
            since, command.user_folder(self.folder_variable, ".copilot"), "session-state/*/events.jsonl"
        )
        openings = {path: first_entry(path)["data"] for path in paths if os.path.getsize(path)}
        return {each["sessionId"]: path for path, each in openings.items() if each["context"]["cwd"] == command.folder}

    def api_failure(self, command: AgentCommand, since: float) -> ApiFailure | None:
        last = next(_events(command, since, "session.error", "assistant.message"), None)
        if last is None or last["type"] != "session.error":
            return None
        error = last["data"]
        kind = kind_of_status(error.get("statusCode"), error["message"])
        if not error.get("statusCode"):
            kind = _FAILURES.get(error.get("errorType"), kind)
        return ApiFailure(kind, error["message"], _events_file(command), time_of(last))

    def last_words(self, command: AgentCommand, since: float) -> str | None:
        return next(
            filter(None, (each["data"]["content"] for each in _events(command, since, "assistant.message"))), None
        )

    def last_denial(self, command: AgentCommand, since: float) -> Denial | None:
        denied = set()
        for event in (each["data"] for each in _events(command, since, "permission.requested", "permission.completed")):
            if event.get("result", {}).get("kind", "").startswith("denied-no-approval-rule"):
                denied.add(event["requestId"])
            elif event["requestId"] in denied:
                return _as_denial(event["permissionRequest"])
        return None

    def usage(self, command: AgentCommand, records: Records, since: float) -> Iterable[Usage]:
        return records.usage_in(_events_file(command), b'"session.usage_record"', _usage_in)

    def model_of(self, command: AgentCommand) -> str | None:
        model = super().model_of(command) or command.environment.get("COPILOT_MODEL")
        return None if model == "auto" else model

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return any(word.partition("=")[0] in ("-p", "--prompt") for word in arguments)

    def ran_as(self, other: Client, event: Mapping[str, Any]) -> bool:
        return (
            other.name in ("claude-code", "vscode", self.name) and "timestamp" in event and "COPILOT_CLI" in os.environ
        )

    def ending_in(self, event: Mapping[str, Any]) -> tuple[int | None, str]:
        told = event["tool_result"]["text_result_for_llm"]
        ended = re.search(r"<[^<>]* exit code (\d+)>\s*$", told)
        return (int(ended[1]), told[: ended.start()]) if ended else (None, "")

    def add_context(self, event: Mapping[str, Any], text: str) -> dict[str, Any]:
        return {"additionalContext": text}

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        """No file of its settings can allow a server's tools, and without ours it could not even resume."""
        return [f"--allow-tool={NAME}", f"--resume={conversation_id}", "-p", text]


def _events_file(command: AgentCommand) -> str:
    folder = command.user_folder("COPILOT_HOME", ".copilot")
    return os.path.join(folder, "session-state", command.conversation or "", "events.jsonl")


def _events(command: AgentCommand, since: float, *types: str) -> Iterator[dict[str, Any]]:
    return (each for each in entries_since(since, _events_file(command)) if each["type"] in types)


def _as_denial(request: dict[str, Any]) -> Denial:
    """Its rules name a program, or a program's subcommand, and no arguments."""
    names = [each["identifier"] for each in request.get("commands", ()) if not each["readOnly"]]
    rules = [f"shell({name})" for name in names] + ["write"] * (request["kind"] == "write")
    grant = [] if re.search(r"[(),*\n]", "".join(names)) else [f"--allow-tool={rule}" for rule in rules]
    return Denial(request["kind"], request.get("fullCommandText", ""), grant)


def _usage_in(entry: dict[str, Any]) -> Usage | None:
    if entry["type"] != "session.usage_record":
        return None
    usage = entry["data"]["usage"]
    cached, stored = usage.get("cacheReadTokens", 0), usage.get("cacheWriteTokens", 0)
    read = usage.get("inputTokens", 0) - cached - stored
    return Usage(entry["id"], time_of(entry), usage["model"], read, usage.get("outputTokens", 0), cached, stored)
