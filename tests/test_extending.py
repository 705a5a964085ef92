"""The two recipes in docs/architecture.md work as they are printed: one file, and its line in a list."""

import json
import re
import shutil
import sys

import pytest

from harness import ROOT, ok, parking, until
from safepark.core.log.events import EVENT_TYPES


def add_to_a_copy(world, file, registry, replacements):
    page = (ROOT / "docs" / "architecture.md").read_text()
    copy = world.folder / "extended"
    shutil.copytree(ROOT / "safepark", copy / "safepark", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_text(re.search(rf"```python\n# {file}\n(.*?)```", page, re.DOTALL)[1])
    text = (copy / registry).read_text()
    for old, new in replacements.items():
        text = text.replace(old, new, 1)
    (copy / registry).write_text(text)
    world.env["PYTHONPATH"] = str(copy)


@pytest.mark.slow
def test_a_condition_is_one_file(world):
    line = {'    "follow_up":': '    "free_space": Traits("a number of GiB"),\n    "follow_up":'}
    add_to_a_copy(world, "safepark/checks/kinds/free_space.py", "safepark/core/rules/kinds.py", line)
    server = world.server()
    assert "free_space: a number of GiB" in json.dumps(server.request("tools/list"))

    def wait_for(size):
        condition = {"kind": "free_space", "target": size}
        return ok(server.call("register_waiter", objective="x", operation=size, condition=condition, on_wake="build"))

    assert [wait_for(size)["observed"]["status"] for size in ("0", "999999999")] == ["met", "pending"]


@pytest.mark.slow
def test_a_client_is_one_file(world):
    line = {"_ADAPTERS = (": "from safepark.clients.acme import Acme\n_ADAPTERS = (Acme(), "}
    add_to_a_copy(world, "safepark/clients/acme.py", "safepark/clients/__init__.py", line)
    world.write({"bin/acme": f'#!/bin/sh\necho "$@" > {world.folder}/woken\n'}, world.folder)
    (world.folder / "bin/acme").chmod(0o755)
    world.env["PATH"] += f":{world.folder}/bin"
    world.configure(wake={"conversation": True})
    world.cli("install", "acme")
    assert "acme hooks: they are set and answer" in world.cli("doctor").stdout

    client = [sys.executable, "-c", "import subprocess, sys; subprocess.call(sys.argv[1:])"]
    server = world.server(via=client, ACME_SESSION="talk")
    ok(server.call("start_run", run_id="r", objective="x"))
    job = world.python("", {"ACME_SESSION": "talk"})
    assert ok(server.call("park_run", **parking()))["scene"]["stopped"][0]["pid"] == job.pid
    event = {"hook_event_name": "PreToolUse", "session_id": "talk", "tool_name": "terminal"}
    assert "tools are held" in world.cli("hook", "--client", "acme", stdin=json.dumps(event)).stdout
    server.process.kill()
    assert (world.folder / "woken").read_text() == "--version\n"  # from doctor
    (world.folder / "woken").unlink()
    world.cli("signal", "r", "go")
    woken = world.folder / "woken"
    assert until(lambda: woken.exists() and woken.read_text()).startswith("--continue talk [safepark wake]")


def test_the_traced_park_and_wake_has_the_events_that_it_says(world):
    trace = (ROOT / "docs" / "architecture.md").read_text().partition("## One park")[2].partition("\n## ")[0]
    world.configure(wake={"command": ["sleep", "60"]})
    agent = world.started()
    world.python("", {"SAFEPARK_RUN": "r"})
    ok(agent.call("park_run", **parking()))
    world.signal(), world.later(seconds=2)
    ok(agent.call("resume_run"))
    assert [each for each in re.findall(r"`(\w+)`", trace) if each in EVENT_TYPES] == list(
        dict.fromkeys(world.events())
    )[1:]


def test_every_file_that_the_architecture_names_exists():
    named = set(re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text()))
    roots = [ROOT, ROOT / "safepark", ROOT / "tools", ROOT / "server" / "safepark_server"]
    missing = {file for file in named if not any((root / file).exists() for root in roots)}
    assert missing == {"checks/kinds/NAME.py", "clients/NAME.py"}
