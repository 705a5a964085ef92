"""Claude Desktop."""

import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, application_data


class ClaudeDesktop(Client):
    name = "claude-desktop"

    def files(self, program: Program) -> list[ConfigFile]:
        user = os.path.join(application_data("Claude"), "claude_desktop_config.json")
        return [ConfigFile(user, None, "mcpServers", program.server())]
