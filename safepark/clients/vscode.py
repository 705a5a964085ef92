"""VS Code."""

import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, application_data


class VsCode(Client):
    name = "vscode"
    own_folders = (".vscode",)

    def files(self, program: Program) -> list[ConfigFile]:
        user = os.path.join(application_data("Code"), "User", "mcp.json")
        return [ConfigFile(user, ".vscode/mcp.json", "servers", {"type": "stdio", **program.server()})]
