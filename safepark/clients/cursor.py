"""Cursor."""

from __future__ import annotations

import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


class Cursor(Client):
    name = "cursor"
    own_folders = (".cursor",)
    agent_variables = ("CURSOR_AGENT",)

    def ran_as(self, other: Client, event: Mapping[str, Any]) -> bool:
        return "cursor_version" in event

    def files(self, program: Program) -> list[ConfigFile]:
        return [
            ConfigFile(os.path.expanduser("~/.cursor/mcp.json"), ".cursor/mcp.json", "mcpServers", program.server())
        ]
