"""A supervised client whose model API fails is parked clean, and a retry does the work."""

import json
import shlex
import subprocess
import time
from datetime import timedelta

import pytest
from scripted_model import Model
from test_agents import CLIENTS, STRAY

from harness import SAFEPARK, until

pytestmark = pytest.mark.clients


def impatient(world, client):
    """The client's command, with its own retries switched off."""
    model = Model(world.cleanup, client)
    model.resets_at = int(time.time()) + 7200
    command = CLIENTS[client](world, model)
    (world.folder / "tmp").mkdir()
    world.env["TMPDIR"] = str(world.folder / "tmp")
    if client == "claude-code":
        world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": world.env.pop("ANTHROPIC_API_KEY"), "CLAUDE_CODE_MAX_RETRIES": "1"}
    elif client == "codex":
        with open(world.user_home / ".codex/config.toml", "a") as config:
            config.write("request_max_retries = 0\nstream_max_retries = 0\n")
    else:
        file = world.user_home / ".gemini/settings.json"
        settings = json.loads(file.read_text())
        settings["general"]["maxAttempts"] = 1
        file.write_text(json.dumps(settings))
    world.commit({"a": "1"})
    world.cli("install", client)
    return model, command


def supervised(world, command, status):
    supervisor = world.spawn([SAFEPARK, "run", "--id", "r", "--", *command], stderr=subprocess.STDOUT)
    said = supervisor.communicate(timeout=120)[0]
    assert supervisor.returncode == status, said
    return world.run()


@pytest.mark.parametrize("kind", ["limit", "outage", "sign_in"])
@pytest.mark.parametrize("client", CLIENTS)
def test_it_is_parked_until_it_can_go_on(world, client, kind):
    model, command = impatient(world, client)
    model.script = [("shell", f"echo half > a; {STRAY}"), ("fail", kind)]
    run = supervised(world, ["sh", "-c", f"{shlex.join(command)} >/dev/null 2>&1; exit $?"], status=75)

    park = run.park
    assert (run.state, park.scene.verdict, park.by.kind, run.forced_restarts) == ("parked", "clean", "server", 0)
    assert not world.processes("http.server")
    assert b"+half" in world.do(lambda engine: engine.snapshots.get(park.work.patch))
    if kind == "sign_in":
        assert [need["command"] for need in world.show()["needs"]] == ["safepark retry r"]
    elif kind == "limit" and client != "gemini":
        assert park.contract.when[0].at.timestamp() == model.resets_at
    else:
        assert park.contract.when[0].at - park.at == timedelta(minutes=30 if kind == "limit" else 5)

    model.failure, model.script = None, [("shell", "echo whole > a")]
    world.cli("retry", "r")
    until(lambda: world.run().outcome == "succeeded")
    assert (world.workspace / "a").read_text() == "whole\n"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_limit_is_noticed_without_hooks(world, client):
    model, command = impatient(world, client)
    world.cli("uninstall", client)
    model.failure = "limit"
    assert "usage limit" in supervised(world, command, status=75).park.recovery.blocker.summary


@pytest.mark.parametrize("client", CLIENTS)
def test_printing_the_words_is_no_limit(world, client):
    model, command = impatient(world, client)
    words = "You've hit your usage limit. TerminalQuotaError: API Error: 529"
    model.script = [("shell", shlex.join(["echo", words]))]
    script = f"{shlex.join(command)}; {shlex.join(['echo', words])}; exit 1"
    assert (supervised(world, ["sh", "-c", script], status=1).outcome, model.script) == ("failed", [])
