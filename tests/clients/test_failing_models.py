"""Headless clients whose model API fails, with a supervisor and without."""

import shlex
import time

import pytest

from harness import until
from night import HALF_THE_WORK, STRAY, Night, the_rest
from real_clients import CLIENTS

pytestmark = pytest.mark.clients
each_client = pytest.mark.parametrize("client", CLIENTS)


def assert_parked_clean(night):
    run = night.reaches("parked")
    assert (run.park.scene.verdict, run.park.by.kind, run.forced_restarts) == ("clean", "server", 0)
    assert not night.world.processes(STRAY) and b"+half" in night.saved_patch(run.park.work)
    return run


@pytest.mark.parametrize("kind", ["limit", "outage", "sign_in"])
@each_client
def test_under_a_supervisor_it_parks_and_a_retry_does_the_work(world, client, kind):
    night = Night(world, client, wake=False)
    world.configure(wake={"retry_seconds": 100})
    night.command = ["sh", "-c", f"{shlex.join(night.command)} >/dev/null 2>&1; exit $?"]
    assert night.ended(night.supervise(*HALF_THE_WORK, ("fail", kind))) == 75
    run = assert_parked_clean(night)
    if kind == "sign_in":
        night.is_told("safepark retry r")
    elif kind == "limit" and client != "gemini":
        assert run.park.contract.when[0].at.timestamp() == night.model.resets_at
    else:
        assert (run.park.contract.when[0].at - run.outage.at).seconds == {"limit": 1600, "outage": 100}[kind]
    night.model.failure, night.model.script = None, [("shell", "echo whole > a")]
    world.cli("retry", "r")
    night.is_done()


@each_client
def test_a_conversation_that_never_called_safepark_gets_a_run_at_its_limit_and_goes_on(world, client):
    night = Night(world, client)
    night.model.resets_at = int(time.time()) + 30
    night.ended(night.start(*HALF_THE_WORK, ("fail", "limit")))
    run = assert_parked_clean(night)
    assert run.objective == "migrate" and "usage limit" in run.park.recovery.blocker.summary
    night.model.failure, night.model.script = None, the_rest(run.id)
    asked = len(night.model.turns)
    until(lambda: len(night.model.turns) > asked, 90)
    assert time.time() >= run.outage.retry_at.timestamp() and "echo half" in night.model.turns[asked]
    assert (night.is_done().wakes_sent, world.events(run.id).count("wake_sent")) == (0, 1)


@each_client
def test_an_outage_that_outlasts_the_wakes_backs_off_and_uses_none(world, client):
    night = Night(world, client)
    world.configure(wake={"conversation": True, "permissions": "same", "retry_seconds": 1, "max_per_run": 1})
    night.ended(night.start(*HALF_THE_WORK, ("fail", "outage")))
    run = assert_parked_clean(night)
    outage = until(lambda: (seen := night.run().outage).count == 3 and seen, 120)
    assert (outage.retry_at - outage.at).seconds == 4
    night.model.failure, night.model.script = None, the_rest(run.id)
    assert night.is_done().wakes_sent == 0


@each_client
def test_a_refused_sign_in_is_told_and_a_retry_continues_the_conversation(world, client):
    night = Night(world, client)
    night.ended(night.start(*HALF_THE_WORK, ("fail", "sign_in")))
    run = assert_parked_clean(night)
    night.is_told(f"safepark retry {run.id}")
    assert night.is_quiet()
    night.model.failure, night.model.script = None, the_rest(run.id)
    key = {"claude-code": "CLAUDE_CODE_OAUTH_TOKEN", "codex": "DUMMY_KEY", "gemini": "GEMINI_API_KEY"}[client]
    world.configure(wake={"conversation": True, "permissions": "same", "pass_env": ["DUMMY_KEY"]})
    world.cli("retry", run.id, **{key: "renewed"})
    assert night.is_done().conversation.id == run.conversation.id
    assert "renewed" in str(night.model.service.requests[-1].headers)


@each_client
def test_a_limit_is_noticed_without_hooks(world, client):
    night = Night(world, client, wake=False)
    world.cli("uninstall", client)
    night.model.failure = "limit"
    assert night.ended(night.supervise()) == 75
    assert "usage limit" in world.run().park.recovery.blocker.summary


@each_client
def test_printing_the_words_is_no_limit(world, client):
    night = Night(world, client)
    words = shlex.join(["echo", "You've hit your usage limit. TerminalQuotaError: API Error: 529"])
    night.command = ["sh", "-c", f"{shlex.join(night.command)}; {words}; exit 1"]
    assert night.ended(night.supervise(("shell", words))) == 1
    assert (world.run().outcome, night.model.script) == ("failed", [])


@pytest.mark.parametrize(
    "name", [f"{'a' * 120}/{'b' * 120}", "caf\u00e9 \U0001f600", "cafe\u0301"], ids=["long", "wide", "decomposed"]
)
def test_claude_codes_transcript_is_found_for_any_folder_without_hooks(world, name):
    night = Night(world, "claude-code")
    world.cli("uninstall", "claude-code")
    night.model.marker, night.model.script = b"migrate", [("fail", "limit")]
    night.model.resets_at = int(time.time()) + 3600
    (folder := world.workspace / name).mkdir(parents=True)
    world.cli("run", "--id", "r", "--", *night.command, cwd=folder, status=75)
    assert world.run().outage.kind == "limit"
