"""Cursor."""

import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program


class Cursor(Client):
    name = "cursor"
    own_folders = (".cursor",)
    agent_variables = ("CURSOR_AGENT",)

    def files(self, program: Program) -> list[ConfigFile]:
        return [
            ConfigFile(os.path.expanduser("~/.cursor/mcp.json"), ".cursor/mcp.json", "mcpServers", program.server())
        ]
