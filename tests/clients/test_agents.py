"""The whole story in each real client, against a scripted model."""

import subprocess

import pytest

from harness import ROOT, parking, until
from real_clients import CLIENTS, STRAY
from scripted_model import Model

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("client", CLIENTS)
def test_an_agent_parks_and_its_own_conversation_wakes(world, client):
    model = Model(world.cleanup, client)
    command = CLIENTS[client](world, model)
    world.configure(wake={"conversation": True, "pass_env": ["DUMMY_KEY", "GEMINI_API_KEY"]}, quiet_seconds=1)
    world.commit({"a": "1"})
    world.cli("install", client)
    world.cli("doctor")
    model.script = [
        ("start_run", {"run_id": "r", "objective": "migrate"}),
        ("shell", STRAY),
        ("park_run", parking({"kind": "file", "target": "ready"})),
        ("shell", "touch sneaked"),
    ]
    agent = world.spawn(command, stderr=subprocess.STDOUT)
    said = agent.communicate(timeout=120)[0]
    assert (agent.returncode, model.script) == (0, []), said

    run = world.run()
    assert (run.state, run.park.scene.verdict) == ("parked", "clean")
    (stray,) = run.park.stopped
    assert "http.server" in stray.command and stray.ports[0].free and not world.processes("http.server")
    assert "tools are held" in model.turns[-1] and not (world.workspace / "sneaked").exists()
    assert run.conversation.transcript

    requests = len(model.service.requests)
    until(lambda: world.do(lambda engine: engine.watches.checked("r contract")).checks >= 3)
    assert len(model.service.requests) == requests
    model.script = [
        ("resume_run", {"run_id": "r"}),
        ("finish_run", {"run_id": "r", "outcome": "succeeded", "summary": "done"}),
    ]
    model.turns.clear()
    world.write({"ready": ""})
    until(lambda: world.run().state == "finished")
    assert world.run().conversation.id == run.conversation.id
    assert "[safepark wake]" in model.turns[0] and "http.server" in model.turns[0]  # the same history
    assert world.events().count("wake_sent") == 1


@pytest.mark.parametrize("client", CLIENTS)
def test_an_agent_that_stops_with_its_run_active_is_reminded_once(world, client):
    model = Model(world.cleanup, client)
    command = CLIENTS[client](world, model)
    world.commit({"a": "1"})
    world.cli("install", client)
    model.script = [("start_run", {"run_id": "r", "objective": "migrate"})]
    said = world.spawn(command, stderr=subprocess.STDOUT).communicate(timeout=120)[0]
    assert ["is still active" in each for each in model.turns] == [False, False, True], said
    assert world.show()["interrupted"]


def test_the_claude_code_plugin_is_valid(world):
    plugin = ROOT / "client-configs" / "claude-code-plugin"
    check = world.spawn(["claude", "plugin", "validate", plugin], stderr=subprocess.STDOUT)
    assert "passed" in check.communicate(timeout=60)[0] and check.returncode == 0
