"""`safepark demo` is a short, real night in a scratch repository. Only its agent is scripted."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import tomlkit

from safepark import markers
from safepark.errors import Refusal
from safepark.gates.sandbox import choose_sandbox
from safepark.host.processes.commands import own_module
from safepark.host.processes.identity import signal_process
from safepark.host.watcher_launch import running_watcher
from safepark_server.cli.output import heading, say

_LIST = """\
- [ ] Add a discount to the total
- [ ] Fix test_small_lines: tax is rounded for each line
- [ ] Charge tax on shipping
"""
_PROJECT = {
    "TODO.md": _LIST,
    ".gitignore": "__pycache__/\n",
    "invoice.py": "def total(lines):\n    return sum(round(cents * 1.19) for cents in lines)\n",
    "test_invoice.py": """\
import unittest

from invoice import total


class Total(unittest.TestCase):
    def test_one_line(self):
        self.assertEqual(total([100]), 119)

    def test_small_lines(self):
        self.assertEqual(total([2, 2, 2]), 7)
""",
}
_NEEDS_A_PERSON = 75


def run_demo() -> None:
    if not shutil.which("git"):
        sys.exit("The demo needs git, as a night does.")
    with tempfile.TemporaryDirectory(prefix="safepark-demo-") as scratch:
        demo = _Demo(Path(scratch).resolve())
        try:
            demo.set_up()
            demo.show()
        finally:
            if watcher := running_watcher(demo.home, "local"):
                signal_process(watcher.process, getattr(signal, "SIGKILL", signal.SIGTERM))


class _Demo:
    def __init__(self, scratch: Path) -> None:
        self._scratch, self.home, self._project = scratch, scratch / "home", scratch / "billing"
        own = {"SAFEPARK_HOME": str(self.home), "GIT_CONFIG_GLOBAL": os.devnull}
        self._environment = {name: each for name, each in markers.unmarked().items() if name[:4] != "GIT_"} | own

    def set_up(self) -> None:
        self.home.mkdir()
        self._project.mkdir()
        gate = {"command": [sys.executable, "-m", "unittest"], "sandbox": self._has_a_sandbox()}
        (self.home / "config.toml").write_text(tomlkit.dumps({"gates": {"tests": gate}}), "utf-8")
        for name, content in _PROJECT.items():
            (self._project / name).write_text(content)
        self._run("git", "init", "--quiet")
        self._run("git", "symbolic-ref", "HEAD", "refs/heads/main")
        self._run("git", "config", "user.name", "safepark demo")
        self._run("git", "config", "user.email", "demo@example.invalid")
        self._run("git", "add", ".")
        self._run("git", "commit", "--quiet", "--message", "Add invoices")

    def _has_a_sandbox(self) -> bool:
        try:
            return bool(asyncio.run(choose_sandbox(self._scratch, self.home)))
        except Refusal:  # The demo runs only its own code, so it can do without.
            return False

    def show(self) -> None:
        _step("1. In the evening, a project has one failing test, and this list in TODO.md.")
        say(*_LIST.splitlines())
        _step("2. safepark night TODO.md --id demo -- AGENT")
        say("The agent is a script. It does the first task well, cheats at the second, and is stuck on the third.")
        agent = own_module(f"{__name__}.agent")
        self._safepark("night", "TODO.md", "--id", "demo", "--", *agent, status=_NEEDS_A_PERSON)
        _step("3. git log safepark/demo")
        self._run("git", "--no-pager", "log", "--format=%h %s%n%w(0,4,4)%b", "main..safepark/demo")
        _step("4. safepark show demo-3")
        self._safepark("show", "demo-3")

    def _safepark(self, *arguments: str, status: int = 0) -> None:
        self._run(*own_module("safepark_server", *arguments), status=status)

    def _run(self, *argv: str, status: int = 0) -> None:
        sys.stdout.flush()
        code = subprocess.call(argv, cwd=self._project, env=self._environment, stderr=subprocess.STDOUT)
        if code != status:
            sys.exit(f"The demo cannot go on, since that exited with {code}.")


def _step(text: str) -> None:
    print()
    heading(text)
