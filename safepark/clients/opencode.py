"""opencode. It has plugins in place of hooks, so one of those calls `safepark hook`."""

from __future__ import annotations

import json
import os

from safepark.clients.adapter import Client
from safepark.clients.config import NAME, SCRIPT_MARK, ConfigFile, Program, user_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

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


class Opencode(Client):
    name = "opencode"
    own_folders = (".opencode",)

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

    def is_headless(self, arguments: Sequence[str]) -> bool:
        return "run" in arguments and not {"-i", "--interactive"} & set(arguments)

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
