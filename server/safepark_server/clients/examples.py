"""Writes client-configs/ from the catalog: `python -m safepark_server.clients.examples client-configs`."""

import json
import sys
from pathlib import Path

from safepark import __version__
from safepark_server.clients.catalog import CLIENTS, NAME, Program
from safepark_server.clients.editing import edit


def example_files() -> dict[str, str]:
    program = Program([NAME])
    files = {}
    for name, client in CLIENTS.items():
        for file in client.files(program):
            file_name = Path(file.project or file.user()).name
            files[f"{name}/{file_name}"] = edit("", file, file_name.endswith(".toml"), remove=False)
    server, settings = CLIENTS["claude-code"].files(program)
    description = "Park when blocked, wait without polling, and resume cold."
    plugin = {
        ".claude-plugin/plugin.json": {
            "name": NAME,
            "version": __version__,
            "description": description,
            "author": {"name": NAME},
        },
        ".mcp.json": {"mcpServers": {NAME: server.server}},
        "hooks/hooks.json": {"hooks": settings.hooks},
    }
    return files | {
        f"claude-code-plugin/{path}": json.dumps(content, indent=2) + "\n" for path, content in plugin.items()
    }


if __name__ == "__main__":
    for relative, text in example_files().items():
        (target := Path(sys.argv[1], relative)).parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
