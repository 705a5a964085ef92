"""VS Code's own MCP client, in code-server under a browser."""

import itertools
import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import Error

from harness import ROOT, SAFEPARK, ok, parking, until

pytestmark = pytest.mark.clients
SERVER = "python3 -m http.server --bind 127.0.0.1"


class Editor:
    def __init__(self, world, browser):
        self.world, self.numbers, installed = world, itertools.count(), ROOT / ".tools/clients/vscode"
        extensions = world.user_home / "extensions"
        shutil.copytree(Path(__file__).with_name("vscode_agent"), extensions / "safepark.scripted-agent-1.0.0")
        command = [installed / "bin/node", installed / "share/code-server/out/node/entry.js", "--auth", "none"]
        command += ["--disable-workspace-trust", "--bind-addr", "127.0.0.1:8123", "--extensions-dir", extensions]
        command += [
            "--disable-telemetry",
            "--disable-update-check",
            "--user-data-dir",
            world.user_home / ".config/Code",
        ]
        server = world.spawn(command, cwd=world.user_home, stderr=subprocess.DEVNULL)
        until(lambda: "HTTP server listening" in server.stdout.readline())
        self.page = browser.new_page()
        self.page.goto(f"http://127.0.0.1:8123/?folder={world.workspace}")
        world.last_words.append(lambda: self.page.inner_text("body"))

    def takes(self, *step):
        file = self.world.user_home / "steps" / str(next(self.numbers))
        self.world.write({"steps/next": json.dumps(step)}, self.world.user_home)
        file.with_name("next").rename(file)
        until(lambda: file.with_suffix(".result").exists() or self._confirm())
        return file.with_suffix(".result").read_text()

    def calls(self, tool, **arguments):
        return ok(json.loads(self.takes(tool, arguments)))

    def _confirm(self):
        with suppress(Error):
            self.page.locator(".monaco-dialog-box .monaco-button:not(.secondary)").first.click(timeout=200)


def test_a_user_level_server_finds_the_project_and_claims_only_what_it_owns(world, chromium):
    world.commit({"a": "1"})
    world.cli("install", "vscode")
    editor = Editor(world, chromium)
    assert editor.calls("start_run", run_id="r", objective="migrate")["workspace"] == str(world.workspace)
    assert [each.cwd() for each in world.processes("safepark serve")] == [str(world.user_home)]

    for command in (f"{SAFEPARK} exec --run r -- {SERVER} 8201", f"{SERVER} 8202"):
        assert editor.takes("shell", command) == ""
    until(lambda: sum(bool(each.net_connections()) for each in world.processes("http.server")) == 2)
    scene = editor.calls("park_run", **parking())["scene"]
    until(lambda: not world.processes("8201"))
    (unmarked,) = world.processes("8202")
    assert scene["verdict"] == "unverified" and f"pid {unmarked.pid} may be one" in scene["reason"]
    assert "tools are held" in editor.takes("shell", "touch sneaked")

    world.cli("signal", "r", "go")
    assert editor.calls("resume_run")["attempt"] == 2
    assert editor.takes("shell", "echo whole > a") == ""
    until(lambda: (world.workspace / "a").read_text() == "whole\n")
    editor.calls("finish_run", run_id="r", outcome="succeeded", summary="done")
