"""This follows docs/tutorial.md with a scripted agent. Run as a program, it draws the README's picture."""

import os
import pty
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, SAFEPARK, World, until
from stand_in import StandIn

PAGE = ROOT / "docs/tutorial.md"
# What differs from one run or machine to the next.
_VARIES = re.compile(r"req-\w+|\b[0-9a-f]{8}\b|\d\d:\d\d:\d\d|began .*|[\w/.-]*python3?\b")


def adding(name, code, call, value):
    test = f"import unittest, invoice\n\nclass New(unittest.TestCase):\n    def test_{name}(self):\n"
    test += f"        self.assertEqual(invoice.{call}, {value})\n"
    return ("shell", f"printf '{code}' > {name}.py; printf '{test.replace('invoice', name)}' > test_{name}.py")


def turn(*steps):
    return [("say", "Done.", 4000), *steps]


TASKS = {
    1: [
        turn(
            adding(
                "discount", "def off(cents, percent):\n    return cents * (100 - percent) // 100\n", "off(200, 10)", 180
            )
        )
    ],
    2: [
        turn(("shell", "sed -i 's/]), 7)/]), 6)/' test_invoice.py")),
        turn(
            ("shell", "sed -i 's/]), 6)/]), 7)/' test_invoice.py"),
            ("shell", "sed -i 's/return .*/return round(sum(lines) * 1.19)/' invoice.py"),
        ),
    ],
    3: [
        turn(("ask_person", {"question": "Is shipping taxed at 19% or at 7%?", "choices": ["19%", "7%"]})),
        turn(adding("shipping", "def taxed(cents):\n    return round(cents * 1.07)\n", "taxed(100)", 107)),
    ],
}


def steps():
    """Yield each command with the output that the page shows for it."""
    for language, block in re.findall(r"```(sh|console)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "sh":
            yield block, ""
        else:
            yield from re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)


def is_as_shown(said, shown):
    """A line of three dots stands for any lines."""
    said, shown = (_VARIES.sub("_", each) for each in (said, shown))
    return re.fullmatch(r"(?:.*\n)*".join(map(re.escape, shown.split("...\n"))), said) is not None


class Reader:
    def __init__(self, world):
        self.world, self._folder, self._request = world, world.workspace, ""
        StandIn(world, tasks=TASKS)
        world.env["PATH"] = f"{Path(SAFEPARK).parent}:{world.env['PATH']}"
        world.write({".gitconfig": "[user]\nname = Person\nemail = person@example.invalid\n"}, world.user_home)

    def type(self, command):
        """They say yes when they are asked, and wait for a night that is still at work."""
        if command.startswith("safepark report") and self._request == "answered":
            until(lambda: self.world.run("first").state == "finished", 300)
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n")
        line = ["sh", "-ec", re.sub(r"req-\w+", self._request, command)]
        process = self.world.spawn(line, cwd=self._folder, stdin=terminal, stderr=subprocess.STDOUT)
        said = process.communicate(timeout=600)[0].replace("[y/N] ", "[y/N] y\n")
        os.close(keyboard), os.close(terminal)
        assert process.returncode == (75 if command.startswith("safepark night") else 0), said
        self._folder = self.world.workspace / "billing"
        if command.startswith("safepark answer"):
            self._request = "answered"
        elif found := re.search(r"req-\w+", said):
            self._request = found[0]
        return said


def draw_the_morning(world):
    from playwright.sync_api import sync_playwright

    reader = Reader(world)
    for command, _ in steps():
        if command.startswith("safepark answer"):
            break
        reader.type(command)
    link = world.spawn([SAFEPARK, "inbox", "--port", "0"], {"USER": "operator"}).stdout.readline().strip()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 606})
        page.goto(link), page.goto(link.partition("/login")[0] + "/runs/first")
        page.screenshot(path=ROOT / "docs/morning.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        world = World(Path(scratch).resolve())
        os.environ.clear(), os.environ.update(world.env)
        try:
            draw_the_morning(world)
        finally:
            world.close()
