"""What each client needs, and in which file. `install`, `doctor` and client-configs/ are all made from this."""

import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from safepark_server.hooks.hold import HELD_TOOLS

NAME = "safepark"
_REWAKE_SECONDS = 7 * 86400


class Program(NamedTuple):
    """How a client is to start safepark."""

    argv: Sequence[str]
    home: str | None = None  # a SAFEPARK_HOME to pass on, since some clients drop the environment
    variables: Sequence[str] = ()  # that the settings name, and that some clients withhold unless asked

    def server(self, env: Mapping[str, str] | None = None, **extra: Any) -> dict[str, Any]:
        env = {**({"SAFEPARK_HOME": self.home} if self.home else {}), **(env or {})}
        return {"command": self.argv[0], "args": [*self.argv[1:], "serve"], **({"env": env} if env else {}), **extra}

    def hook(self, client: str, *flags: str, **extra: Any) -> dict[str, Any]:
        prefix = ["env", f"SAFEPARK_HOME={self.home}"] if self.home else []
        return {
            "type": "command",
            "command": shlex.join([*prefix, *self.argv, "hook", "--client", client, *flags]),
            **extra,
        }


@dataclass(frozen=True)
class ConfigFile:
    user: Callable[[], Path]
    project: str | None
    servers_key: str | None = None
    server: Mapping[str, Any] = field(default_factory=dict)
    hooks: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)
    allow: Sequence[str] = ()


class Client(NamedTuple):
    files: Callable[[Program], list[ConfigFile]]
    afterwards: str = "Restart the client, then check with `safepark doctor`."


def _folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default)


def _application_data(name: str) -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support" / name
    return _folder("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME", ".config") / name


def _hooks(program: Program, client: str, before_tool: str, others: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    hook = program.hook(client)
    held = {"matcher": "|".join(HELD_TOOLS[client]), "hooks": [hook]}
    return {before_tool: [held], **{event: [{"hooks": [hook]}] for event in others}}


def _claude_code(program: Program) -> list[ConfigFile]:
    hooks = _hooks(program, "claude-code", "PreToolUse", ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"))
    hooks["Stop"].append(
        {"hooks": [program.hook("claude-code", "--rewake", asyncRewake=True, timeout=_REWAKE_SECONDS)]}
    )
    return [
        ConfigFile(
            lambda: _folder("CLAUDE_CONFIG_DIR", "") / ".claude.json",
            ".mcp.json",
            "mcpServers",
            {"type": "stdio", **program.server(alwaysLoad=True)},
        ),
        ConfigFile(
            lambda: _folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json",
            ".claude/settings.json",
            hooks=hooks,
            allow=[f"mcp__{NAME}", f"Bash({NAME} wait:*)"],
        ),
    ]


def _codex(program: Program) -> list[ConfigFile]:
    # Codex passes a server only the variables that are listed.
    passed_on = ["SAFEPARK_RUN", "SAFEPARK_ATTEMPT", "CODEX_HOME", *program.variables]
    server = program.server(required=True, default_tools_approval_mode="approve", env_vars=passed_on)
    hooks = _hooks(program, "codex", "PreToolUse", ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"))
    return [
        ConfigFile(
            lambda: _folder("CODEX_HOME", ".codex") / "config.toml", ".codex/config.toml", "mcp_servers", server
        ),
        ConfigFile(lambda: _folder("CODEX_HOME", ".codex") / "hooks.json", ".codex/hooks.json", hooks=hooks),
    ]


def _gemini(program: Program) -> list[ConfigFile]:
    hooks = _hooks(
        program, "gemini", "BeforeTool", ("SessionStart", "BeforeAgent", "AfterAgent", "PreCompress", "SessionEnd")
    )
    return [
        ConfigFile(
            lambda: _folder("GEMINI_CLI_HOME", "") / ".gemini" / "settings.json",
            ".gemini/settings.json",
            "mcpServers",
            program.server({name: f"${name}" for name in program.variables}, trust=True),
            hooks,
        )
    ]


def _cursor(program: Program) -> list[ConfigFile]:
    return [
        ConfigFile(lambda: Path.home() / ".cursor" / "mcp.json", ".cursor/mcp.json", "mcpServers", program.server())
    ]


def _vscode(program: Program) -> list[ConfigFile]:
    server = {"type": "stdio", **program.server()}
    return [ConfigFile(lambda: _application_data("Code") / "User" / "mcp.json", ".vscode/mcp.json", "servers", server)]


def _claude_desktop(program: Program) -> list[ConfigFile]:
    return [
        ConfigFile(
            lambda: _application_data("Claude") / "claude_desktop_config.json", None, "mcpServers", program.server()
        )
    ]


CLIENTS = {
    "claude-code": Client(_claude_code),
    "codex": Client(
        _codex, "Restart Codex and trust the new hooks with /hooks, or it skips them. Then run `safepark doctor`."
    ),
    "gemini": Client(_gemini),
    "cursor": Client(_cursor),
    "vscode": Client(_vscode),
    "claude-desktop": Client(_claude_desktop),
}
