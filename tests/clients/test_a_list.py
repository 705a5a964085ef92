"""A night of five tasks in each real client, with its own sandbox and trust, one task stuck and a usage limit."""

import json
import time

import pytest

from lists import FIX, List, feature
from night import Night
from projects import own_environment
from real_clients import CLIENTS

pytestmark = pytest.mark.clients
AGENTS = {
    "claude-code": ["claude", "--allowedTools", "Bash", "Edit", "Write"],
    "codex": ["codex", "--sandbox", "workspace-write"],
    "gemini": ["gemini", "--yolo"],
}
STUCK = [("shell", "touch half"), ("ask_person", {"question": "Up or down?"})]


def trust_only_the_checkout(world, client):
    if client == "gemini":
        del world.env["GEMINI_CLI_TRUST_WORKSPACE"]
        world.write(
            {".gemini/trustedFolders.json": json.dumps({str(world.workspace): "TRUST_FOLDER"})}, world.user_home
        )


def live_through(todo, night, steps, own_tests):
    """Each of the five steps does its task. The second is first stuck, and the fourth first meets a limit."""
    world, model = todo.world, night.model
    trust_only_the_checkout(world, night.client)
    first, second, third, fourth, fifth = ([("shell", each), None] for each in steps)
    first.insert(1, ("shell", f"{own_tests} 2>&1 | tail -20"))
    model.script, model.marker, todo.agent = (
        [*first, *STUCK, None, *third, ("fail", "limit")],
        b"Your task",
        AGENTS[night.client],
    )
    model.resets_at = int(time.time()) + 7200
    supervisor = todo.start()
    assert todo.reaches("parked", "n-4", 600).standing_outage.kind == "limit" and night.is_quiet()
    assert todo.outcomes() == ["proven", "parked", "proven", "parked", "queued"]
    model.script, model.failure = [*fourth, *fifth], None
    world.cli("retry", "n")
    assert supervisor.wait(600) == 75
    model.script = [("shell", "rm half"), *second]
    world.cli("answer", next(iter(world.run("n-2").requests)), "up", answer="y")
    todo.reaches("finished", patience=300)
    assert (todo.outcomes(), len(todo.subjects()), todo.worktrees) == (["proven"] * 5, 5, [])
    assert world.git("status", "--short") == "" and all(
        each["spent"]["output_tokens"] for each in todo.report()["tasks"]
    )
    print(world.cli("report", "n").stdout)
    return model.turns[2]


@pytest.mark.parametrize("client", CLIENTS)
def test_five_tasks(world, client):
    night = Night(world, client, wake=False, installed=client == "gemini")
    names = ("two", "three", "four", "five")
    todo = List(world).of("Fix add", *(f"Add {name}" for name in names))
    own_environment(world)
    assert "2 passed" in live_through(todo, night, [FIX, *map(feature, names)], ".venv/bin/python -m pytest")
