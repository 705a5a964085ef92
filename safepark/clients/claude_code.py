"""Claude Code."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress

from safepark import __version__
from safepark.clients.adapter import Client
from safepark.clients.config import NAME, SERVER_START_SECONDS, ConfigFile, Kit, Program, user_folder
from safepark.clients.failures import ApiFailure, changed_since, entries_since, kind_of_status, time_of
from safepark.clients.options import Carried, Option, read_options
from safepark.clients.usage import Records, Usage, settled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from safepark.clients.command import AgentCommand
    from safepark.clients.failures import FailureKind
    from safepark.clients.options import OptionTable

CONVERSATION_VARIABLE = "CLAUDE_CODE_SESSION_ID"
_ENTRY_POINT = "CLAUDE_CODE_ENTRYPOINT"
_REWAKE_SECONDS = 7 * 86400
_FAILURES: dict[str, FailureKind] = {
    "rate_limit": "limit",
    **dict.fromkeys(("overloaded", "server_error"), "outage"),
    **dict.fromkeys(("authentication_failed", "oauth_org_not_allowed", "billing_error"), "sign_in"),
}
_PROMPTS = ("permission_prompt", "elicitation_dialog", "agent_needs_input")
_MODES_THAT_GRANT = ("acceptEdits", "auto", "bypassPermissions")
_PLUGINS_TOOLS = f"mcp__plugin_{NAME}_{NAME}"
_LONGEST_NAME = 200
# fmt: off
_OPTIONS: OptionTable = {
    "grant": (
        "--add-dir DIR...", "--allowed-tools|--allowedTools TOOL...", "--dangerously-skip-permissions", "--chrome",
        "--permission-mode MODE",
    ),
    "keep": (
        "--agent NAME", "--agents JSON", "--append-system-prompt TEXT", "--append-system-prompt-file FILE",
        "--autocompact SIZE", "--bare", "--betas NAME...", "--brief", "--debug-file FILE", "--disable-slash-commands",
        "--disallowed-tools|--disallowedTools TOOL...", "--effort LEVEL", "--exclude-dynamic-system-prompt-sections",
        "--fallback-model NAME", "--forward-subagent-text", "--include-hook-events", "--include-partial-messages",
        "--json-schema JSON", "--max-budget-usd AMOUNT", "--max-thinking-tokens COUNT", "--max-turns COUNT",
        "--mcp-config JSON...", "--model NAME", "--no-chrome", "--output-format FORMAT", "--plugin-dir DIR",
        "--plugin-url URL", "--restricted", "--safe-mode", "--setting-sources LIST", "--settings JSON",
        "--strict-mcp-config", "--system-prompt TEXT", "--system-prompt-file FILE", "--system-prompt-snapshot SWITCH",
        "--tools TOOL...", "--verbose",
    ),
    "drop": (
        "--allow-account-switch", "--allow-dangerously-skip-permissions", "--ax-screen-reader", "--bg|--background",
        "-c|--continue", "-d|--debug [FILTER]", "--file FILE...", "--fork-session", "--from-pr [PR]", "--ide",
        "--input-format FORMAT", "-n|--name NAME", "--no-session-persistence", "--permission-prompt-tool TOOL",
        "--permission-prompts TARGET", "-p|--print", "--prompt-suggestions [SWITCH]", "--remote-control [NAME]",
        "--remote-control-session-name-prefix TEXT", "--replay-user-messages", "-r|--resume [ID]", "--session-id ID",
        "--teleport [ID]", "--tmux", "-w|--worktree [NAME]",
    ),
}
# fmt: on


class ClaudeCode(Client):
    name = "claude-code"
    own_folders = (".claude",)
    own_files = (".mcp.json", "CLAUDE.md", "CLAUDE.local.md")
    # It otherwise hides a tool until it is searched for, and a stuck agent does not know to search.
    main_tool_meta = {"anthropic/alwaysLoad": True}
    dialog_lines = 3

    conversation_variable = CONVERSATION_VARIABLE  # a server's copy is stale after /clear
    pid_variable = "CLAUDE_PID"
    agent_variables = ("CLAUDECODE", "CLAUDE_CODE_CHILD_SESSION")
    editor_variables = ("CLAUDECODE",)
    session_variables = (
        *(_ENTRY_POINT, "CLAUDE_CODE_SSE_PORT", "CLAUDE_ENV_FILE", "CLAUDE_PROJECT_DIR", "CLAUDE_CODE_CHILD_SESSION"),
        *("CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN"),
    )

    hook_events = {
        "PreToolUse": "before_tool",
        "SessionStart": "start",
        "UserPromptSubmit": "prompt",
        "Stop": "stop",
        "SessionEnd": "end",
        "StopFailure": "failure",
        "PermissionRequest": "asking",
        "Notification": "notice",
        "PostToolUse": "after_tool",
        "PostToolUseFailure": "after_tool",
        "PermissionDenied": "refusal",
        "SubagentStart": "agent_start",
        "SubagentStop": "agent_stop",
    }
    held_tools = ("Bash", "PowerShell", "Monitor", "Edit", "MultiEdit", "Write", "NotebookEdit")
    shell_tools = ("Bash", "PowerShell", "Monitor")
    hooks_need_no_shell = True  # on Windows its shell is Git Bash or PowerShell, whichever it finds
    hooks_run_in_copilot = ("project",)
    call_meta = "claudecode/toolUseId"
    automatic_prompts = ("<task-notification>", "Your claude.ai usage limit has reset.")

    continues_after_limit = True

    program = "claude"
    program_paths = ("claude-code/cli.js", "/claude/versions/")
    checks_sign_in = ("auth", "status")
    wakes_by_hook = True
    account_variables = ("ANTHROPIC_", "CLAUDE_CODE_OAUTH", "CLAUDE_CODE_USE_")
    folder_variable = "CLAUDE_CONFIG_DIR"
    options = _OPTIONS
    conversation_options = ("--continue", "--resume", "--session-id", "--fork-session", "--from-pr")

    counts_spending = prices_its_requests = keeps_to_a_budget = True
    budget_option = "--max-budget-usd"
    unrecorded_option = "--no-session-persistence"
    lists_open_conversations = ("agents", "--json")  # resuming one that is open would silently fork it

    def files(self, program: Program) -> list[ConfigFile]:
        hooks = program.hooks(self)
        # An open conversation is woken from inside, by a hook that waits in the background.
        rewake = program.hook(self, "--rewake", asyncRewake=True, timeout=_REWAKE_SECONDS)
        for event in ("Stop", "StopFailure", "SessionStart"):
            hooks[event].append({"hooks": [rewake]})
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

    def equip(self, kit: Kit, program: Program, command: AgentCommand) -> None:
        plugins = [value for each in command.options if each.name == "--plugin-dir" for value in each.values]
        if any(_is_our_plugin(os.path.join(command.folder, each)) for each in plugins):
            kit.options.append(f"--allowedTools={_PLUGINS_TOOLS}")
            return
        server = kit.add("server.json", {"mcpServers": {NAME: self.files(program)[0].server}})
        kit.options += [f"--mcp-config={server}", f"--allowedTools=mcp__{NAME}"]
        kit.environment |= dict.fromkeys(("MCP_TIMEOUT", "MCP_CONNECT_TIMEOUT_MS"), str(SERVER_START_SECONDS * 1000))
        if not self.has_our_hooks(program, command.folder):  # `--settings` would displace the user's own.
            kit.add(".claude-plugin/plugin.json", {"name": f"{NAME}-hooks"})
            kit.add("hooks/hooks.json", {"hooks": program.hooks(self)})
            kit.options.append(f"--plugin-dir={kit.folder}")

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return bool({"-p", "--print"} & set(arguments))

    def headless(self, command: AgentCommand) -> AgentCommand:
        return command if self.is_headless(command.arguments) else command.with_arguments(["-p", *command.arguments])

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        entry_point = os.environ.get(_ENTRY_POINT)
        if entry_point:
            return not entry_point.startswith("sdk")
        return super().is_attended(argv, on_terminal)

    def question_in(self, event: Mapping[str, Any]) -> str | None:
        if "notification_type" in event:
            return str(event["message"]) if event["notification_type"] in _PROMPTS else None
        if event["tool_name"] == "AskUserQuestion":
            return " ".join(each["question"] for each in event["tool_input"]["questions"])
        return super().question_in(event)

    def ending_in(self, event: Mapping[str, Any]) -> tuple[int | None, str]:
        if "error" in event:
            first, _, rest = event["error"].partition("\n")
            code = first.removeprefix("Exit code ")
            return (int(code), rest) if code.isdecimal() else (None, event["error"])
        response = event.get("tool_response")
        in_background = event["tool_input"].get("run_in_background") or event["tool_name"] == "Monitor"
        if in_background or (
            isinstance(response, dict) and (response.get("backgroundTaskId") or response.get("interrupted"))
        ):
            return None, ""
        return 0, ""

    def endings_in(self, transcript: str, since: float) -> dict[str, int | None]:
        refused = [each for each in entries_since(since, transcript) if each.get("toolDenialKind")]
        return {part["tool_use_id"]: None for each in refused for part in each["message"]["content"]}

    def sub_agents_transcript(self, transcript: str, agent_id: str) -> str:
        return os.path.join(transcript.removesuffix(".jsonl"), "subagents", f"agent-{agent_id}.jsonl")

    def failure_in(self, event: Mapping[str, Any]) -> FailureKind | None:
        return _FAILURES.get(event["error"])

    def has_jobs(self, event: Mapping[str, Any]) -> bool:
        return bool(event.get("background_tasks"))

    def scheduled_prompts(self, event: Mapping[str, Any]) -> list[str]:
        return [each["prompt"] for each in event.get("session_crons") or []]

    def conversations_since(self, command: AgentCommand, since: float) -> dict[str, str]:
        projects = os.path.join(command.user_folder(self.folder_variable, ".claude"), "projects")
        paths = changed_since(since, projects, f"{_filed_as(command.folder)}/*.jsonl")
        return {os.path.basename(path).removesuffix(".jsonl"): path for path in paths}

    def api_failure(self, command: AgentCommand, since: float) -> ApiFailure | None:
        if command.transcript is None:
            return None
        last = _last_message(command.transcript, since)
        if not last.get("isApiErrorMessage"):
            return None
        said, kind = last["message"]["content"][0]["text"], _FAILURES.get(last["error"])
        if kind is None and (last.get("apiErrorStatus") or last.get("apiError") == "unexpected_response"):
            kind = kind_of_status(last.get("apiErrorStatus"), said)
        if kind is None and last["error"] != "invalid_request":
            return None
        limit = last.get("quotaLimits") or last.get("apiErrorParams", {}).get("rate_limit_info", {})
        return ApiFailure(kind or "refused", said, command.transcript, time_of(last), limit.get("resetsAt"))

    def last_words(self, command: AgentCommand, since: float) -> str | None:
        messages = (each for each in entries_since(since, command.transcript or "") if each["type"] == "assistant")
        parts = (part for each in messages for part in reversed(each["message"]["content"]))
        return next((part["text"] for part in parts if part.get("text")), None)

    def grant_for(self, tool: str, command: str) -> list[str]:
        if re.search(r"[(),*\n]", tool + command):  # Those would make it more than one rule.
            return []
        return ["--allowedTools", f"{tool}({command})" if command else tool]

    def usage(self, command: AgentCommand, records: Records, since: float) -> Iterable[Usage]:
        transcript = command.transcript or ""
        requests, totals = list[Usage](), list[Usage]()
        for each in records.usage_in(transcript, b"okens", _usage_in):
            if each.cost is None:
                requests.append(each)
            else:
                totals.append(each._replace(at=max([each.at, *(last.at for last in requests[-1:])])))
        for path in (
            changed_since(since, transcript.removesuffix(".jsonl"), "subagents/**/*.jsonl") if transcript else ()
        ):
            requests += records.usage_in(path, b'"usage"', _usage_in)
        return settled(list({each.id: each for each in requests}.values()), totals, since)

    def has_acted_since(self, transcript: str, moment: float) -> bool:
        return bool(_last_message(transcript, moment))

    def reads_text(self, arguments: Sequence[str]) -> bool:
        return "--input-format stream-json" not in " ".join(arguments).replace("=", " ")

    def carry(self, command: AgentCommand, with_grants: bool) -> Carried:
        names = [option.name for option in read_options(command.arguments, self.options)]
        # A program that drives it may check each tool call itself, and those checks cannot come along.
        carried = super().carry(command, with_grants and "--input-format" not in names)
        if command.mode == "plan":
            carried.add(Option("--permission-mode", "keep", ["plan"]))
        if {"--plugin-dir", "--plugin-url"} & set(names):
            carried.add(Option("--allowedTools", "keep", [_PLUGINS_TOOLS]))
        if "--no-session-persistence" in names:
            carried.obstacle = "it was started with --no-session-persistence"
        return carried

    def carry_option(self, option: Option, command: AgentCommand, carried: Carried) -> None:
        if option.name == "--settings":
            carried.add_rules(option, _settings_grant(option.values[0], command.folder))
            return
        if option.name == "--permission-mode" and option.values[0] not in _MODES_THAT_GRANT:
            option.role = "keep"
        if option.name in ("--permission-mode", "--dangerously-skip-permissions") and command.mode == "plan":
            return  # a person has switched to that since
        if option.name == "--allowedTools" and not carried.with_grants:
            own = re.findall(rf"\bmcp__{NAME}(?:__[\w*]+)?(?![\w-])", " ".join(option.values))
            if own:  # or it could not even resume
                carried.add(Option(option.name, "keep", own))
        carried.add(option)

    def wake_closed(self, conversation_id: str, text: str) -> list[str]:
        return ["-p", "--resume", conversation_id, text]


def _filed_as(folder: str) -> str:
    """Claude Code goes by UTF-16 units, and ends a long name with Java's hash of the path, in base 36."""
    import struct

    units = [unit for (unit,) in struct.iter_unpack("<H", folder.encode("utf-16-le", "surrogatepass"))]
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _LONGEST_NAME:
        return name
    number, digits = 0, ""
    for unit in units:
        number = (number * 31 + unit) % 2**32
    number = min(number, 2**32 - number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{name[:_LONGEST_NAME]}-{digits or 0}"


def _last_message(transcript: str, since: float) -> dict[str, Any]:
    return next((each for each in entries_since(since, transcript) if each["type"] in ("user", "assistant")), {})


def _usage_in(entry: dict[str, Any]) -> Usage | None:
    """At each exit, it writes down the totals of the whole conversation."""
    if entry["type"] == "cost-state":
        names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        read, written, cached, stored = (sum(each[name] for each in entry["modelUsage"].values()) for name in names)
        at = (entry["startTime"] + entry["totalDuration"]) / 1000
        return Usage(f"total {at}", at, "", read, written, cached, stored, entry["totalCostUSD"])
    message = entry.get("message") or {}
    if entry["type"] != "assistant" or entry.get("isApiErrorMessage") or not message.get("usage"):
        return None
    usage, model = message["usage"], entry.get("requestedModel") or message["model"]
    cached, stored = (usage.get(f"cache_{how}_input_tokens") or 0 for how in ("read", "creation"))
    return Usage(message["id"], time_of(entry), model, usage["input_tokens"], usage["output_tokens"], cached, stored)


def _is_our_plugin(folder: str) -> bool:
    with suppress(OSError, ValueError), open(os.path.join(folder, ".claude-plugin", "plugin.json"), "rb") as file:
        return bool(json.load(file).get("name") == NAME)
    return False


def _settings_grant(given: str, folder: str) -> bool:
    if not given.lstrip().startswith("{"):
        with open(os.path.join(folder, given), encoding="utf-8-sig") as file:
            given = file.read()
    permissions = json.loads(given).get("permissions", {})
    adds = permissions.get("allow") or permissions.get("additionalDirectories")
    return bool(adds) or permissions.get("defaultMode") in _MODES_THAT_GRANT
