"""GitHub Copilot CLI."""

from __future__ import annotations

import os
import re
import sys

from safepark.clients.adapter import Client
from safepark.clients.config import NAME, ConfigFile, Program, matcher_for, user_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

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
        "--secret-env-vars [NAME]...", "-s|--silent", "--stream MODE",
    ),
    "drop": (
        "--acp", "--attachment FILE", "--banner", "-C DIR", "--connect [ID]", "--continue", "--fleet",
        "-i|--interactive TEXT", "--mouse [SWITCH]", "-n|--name NAME", "--no-mouse", "--plain-diff", "-p|--prompt TEXT",
        "--remote", "-r|--resume [ID]", "--screen-reader", "--session-id ID", "--share [FILE]", "--share-gist",
        "--usage-output-file FILE",
    ),
}
# fmt: on


class Copilot(Client):
    name = "copilot"
    afterwards = f"Restart it, then check with `safepark doctor`. With -p, allow the tools by `--allow-tool {NAME}`."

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

    program = "copilot"
    program_paths = ("@github/copilot/",)
    account_variables = ("COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_")
    folder_variable = "COPILOT_HOME"
    options = _OPTIONS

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
