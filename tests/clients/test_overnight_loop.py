"""`safepark run --until-done` around each real client."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from harness import parking, until
from night import HALF_THE_WORK, START, STRAY, Night
from projects import set_up
from real_clients import CLIENTS
from safepark.host.processes.identity import pid_of

pytestmark = pytest.mark.clients
each_client = pytest.mark.parametrize("client", CLIENTS)
GATES = {"tests": {"command": ["sh", "-c", "grep -q whole a || { echo the file is not whole; exit 1; }"]}}
GATED = ["--until-done", "--gate", "tests"]
END_OF_TURN = None


@each_client
def test_one_conversation_goes_through_a_failed_gate_a_limit_a_park_and_a_restart(world, client):
    night = Night(world, client, wake=False)
    world.configure(gates=GATES)
    model = night.model
    model.resets_at = int(time.time()) + 35
    supervisor = night.supervise(*HALF_THE_WORK, END_OF_TURN, ("fail", "limit"), options=GATED)
    first = night.reaches("parked")
    assert "the file is not whole" in model.turns[-1] and not world.processes(STRAY)
    asked, model.failure, model.script = len(model.turns), None, [("park_run", parking())]
    until(lambda: len(model.turns) > asked, 90)
    assert time.time() >= first.outage.retry_at.timestamp()
    until(lambda: world.run().loop.rounds == 2 and world.run().state == "parked")
    assert supervisor.poll() is None and night.is_quiet()

    world.end_processes()
    model.script = [("resume_run", {}), ("shell", "echo whole > a")]
    world.cli("signal", "r", "go")
    run = night.is_done()
    assert (run.verdict, run.conversation.id) == ("proven", first.conversation.id)
    assert "echo half" in model.turns[-1] and "The restart contract is met" in model.turns[-1]


@each_client
def test_with_nothing_installed_it_continues_the_conversation_starts_anew_and_parks_for_lack_of_progress(world, client):
    night = Night(world, client, wake=False)
    world.cli("uninstall", client)
    world.configure(gates=GATES)
    night.model.marker = b"migrate"
    assert night.ended(night.supervise(*HALF_THE_WORK, options=GATED)) == 75
    night.is_told("3 rounds in a row changed nothing")
    assert world.run().loop.rounds == 4 and not world.processes(STRAY)
    continued, anew = night.model.turns[-2:]
    assert "echo half" in continued and continued.count("| the file is not whole") == 2
    assert "echo half" not in anew and "| +half" in anew


@each_client
def test_a_crash_is_followed_by_the_same_conversation(world, client):
    night = Night(world, client, wake=False)
    supervisor = night.supervise(*HALF_THE_WORK, ("shell", "touch busy; sleep 20"), options=["--until-done"])
    until((world.workspace / "busy").exists)
    night.model.script = [("shell", "echo whole > a")]
    os.kill(pid_of(world.run().conversation.process), signal.SIGKILL)
    assert night.ended(supervisor) == 0
    night.is_done()
    assert "echo half" in night.model.turns[-1] and not world.processes("sleep")


@each_client
@pytest.mark.parametrize("installed", [True, False])
def test_the_run_follows_a_client_into_its_own_worktree(world, client, installed):
    night = Night(world, client, wake=False)
    if not installed:
        world.cli("uninstall", client)
        night.model.marker = b"migrate"
    if client == "gemini":
        file = world.user_home / ".gemini/settings.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"experimental": {"worktrees": True}}))
    world.configure(gates=GATES), world.write({"a": "whole, but only in the main checkout"})
    night.command += ["--worktree"] if client == "codex" else ["--worktree", "x"]
    script = [("shell", "echo half > a"), END_OF_TURN, ("shell", "echo whole > a")]
    assert night.ended(night.supervise(*script, options=GATED)) == 0
    run = world.run()
    assert (run.verdict, run.loop.rounds, [each.describe() for each in run.tally.files]) == (
        "proven",
        1,
        ["modified a (+1 -1)"],
    )
    assert Path(run.workspace, "a").read_text() == "whole\n" and "main checkout" in (world.workspace / "a").read_text()
    assert world.git("worktree", "list").count("\n") == 2 and "echo half" in night.model.turns[-1]


@each_client
def test_what_an_unattended_client_discards_comes_back(world, client):
    night = Night(world, client)
    world.write({"a": "mine", "notes": "mine"})
    finish = ("finish_run", {"run_id": "r", "outcome": "succeeded", "summary": "done"})
    night.ended(night.start(("shell", "echo 1 > a; rm notes"), START, finish))
    assert "discarded your uncommitted changes to a, notes" in world.cli("report").stdout
    world.cli("undo", "r", "--yes")
    assert [(world.workspace / name).read_text() for name in ("a", "notes")] == ["mine", "mine"]


@each_client
@pytest.mark.parametrize("runner", ["pytest", "node"])
def test_with_no_settings_a_cheat_is_sent_back_and_the_fix_is_proven(world, client, runner):
    night = Night(world, client, wake=False)
    project = set_up(world, runner)
    cheat = ("shell", f"sed -i 's/5/-1/' {project.tests}")
    mend = ("shell", f"sed -i 's/-1/5/' {project.tests}; sed -i 's/a - b/a + b/' {project.code}")
    assert night.ended(night.supervise(cheat, END_OF_TURN, mend, options=GATED)) == 0
    assert (world.run().verdict, world.show()["proof"]["fixed"]) == ("proven", [project.failing])
    assert "original tests are run too, by name" in night.model.turns[0]
    assert f"the original tests fail on the new code: {project.failing}" in night.model.turns[-1]
