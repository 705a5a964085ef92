"""The parts from which an adapter describes its client's config files."""

from __future__ import annotations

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

    def hook(self, client: str, *flags: str, **extra: Any) -> dict[str, Any]:
        argv = [*self.argv, "hook", "--client", client, *flags]
        if self.home:
            argv = ["env", f"SAFEPARK_HOME={self.home}", *argv]
        return {"type": "command", "command": shlex.join(argv), **extra}

    def hooks(self, client: Client) -> Hooks:
        """One hook for each of the client's events."""
        hooks: Hooks = {}
        for event, moment in client.hook_events.items():
            group: dict[str, Any] = {}
            if moment == "before_tool":
                own_tools = [f"mcp__.*{NAME}__.*"] if client.call_meta else []
                group["matcher"] = "|".join([*client.held_tools, *own_tools])
            elif moment in ("after_tool", "refusal"):
                group["matcher"] = "|".join(client.shell_tools)
            hooks[event] = [group | {"hooks": [self.hook(client.name)]}]
        return hooks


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
    ) -> None:
        self.user = user
        self.project = project
        self.servers_key = servers_key
        self.server = server or {}
        self.hooks = hooks or {}
        self.allow = allow


def user_folder(variable: str, default: str) -> str:
    """The folder that a variable names or, without it, one in the user's home."""
    return os.environ.get(variable) or os.path.join(os.path.expanduser("~"), default)


def application_data(name: str) -> str:
    if sys.platform == "darwin":
        return os.path.expanduser(f"~/Library/Application Support/{name}")
    variable = "APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME"
    return os.path.join(user_folder(variable, ".config"), name)
