"""All that safepark knows of each agent client, in one adapter each.

The hook before every tool call loads this package, so it imports nothing slow, not even `pathlib`.
"""

from safepark.clients.adapter import Client
from safepark.clients.claude_code import ClaudeCode
from safepark.clients.claude_desktop import ClaudeDesktop
from safepark.clients.cline import Cline
from safepark.clients.codex import Codex
from safepark.clients.copilot import Copilot
from safepark.clients.cursor import Cursor
from safepark.clients.gemini import Gemini
from safepark.clients.opencode import Opencode
from safepark.clients.vscode import VsCode

# Where the signs of two clients meet, as when one runs in the other's shell, the earlier counts.
_ADAPTERS = (ClaudeCode(), Codex(), Gemini(), Copilot(), Opencode(), Cline(), Cursor(), VsCode(), ClaudeDesktop())

CLIENTS: dict[str, Client] = {client.name: client for client in _ADAPTERS}
PROGRAMS = {client.name: client.program for client in _ADAPTERS if client.program}  # of those that can be woken


def client_named(name: str) -> Client:
    """A client that this release does not know has no markers, hooks or wake."""
    return CLIENTS.get(name) or Client()
