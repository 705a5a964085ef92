"""Cline CLI. Its hooks are scripts that are named after their events."""

from __future__ import annotations

import os
import shlex
import sys

from safepark.clients.adapter import Client
from safepark.clients.config import SCRIPT_MARK, ConfigFile, Program, powershell_string, user_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

_VARIABLE = "SAFEPARK_CLINE_SESSION"
_SCRIPTS = ("PreToolUse", "PostToolUse", "TaskStart", "UserPromptSubmit", "TaskComplete", "SessionShutdown")


class Cline(Client):
    name = "cline"
    own_folders = (".cline",)

    conversation_variable = _VARIABLE  # which the hook puts before each shell command
    marks_only_its_jobs = True

    hook_events = {
        "tool_call": "before_tool",
        "tool_result": "after_tool",
        "agent_start": "start",
        "prompt_submit": "prompt",
        "agent_end": "stop",
        "session_shutdown": "end",
    }
    held_tools = ("run_commands", "editor", "apply_patch")
    shell_tools = ("run_commands",)
    automatic_prompts = ("[SYSTEM]",)
    names_calls_to_hooks = True
    shares_a_process = True  # its hub, once that is running

    def files(self, program: Program) -> list[ConfigFile]:
        folder = user_folder("CLINE_DIR", ".cline")
        data = os.environ.get("CLINE_DATA_DIR") or os.path.join(folder, "data")
        # It runs a script of each ending, so this one leaves the usual names to the user.
        ending, script = ".bash", f"#!/bin/sh\n# {SCRIPT_MARK}.\nexec {program.hook_line(self)}\n"
        if sys.platform == "win32":
            ending, script = ".ps1", f"\ufeff# {SCRIPT_MARK}.\n{program.hook_line(self)}\n"
        return [
            ConfigFile(os.path.join(data, "settings", "cline_mcp_settings.json"), None, "mcpServers", program.server()),
            *(ConfigFile(os.path.join(folder, "hooks", each + ending), None, script=script) for each in _SCRIPTS),
        ]

    def is_attended(self, argv: Sequence[str], on_terminal: bool) -> bool:
        """The hub stays after a turn, as an open terminal does."""
        return on_terminal or "--cline-hub-daemon" in argv

    def translate(self, event: dict[str, Any]) -> dict[str, Any]:
        call = event.get("tool_call") or event.get("tool_result") or {}
        given = call.get("input")
        translated = {
            "hook_event_name": event["hookName"],
            "session_id": (event.get("sessionContext") or {}).get("rootSessionId") or event["taskId"],
            "cwd": next(iter(event["workspaceRoots"]), None),
            "prompt": (event.get("userPromptSubmit") or {}).get("prompt", ""),
            "tool_name": call.get("name"),
            "tool_use_id": call.get("id"),
            "tool_input": given if isinstance(given, dict) else {},
            "tool_response": call.get("output"),
        }
        if call.get("name") in self.shell_tools:
            commands = [_unmarked(each, translated["session_id"]) for each in _commands_in(given)]
            translated["tool_input"] = {"command": "\n".join(commands), "commands": commands}
        return translated

    def ending_in(self, event: Mapping[str, Any]) -> tuple[int | None, str]:
        results = event["tool_response"]
        if not isinstance(results, list):
            return None, ""
        failed = next((each for each in results if not each["success"]), None)
        if failed is None:
            return 0, ""
        code = failed.get("error", "").removeprefix("Command exited with code ")
        return int(code) if code.isdecimal() else None, failed["result"]

    def deny_tool(self, reason: str) -> dict[str, Any]:
        """To cancel would end the whole task without a word. A call with no input fails, and does nothing."""
        return {"overrideInput": {}, "context": reason}

    def mark_command(self, event: Mapping[str, Any]) -> dict[str, Any] | None:
        commands = [_marked(each, event["session_id"]) for each in event["tool_input"]["commands"]]
        return {"overrideInput": {"commands": commands}} if commands else None

    def add_context(self, event: Mapping[str, Any], text: str) -> dict[str, Any]:
        return {"context": text}

    def hold_stop(self, reason: str) -> None:
        """It does not wait for the hook at a turn's end."""


def _marking(conversation_id: str) -> str:
    if sys.platform == "win32":
        return f"$env:{_VARIABLE} = {powershell_string(conversation_id)}; "
    # A shell shows others only the variables that it began with, so it begins again.
    return f'export {_VARIABLE}={shlex.quote(conversation_id)}; exec "$0" -c '


def _marked(command: str, conversation_id: str) -> str:
    return _marking(conversation_id) + (command if sys.platform == "win32" else shlex.quote(command))


def _unmarked(command: str, conversation_id: str) -> str:
    rest = command.removeprefix(_marking(conversation_id))
    if rest == command or sys.platform == "win32":
        return rest
    return shlex.split(rest)[0]


def _commands_in(given: Any) -> list[str]:
    """Its shell tool takes one command or several, each as a line or as a program with arguments."""
    if isinstance(given, list):
        return [command for each in given for command in _commands_in(each)]
    if not isinstance(given, dict):
        return [given] if isinstance(given, str) else []
    if "args" not in given:
        return _commands_in(given.get("commands") or given.get("command") or given.get("cmd"))
    argv = [given["command"], *given["args"]]
    return [" ".join(["&", *map(powershell_string, argv)]) if sys.platform == "win32" else shlex.join(argv)]
