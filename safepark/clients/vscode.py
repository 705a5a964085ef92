"""VS Code."""

from __future__ import annotations

import os

from safepark.clients.adapter import Client
from safepark.clients.config import ConfigFile, Program, application_data

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


class VsCode(Client):
    name = "vscode"
    own_folders = (".vscode",)

    def ran_as(self, other: Client, event: Mapping[str, Any]) -> bool:
        return other.name == "claude-code" and "timestamp" in event

    def files(self, program: Program) -> list[ConfigFile]:
        user = os.path.join(application_data("Code"), "User", "mcp.json")
        return [ConfigFile(user, ".vscode/mcp.json", "servers", {"type": "stdio", **program.server()})]
