"""Claude Desktop."""

import os
import sys

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, application_data, user_folder


class ClaudeDesktop(Client):
    name = "claude-desktop"

    def files(self, program: Program) -> list[ConfigFile]:
        return [ConfigFile(_settings_file(), None, "mcpServers", program.server())]


def _settings_file() -> str:
    name = "claude_desktop_config.json"
    if sys.platform == "win32":  # a build from the Store reads its own copy, once there is one
        from pathlib import Path

        packages = Path(user_folder("LOCALAPPDATA", os.path.join("AppData", "Local")), "Packages")
        for copy in packages.glob(f"Claude_*/LocalCache/Roaming/Claude/{name}"):
            return str(copy)
    return os.path.join(application_data("Claude"), name)
