"""Writes client-configs/ from the adapters: `python -m safepark_server.clients.examples client-configs`."""

import json
import sys
from pathlib import Path

from safepark.clients import CLIENTS
from safepark.clients.config import NAME, Program
from safepark_server.clients.editing import edit


def example_files() -> dict[str, str]:
    program = Program([NAME])
    files = {}
    for name, client in CLIENTS.items():
        for file in client.files(program):
            file_name = Path(file.project or file.user).name
            files[f"{name}/{file_name}"] = edit("", file, file_name.endswith(".toml"), remove=False)
        for path, content in client.further_examples(program).items():
            files[path] = json.dumps(content, indent=2) + "\n"
    return files


if __name__ == "__main__":
    for relative, text in example_files().items():
        target = Path(sys.argv[1], relative)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
