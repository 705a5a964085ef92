"""The parts from which an adapter describes its client's config files."""

from __future__ import annotations

import json
import os
import shlex
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from safepark.clients.adapter import Client

    Hooks = dict[str, list[dict[str, Any]]]

NAME = "safepark"
SERVER_START_SECONDS = 120  # A launch waits this long for its server, so that its first request has the tools.
ALWAYS_PASSES = "; exit 0"  # It means the same in sh and in PowerShell.
SCRIPT_MARK = "Written by `safepark install`"


class Program:
    """How a client is to start safepark."""

    def __init__(self, argv: Sequence[str], home: str | None = None, variables: Sequence[str] = ()) -> None:
        self.argv = argv
        self.home = home  # a SAFEPARK_HOME to pass on, since some clients drop the environment
        self.variables = variables  # that the settings name, and that some clients withhold unless asked

    @property
    def is_portable(self) -> bool:
        """Whether it relies on the client's environment for its path and its home."""
        return list(self.argv) == [NAME]

    def server(self, env: Mapping[str, str] | None = None, **extra: Any) -> dict[str, Any]:
        entry: dict[str, Any] = {"command": self.argv[0], "args": [*self.argv[1:], "serve"]}
        if self.home:
            env = {"SAFEPARK_HOME": self.home, **(env or {})}
        if env:
            entry["env"] = dict(env)
        return entry | extra

    def hook_argv(self, client: Client, *flags: str) -> list[str]:
        home = ["--home", self.home] if self.home else []
        return [*self.argv, "hook", "--client", client.name, *flags, *home]

    def hook_line(self, client: Client, *flags: str) -> str:
        """For the shell in which clients run hooks: PowerShell on Windows."""
        # Copilot CLI denies a tool whose hook fails, and in its sandbox no hook of safepark's can start.
        must_pass = not flags and ("project" if self.is_portable else "user") in client.hooks_run_in_copilot
        if sys.platform == "win32":
            return _for_powershell(self.hook_argv(client, *flags)) + ALWAYS_PASSES * must_pass
        home = ["env", f"SAFEPARK_HOME={self.home}"] if self.home else []
        return shlex.join([*home, *Program(self.argv).hook_argv(client, *flags)]) + ALWAYS_PASSES * must_pass

    def hook(self, client: Client, *flags: str, **extra: Any) -> dict[str, Any]:
        if sys.platform == "win32" and client.hooks_need_no_shell and not self.is_portable:
            command, *arguments = self.hook_argv(client, *flags)
            return {"type": "command", "command": command, "args": arguments, **extra}
        return {"type": "command", "command": self.hook_line(client, *flags), **extra}

    def hooks(self, client: Client) -> Hooks:
        """One hook for each of the client's events, in a group."""
        return {
            event: [matcher_for(client, moment) | {"hooks": [self.hook(client)]}]
            for event, moment in client.hook_events.items()
        }


def matcher_for(client: Client, moment: str, own_tools: str = "") -> dict[str, Any]:
    """`own_tools` matches safepark's, where the hook must see those too."""
    if moment == "before_tool":
        if client.call_meta:
            own_tools = f"mcp__.*{NAME}__.*"
        return {"matcher": "|".join(filter(None, [*client.held_tools, own_tools]))}
    if moment == "refusal":
        return {"matcher": "|".join(client.shell_tools)}
    return {}


def _for_powershell(argv: Sequence[str]) -> str:
    """A line that needs no quotes also works in cmd. One that begins with a quote is only a string, without `&`."""
    words = [word if _is_plain(word) else powershell_string(word) for word in argv]
    return " ".join(words if words[0] == argv[0] else ["&", *words])


def _is_plain(word: str) -> bool:
    return all(each.isalnum() or each in "-_.:\\/" for each in word)


def powershell_string(text: str) -> str:
    quotes = "'\u2018\u2019\u201a\u201b"  # it takes all of these for a single quote
    return "'" + "".join(each * 2 if each in quotes else each for each in text) + "'"


class ConfigFile:
    """One of a client's files, and what safepark puts in it. `project` is its path within a project, if it has one."""

    def __init__(
        self,
        user: str,
        project: str | None,
        servers_key: str | None = None,
        server: Mapping[str, Any] | None = None,
        hooks: Hooks | None = None,
        allow: Sequence[str] = (),
        required: Mapping[str, Any] | None = None,
        script: str | None = None,
    ) -> None:
        self.user = user
        self.project = project
        self.servers_key = servers_key
        self.server = server or {}
        self.hooks = hooks or {}
        self.allow = allow
        self.required = required or {}  # keys without which the client ignores the file
        self.script = script  # the whole text of a file that is safepark's alone; it contains `SCRIPT_MARK`


class Kit:
    """With this, one launch of a client has safepark's server and hooks, and none of the user's files is changed."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.options: list[str] = []
        self.environment: dict[str, str] = {}
        self.files: dict[str, str] = {}

    def add(self, name: str, content: object) -> str:
        """Return the file's path. Anything but text is written as JSON."""
        path = os.path.join(self.folder, name)
        self.files[path] = content if isinstance(content, str) else json.dumps(content)
        return path


def user_folder(variable: str, default: str) -> str:
    """The folder that a variable names or, without it, one in the user's home."""
    return os.environ.get(variable) or os.path.join(os.path.expanduser("~"), default)


def application_data(name: str) -> str:
    if sys.platform == "darwin":
        return os.path.expanduser(f"~/Library/Application Support/{name}")
    if sys.platform == "win32":
        return os.path.join(user_folder("APPDATA", os.path.join("AppData", "Roaming")), name)
    return os.path.join(user_folder("XDG_CONFIG_HOME", ".config"), name)
