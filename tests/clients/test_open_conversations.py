"""Interactive Claude Code and Codex, left open for the night."""

import time

import pytest

from harness import DECISION, parking, until
from night import HALF_THE_WORK, START, STRAY, Night, the_rest

pytestmark = pytest.mark.clients
each_client = pytest.mark.parametrize("client", ["claude-code", "codex"])
PARK = ("park_run", parking())


def parked(world, client, *then):
    night = Night(world, client)
    terminal = night.open()
    night.prompt(terminal, START, *HALF_THE_WORK, PARK, *then)
    assert night.reaches("parked").park.scene.verdict == "clean" and not world.processes(STRAY)
    until(lambda: "safepark will wake you" in night.model.turns[-1])
    time.sleep(3)  # for its turn to end
    return night, terminal


def wakes_once(night, sends=1):
    assert night.is_quiet()
    night.model.failure, night.model.script = None, the_rest()
    night.world.cli("signal", "r", "go")
    night.is_done()
    assert night.world.events().count("wake_sent") == sends


@each_client
def test_it_parks_and_is_woken_where_it_is(world, client):
    night, _ = parked(world, client)
    wakes_once(night)
    assert world.run().woken_process is None


@each_client
def test_it_parks_is_closed_and_is_woken(world, client):
    night, terminal = parked(world, client)
    terminal.types("/exit")
    terminal.sees("CLOSED0")
    wakes_once(night)


def test_it_is_woken_after_it_was_closed_and_opened_again(world):
    night, terminal = parked(world, "claude-code")
    terminal.types("/exit")
    terminal.sees("CLOSED0")
    terminal.start(["claude", "-c", "--allowedTools", "Bash"])
    until(lambda: world.processes("--rewake"))
    wakes_once(night)
    assert world.run().woken_process is None


def test_after_clear_the_wake_goes_to_the_conversation_that_parked(world):
    night, terminal = parked(world, "claude-code")
    first = world.run().conversation.id
    terminal.types("/clear")
    until(lambda: "migrate" not in terminal.screen)
    wakes_once(night)
    assert world.run().conversation.id == first and "echo half" in night.model.turns[-1]


@each_client
def test_an_outage_on_the_parking_turn_loses_no_wake(world, client):
    night, _ = parked(world, client, ("fail", "outage"))
    wakes_once(night)


@each_client
def test_an_outage_on_the_woken_turn_loses_no_wake(world, client):
    night, _ = parked(world, client)
    night.model.failure = "outage"
    world.cli("signal", "r", "go")
    until(lambda: world.run().outage)
    night.model.failure, night.model.script = None, the_rest()
    assert night.is_done().wakes_sent == 1


@pytest.mark.parametrize(("client", "kind"), [("claude-code", "outage"), ("codex", "outage"), ("codex", "limit")])
def test_after_a_failure_it_waits_with_its_jobs_and_is_woken(world, client, kind):
    night = Night(world, client)
    world.configure(wake={"conversation": True, "retry_seconds": 12})
    terminal = night.open()
    night.model.resets_at = int(time.time()) + 20
    night.prompt(terminal, START, *HALF_THE_WORK, ("fail", kind))
    assert night.reaches("waiting").outage.kind == kind
    assert night.is_quiet() and world.processes(STRAY)
    night.model.failure, night.model.script = None, the_rest()
    assert (night.is_done().wakes_sent, world.events().count("wake_sent")) == (0, 1)


def test_claude_code_continues_by_itself_after_a_limit_and_is_not_woken_too(world):
    night = Night(world, "claude-code")
    terminal = night.open()
    night.model.resets_at = int(time.time()) + 15
    night.prompt(terminal, START, *HALF_THE_WORK, ("fail", "limit"))
    night.reaches("waiting")
    night.model.failure, night.model.script = None, [("shell", "echo whole > a; sleep 5")]
    night.reaches("active", patience=240)
    assert (world.run().waiters, "wake_sent" in world.events()) == ({}, False)
    until(lambda: (world.workspace / "a").read_text() == "whole\n")


@each_client
def test_a_refused_sign_in_parks_it_and_is_told(world, client):
    night = Night(world, client)
    terminal = night.open()
    night.prompt(terminal, START, *HALF_THE_WORK, ("fail", "sign_in"))
    night.is_told("sign-in or billing")
    assert night.reaches("parked") and not world.processes(STRAY)
    night.model.failure, night.model.script = None, the_rest()
    assert "sign in there, and tell it to go on" in world.cli("retry", "r").stdout
    if client == "claude-code":  # which then takes no wake until a person has typed
        night.prompt(terminal, *the_rest(), text="go on")
    night.is_done()


@each_client
def test_one_with_a_person_at_it_gets_no_run(world, client):
    night = Night(world, client)
    terminal = night.open()
    night.prompt(terminal, ("fail", "limit"))
    terminal.sees("limit")
    assert night.is_quiet() or night.is_quiet()
    assert "No runs" in world.cli("list").stdout


@each_client
def test_a_prompt_that_nobody_answers_is_told_until_they_do(world, client):
    night = Night(world, client)
    terminal = night.open(*{"claude-code": ["--permission-mode", "acceptEdits"], "codex": []}[client])
    night.prompt(terminal, START, ("risky", "python3 -c 'import time; time.sleep(40)'"))
    night.is_told("time.sleep(40)")
    terminal.press("Enter")
    until(lambda: not world.show()["needs"], patience=30)
    assert world.processes("time.sleep(40)")


def test_a_question_that_nobody_answers_is_told(world):
    night = Night(world, "claude-code")
    options = [{"label": name, "description": name} for name in ("east", "west")]
    question = {"question": "Which host?", "header": "Host", "options": options, "multiSelect": False}
    night.prompt(night.open(), START, ("AskUserQuestion", {"questions": [question]}))
    night.is_told("Which host?")


@each_client
def test_a_request_for_approval_never_blocks_the_agent(world, client):
    night = Night(world, client)
    ask = ("request_approval", {"run_id": "r", "question": "May I deploy?"})
    wait = ("register_waiter", {"operation": "leave", "condition": DECISION, "on_wake": "deploy"})
    terminal = night.open()
    night.prompt(terminal, START, ask, wait)
    (request_id,) = night.reaches("waiting").requests
    night.is_told(f"safepark approve {request_id}")
    night.model.script = the_rest()
    world.cli("approve", request_id, answer="y")
    night.is_done()


@each_client
def test_a_person_who_replies_in_the_chat_gets_the_dialog(world, client):
    night = Night(world, client)
    ask = ("request_approval", {"run_id": "r", "question": "May I deploy?"})
    terminal = night.open()
    night.prompt(terminal, START, ask)
    until(lambda: "If the user replies here" in night.model.turns[-1])
    night.is_quiet()
    night.prompt(terminal, ask, text="ask me")
    terminal.sees("Your decision")


@each_client
def test_closing_it_with_the_run_active_is_told(world, client):
    night = Night(world, client)
    world.configure(hooks={"idle_seconds": 20})
    terminal = night.open()
    night.prompt(terminal, START, ("shell", "echo half > a"), None)
    night.is_quiet()
    terminal.types("/exit")
    # Codex's daemon keeps the conversation open.
    night.is_told({"claude-code": "left the run active", "codex": "waits for a prompt, with the run active"}[client])
    assert b"+half" in night.saved_patch(until(lambda: world.run().work))
