"""The project of an editor that starts its servers in the home folder, from the roots that it declares."""

import os
from typing import Any
from urllib.parse import urlsplit

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from safepark.host.paths import usable_workspace

_TIMEOUT_SECONDS = 5


class Roots:
    def __init__(self) -> None:
        self._answers = True

    async def workspace_of(self, context: ServerRequestContext[Any, Any]) -> str | None:
        """Asked at each call, since folders come and go. Among several, a guess could prove the wrong one clean."""
        capabilities = context.session.client_capabilities
        is_declared = capabilities is not None and capabilities.roots is not None
        if not (is_declared and self._answers) or context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return None
        try:
            listed = await context.session.send_request(
                types.ListRootsRequest(), types.ListRootsResult, _TIMEOUT_SECONDS
            )
        except (MCPError, ValueError) as error:
            self._answers = getattr(error, "code", None) != types.REQUEST_TIMEOUT
            return None
        folders = {_folder_at(str(root.uri)) for root in listed.roots}
        return folders.pop() if len(folders) == 1 else None


def _folder_at(uri: str) -> str | None:
    from urllib.request import url2pathname

    parts = urlsplit(uri)
    path = url2pathname(parts.path)
    return usable_workspace(path) if not parts.netloc and os.path.isdir(path) else None
