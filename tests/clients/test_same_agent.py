"""A woken conversation is the same agent, and never more."""

import json
import os
import shutil
import signal

import pytest

from harness import ROOT, SAFEPARK, parking, until
from night import HALF_THE_WORK, START, STRAY, Night, the_rest
from real_clients import CLIENTS
from safepark.host.processes.identity import pid_of

pytestmark = pytest.mark.clients
each_client = pytest.mark.parametrize("client", CLIENTS)
PARK = ("park_run", parking())


@each_client
def test_it_works_as_before_with_its_own_model(world, client):
    night = Night(world, client)
    model = {"claude-code": "claude-haiku-4-5", "codex": "gpt-6.1-sol", "gemini": "gemini-2.5-flash"}[client]
    night.command += ["--model", model]
    assert f"{client} wake: it starts under a supervisor" in world.cli("doctor").stdout
    assert night.ended(night.start(START, *HALF_THE_WORK, PARK)) == 0
    assert "safepark will wake you" in night.model.turns[-1] and "comes back without" not in night.model.turns[-1]
    assert not world.processes(STRAY) and night.is_quiet()
    night.model.script = the_rest()
    world.cli("signal", "r", "go")
    night.is_done()
    request = night.model.service.requests[-1]
    assert model in request.path or json.loads(request.body)["model"] == model
    assert not [each for each in world.home.glob("origins/*") if "dummy" in each.read_text()]
    assert b"dummy" not in world.stored_bytes()


@each_client
def test_without_its_grants_the_park_says_so_and_a_person_is_told(world, client):
    night = Night(world, client)
    world.configure(wake={"conversation": True})
    night.ended(night.start(START, PARK))
    assert "it comes back without" in night.model.turns[-1]
    night.model.script = the_rest()[:2]
    world.cli("signal", "r", "go")
    night.is_told("refused it a tool" if client == "claude-code" else "left the run active")
    assert (world.workspace / "a").read_text() == "1"

    world.configure(wake={"conversation": True, "permissions": "same"})
    night.model.script = the_rest()
    world.cli("retry", "r")
    night.is_done()


@pytest.mark.parametrize("permissions", ["none", "same"])
@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_a_restriction_is_always_kept(world, client, permissions):
    night = Night(world, client)
    world.configure(wake={"conversation": True, "permissions": permissions})
    if client == "codex":
        night.command[night.command.index("workspace-write")] = "read-only"
        config = world.user_home / ".codex/config.toml"
        config.write_text('sandbox_mode = "workspace-write"\n' + config.read_text())
    else:
        night.command += ["--disallowedTools", "Bash"]
        settings = world.user_home / ".claude/settings.json"
        settings.write_text(settings.read_text().replace('"mcp__safepark"', '"mcp__safepark", "Bash"'))
    night.ended(night.start(START, PARK))
    night.model.script = the_rest()
    world.cli("signal", "r", "go")
    night.reaches("finished")
    assert (world.workspace / "a").read_text() == "1"


@pytest.mark.parametrize(("trusted", "may_write"), [("project", True), (".", False)])
def test_in_a_linked_worktree_codex_comes_back_with_what_its_own_trust_gives(world, trusted, may_write):
    night = Night(world, "codex")
    world.configure(wake={"conversation": True})
    world.git("worktree", "add", linked := world.folder / "linked")
    with open(world.user_home / ".codex/config.toml", "a") as config:
        config.write(f'\n[projects."{world.folder / trusted}"]\ntrust_level = "trusted"\n')
    world.workspace = linked
    night.ended(night.start(START, PARK))
    assert ("--sandbox workspace-write" in night.model.turns[-1]) != may_write
    night.model.script = the_rest()
    world.cli("signal", "r", "go")
    night.reaches("finished")
    assert ((linked / "a").read_text() == "whole\n") == may_write


def test_a_plugin_comes_back_with_it(world):
    night = Night(world, "claude-code")
    world.cli("uninstall", "claude-code")
    night.command += ["mcp__plugin_safepark_safepark", "--plugin-dir", ROOT / "client-configs/claude-code-plugin"]
    night.model.prefix = "mcp__plugin_safepark_safepark__"
    night.ended(night.start(START, PARK))
    night.model.script = the_rest()
    world.cli("signal", "r", "go")
    night.is_done()


def test_of_two_conversations_the_second_gets_its_own_account_also_from_a_bare_watcher(world):
    night = Night(world, "claude-code")
    for name in ("first", "r"):
        folder = world.folder / name
        own = {"CLAUDE_CONFIG_DIR": str(folder), "CLAUDE_CODE_OAUTH_TOKEN": f"key-of-{name}", "GIT_AUTHOR_NAME": name}
        world.cli("install", "claude-code", **own)
        start, park = ("start_run", {"run_id": name, "objective": name}), ("park_run", parking(run_id=name))
        night.ended(night.start(start, park, env=own | {f"ONLY_{name}": "1"}))
    world.end_processes()
    bare = [f"{name}={world.env[name]}" for name in ("HOME", "SAFEPARK_HOME")]
    world.spawn([shutil.which("env"), "-i", *bare, SAFEPARK, "watcher"])
    until(lambda: list(world.home.glob("watcher-*")) and world.processes("safepark watcher"))
    night.model.script = the_rest()
    night.model.script.insert(1, ("shell", "echo $GIT_AUTHOR_NAME $ONLY_first/$ONLY_r > who"))
    world.signal()
    night.is_done()
    assert (world.workspace / "who").read_text() == "r /1\n"
    assert "key-of-r" in str(night.model.service.requests[-1].headers) and b"key-of" not in world.stored_bytes()


@each_client
def test_a_client_that_crashes_is_interrupted_with_its_work_saved(world, client):
    night = Night(world, client)
    agent = night.start(START, *HALF_THE_WORK, ("shell", "touch busy; sleep 20"))
    until((world.workspace / "busy").exists)
    os.kill(pid_of(world.run().conversation.process), signal.SIGKILL)
    night.ended(agent)
    night.is_told("safepark retry r")
    run = world.run()
    assert b"+half" in night.saved_patch(run.work)
    assert any(STRAY in line for line in run.left_running) == bool(world.processes(STRAY))
    world.cli("sweep")
    assert not world.processes(STRAY)
    night.model.script = the_rest()
    world.cli("retry", "r")
    night.is_done()


@each_client
def test_a_woken_agent_that_hangs_is_parked_at_the_first_launchs_limit(world, client):
    night = Night(world, client)
    assert night.ended(night.supervise(PARK, options=["--timeout", "25"])) == 75
    night.model.script = [the_rest()[0], ("job", STRAY), *[("shell", "sleep 8")] * 10]
    world.cli("signal", "r", "go")
    night.is_told("The command hung")
    assert night.reaches("parked").park.scene.verdict == "clean"
    until(lambda: not world.processes("safepark.supervision"))
    assert not world.processes("sleep") and not world.processes("resume")


def test_in_codexs_sandbox_a_command_refuses_at_once(world):
    night = Night(world, "codex")
    night.ended(night.start(START, ("shell", f"{SAFEPARK} list; {SAFEPARK} wait r")))
    assert night.model.turns[-1].count("safepark cannot work inside it") >= 2
    assert "safepark exec --run r" not in night.model.turns[-1]
