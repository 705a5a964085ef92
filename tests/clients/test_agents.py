"""The whole story in each real client, against a scripted model."""

import json
import subprocess

import pytest
from scripted_model import Model

from harness import ROOT, parking, until

pytestmark = pytest.mark.clients
STRAY = "nohup setsid python3 -m http.server --bind 127.0.0.1 0 >/dev/null 2>&1 & sleep 1"


def claude_code(world, model):
    world.env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "dummy", "DISABLE_AUTOUPDATER": "1"}
    world.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return ["claude", "-p", "migrate", "--allowedTools", "Bash"]


def codex(world, model):
    world.env |= {"DUMMY_KEY": "dummy"}
    provider = f'name = "scripted"\nbase_url = "{model.url}/v1"\nenv_key = "DUMMY_KEY"\nwire_api = "responses"'
    config = 'model_provider = "scripted"\ncheck_for_update_on_startup = false\n'
    config += f"[analytics]\nenabled = false\n[model_providers.scripted]\n{provider}\n"
    world.write({".codex/config.toml": config}, world.user_home)
    return ["codex", "exec", "--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access", "migrate"]


def gemini(world, model):
    world.env |= {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "gemini-2.5-pro"}}
    settings |= {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    world.write({".gemini/settings.json": json.dumps(settings)}, world.user_home)
    return ["gemini", "--yolo", "-p", "migrate"]


CLIENTS = {"claude-code": claude_code, "codex": codex, "gemini": gemini}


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
