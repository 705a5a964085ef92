"""A loop around each real client, with nothing installed: its cap, a message, a full context and another agent."""

import json
import shlex
import time

import pytest

from harness import until
from night import Night
from projects import set_up
from real_clients import LOOPING
from safepark.clients.command import AgentCommand
from scripted_model import Model

pytestmark = pytest.mark.clients
each_client = pytest.mark.parametrize("client", LOOPING)
GATED = ["--until-done", "--gate", "grep -q whole a"]
WHOLE = ("shell", "echo whole > a")


def bare(world, client):
    """Only Gemini CLI takes no server or hooks for one launch."""
    night = Night(world, client, wake=False, installed=client == "gemini")
    night.model.marker = b"migrate"
    if client == "codex":
        night.command.remove("--dangerously-bypass-hook-trust")
    return night


def settings_of(world):
    names = (".claude/settings.json", ".codex/config.toml", ".codex/hooks.json", ".copilot/mcp-config.json")
    files = [world.user_home / name for name in (*names, ".config/opencode/plugins/safepark.js")]
    return [each.exists() and "safepark" in each.read_text() for each in files]


@each_client
def test_a_cap_holds_within_a_round(world, client):
    night = bare(world, client)
    model = night.model
    model.name, model.reads, model.cached, model.writes = "gpt-5", 1000, 400, 50
    cap = ["--max-tokens", "3000"] if client == "opencode" else ["--max-cost", "0.008"]
    if client == "copilot":
        world.env["COPILOT_MODEL"] = "gpt-5"
    if client in ("gemini", "copilot"):
        cap[1] = "0.0035"
    assert (
        night.ended(
            night.supervise(*[("shell", f"echo {each} >> a; sleep 3") for each in range(20)], options=[*GATED, *cap])
        )
        == 75
    )
    run, requests = world.run(), len(model.turns)
    assert "its cap is" in run.loop.ended and (run.park.scene.verdict, run.supervision.launches) == ("clean", 1)
    spent = json.loads(world.cli("report", "r", "--json").stdout)["spent"]
    counts = [spent[f"{name}_tokens"] for name in ("input", "cache_read", "output")]
    counted = counts[2] // 50  # opencode writes a request down only once its tools have run.
    assert counts == [600 * counted, 400 * counted, 50 * counted]
    assert requests - (client == "opencode") <= counted <= requests <= 7


@each_client
def test_it_has_the_tools_at_once_and_a_message_lands_in_mid_round(world, client):
    night = bare(world, client)
    busy = ("shell", "touch busy; until test -e told; do sleep 0.1; done")
    supervisor = night.supervise(busy, ("record_progress", {"run_id": "r", "note": "Heard."}), WHOLE, options=GATED)
    until((world.workspace / "busy").exists, 90)
    world.cli("tell", "r", "Leave the schema alone."), (world.workspace / "told").touch()
    assert night.ended(supervisor) == 0
    run, turns = night.is_done(), night.model.turns
    assert "park_run" in turns[0] and "this gate passes" in turns[0] and turns[1].count("Leave the schema alone.") == 1
    assert (run.supervision.launches, run.progress.note, run.last_words) == (1, "Heard.", "Done.")
    assert not any(settings_of(world))


@each_client
def test_a_full_context_is_left_for_a_new_conversation(world, client):
    night = bare(world, client)
    model = night.model
    supervisor = night.supervise(
        ("shell", "echo half > a; echo first-$((4000 + 321))"), ("fail", "full"), options=GATED
    )
    model.recovers = lambda body: b"+half" in body
    model.script.append(WHOLE)
    assert night.ended(supervisor) == 0
    assert (night.is_done().verdict, "recovery_taken" in world.events()) == ("proven", True)
    assert "first-4321" not in model.turns[-1] and "migrate" in model.turns[-1]


def test_copilot_keeps_its_sandbox_in_later_rounds(world):
    command = AgentCommand(["copilot", "--sandbox", "-p", "x"], str(world.workspace), world.env, conversation="talk")
    assert "--sandbox" in command.continued(command.client, "Go on.", with_grants=True).argv


def test_gemini_cli_that_overflows_without_a_word_has_not_succeeded(world):
    night = bare(world, "gemini")
    world.cli("run", "--id", "r", "--until-done", "--", *night.command, stdin="word " * 1_500_000, status=75)
    assert "asked no model" in world.run().loop.ended and night.model.turns == []


def test_claude_code_meets_a_limit_and_codex_finishes_the_task(world):
    claude = bare(world, "claude-code")
    set_up(world, "pytest")
    codex = Model(world.cleanup, "codex")
    LOOPING["codex"](world, codex)
    claude.model.resets_at = int(time.time()) + 4 * 86400
    codex.script = [("shell", "sed -i 's/a - b/a + b/' calc.py")]
    options = ["--until-done", "--gate", "tests", "--max-cost", "5"]
    options += ["--fallback", shlex.join(["codex", "exec", "--sandbox", "workspace-write"])]
    assert (
        claude.ended(claude.supervise(("shell", "echo '# Begun.' >> calc.py"), ("fail", "limit"), options=options)) == 0
    )
    run = world.run()
    assert (run.verdict, [each.client for each in run.bills.values()]) == ("proven", ["claude-code", "codex"])
    assert all(part in codex.turns[0] for part in ("migrate", "+# Begun.", "-m pytest"))
    assert "handed to another agent (reroute)" in world.cli("report", "r").stdout


@pytest.mark.parametrize(
    ("client", "failure", "kind"),
    [
        *(("claude-code", each, "outage") for each in ("cut", "slow")),
        ("claude-code", "spend_limit", "sign_in"),
        *(("codex", each, "outage") for each in ("cut", "server_error")),
        ("codex", "no_credit", "sign_in"),
        ("copilot", "limit", "limit"),
        ("opencode", "limit", "limit"),
        ("opencode", "sign_in", "sign_in"),
    ],
)
def test_each_failure_of_the_api_is_seen(world, client, failure, kind):
    night = bare(world, client)
    night.supervise(("fail", failure), options=GATED)
    assert until(lambda: night.run().outage, 240).kind == kind


def test_a_person_is_told_when_codex_has_lost_the_network(world):
    night = bare(world, "codex")
    file = world.user_home / ".codex/config.toml"
    file.write_text(file.read_text().replace(night.model.url, "http://127.0.0.1:9").partition("request_max")[0])
    night.supervise(options=GATED)
    until(lambda: night.run().outage, 120), night.is_told("It keeps trying.")


def test_claude_codes_sub_agents_count_and_a_refused_command_goes_to_a_person(world):
    night = bare(world, "claude-code")
    night.command[-2:] = []
    model = night.model
    model.scripts_of_sub_agents = {"Survey": []}
    helper = ("Agent", {"description": "look", "prompt": "Survey it", "run_in_background": False})
    assert night.ended(night.supervise(helper, ("shell", "npm ci"), options=GATED)) == 75
    assert world.run().spent.output_tokens == model.answers > len(model.turns)
    assert world.show()["needs"][0]["command"].endswith("-- claude -p migrate --allowedTools 'Bash(npm ci)'")


@pytest.mark.parametrize(
    ("client", "command"),
    [("codex", None), ("gemini", "gemini -p migrate"), ("copilot", "copilot -p migrate"), ("opencode", None)],
)
def test_a_refused_command_goes_to_a_person_and_the_option_that_is_offered_allows_it(world, client, command):
    night = bare(world, client)
    night.command = command.split() if command else night.command
    if client == "opencode":
        world.env["OPENCODE_CONFIG_CONTENT"] = json.dumps({"permission": {"bash": "ask"}})
    world.commit({"whole": "whole\n"})
    assert night.ended(night.supervise(("risky", "cp whole a"), options=GATED)) == 75
    (need,) = world.show()["needs"]
    assert "refused it a tool" in need["what"] and "cp whole a" in need["what"]
    assert (world.run().supervision.launches, need["command"].endswith("-- COMMAND")) == (1, not command)
    if command:
        night.model.script = [("shell", "cp whole a")]
        world.cli(*shlex.split(need["command"])[1:]), night.is_done()


def test_opencode_is_not_ended_for_a_failure_that_has_passed(world):
    night = bare(world, "opencode")
    night.model.recovers = lambda _: True
    script = [("fail", "outage"), ("Read", {"filePath": "a"}), ("think", 10), WHOLE]
    assert night.ended(night.supervise(*script, options=GATED)) == 0
    assert (night.is_done().supervision.launches, "api_failed" in world.events()) == (1, False)
