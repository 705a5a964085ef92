"""A loop goes on, starts anew, hands over or stops, each for its reason."""

import os
import subprocess
import sys

import pytest
from test_until_done import CLAUDE, COUNTED, WHOLE, line, reaches, rounds

from harness import SAFEPARK, parking, until
from stand_in import StandIn
from terminal import Terminal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gated")]
GATED = ["--gate", "tests"]
OTHER = "claude -p --model other"


def only_need(world):
    (need,) = world.show()["needs"]
    return need["what"], need["command"].removeprefix("safepark retry r").strip()


def recoveries(world):
    taken = world.do(lambda engine: engine.log.events("r", of_type="recovery_taken"))
    return [each.data["path"] for each in taken]


def conversations(agent):
    ids = [each["id"] for each in agent.launches]
    return [sorted(set(ids), key=ids.index).index(each) for each in ids]


def test_a_full_conversation_is_left_for_a_new_one_that_can_go_on_cold(world):
    first = [("shell", "echo half > a"), ("say", "The parser is next.")]
    agent = StandIn(world, first, [("fail", "invalid_request")], [WHOLE])
    world.cli(*line([*CLAUDE, "--session-id", "x"], *GATED, "--mandate", "No deploys."))
    assert (conversations(agent), recoveries(world)) == ([0, 0, 1], ["replan"])
    cold = agent.launches[2]
    assert "migrate" in cold["arguments"] and "--session-id" not in cold["arguments"]
    for part in ("No deploys.", "this gate passes", "The parser is next.", "| +half"):
        assert part in cold["input"]


def test_a_new_conversation_that_is_refused_too_needs_a_person_and_a_retry_does_not_resume_it(world):
    agent = StandIn(world, *[[("fail", "invalid_request")]] * 2, [WHOLE])
    world.cli(*line(CLAUDE, *GATED), status=75)
    assert "A new conversation has fared no better" in only_need(world)[0] and only_need(world)[1] == "-- COMMAND"
    world.cli("retry", "r"), reaches(world, "finished")
    assert conversations(agent) == [0, 1, 2]


def test_with_no_progress_it_gets_one_new_conversation_and_then_a_person_hears_its_last_words(world):
    agent = StandIn(world, [], [], [("say", "I did not do it, the spec is unclear.")])
    world.cli(*line(CLAUDE, *GATED), status=75)
    what, way_on = only_need(world)
    assert (conversations(agent), way_on) == ([0, 0, 1], "--note TEXT")
    assert "Its last words, as reported: \u201cI did not do it, the spec is unclear.\u201d" in what


@pytest.mark.parametrize(
    ("edit", "count", "why"),
    [
        ("grep -q A a && echo B > a || echo A > a; echo again >> NOTES.md", 5, "earlier states"),
        ("date +%N >> attempts.log", 4, "apart from any notes"),
        ("date +%N >> book.md", 6, "6 attempts"),
    ],
)
def test_only_real_work_keeps_it_going_under_one_failing_gate(world, edit, count, why):
    world.cli(*line(f"{COUNTED}; {edit}", *GATED, "--max-attempts", "6"), status=75)
    assert rounds(world) == count and why in only_need(world)[0]


@pytest.mark.parametrize(("limit", "way_on"), [(["--timeout", "6"], "--timeout SPAN"), ([], "-- COMMAND")])
def test_a_round_that_hangs_goes_on_only_if_it_has_moved_the_work(world, limit, way_on):
    world.configure(limits=[{"pattern": "quota", "wait": "1h"}])
    hang = "sleep 332" if limit else "timeout 0.1 sleep 332"
    world.cli(*line(f"{COUNTED}; touch half; echo quota; {hang}", *GATED, *limit), status=75)
    assert (rounds(world), world.run().park.outcome, only_need(world)[1]) == (2, "timed_out", way_on)
    assert not world.processes("sleep 332") and world.run().outage is None


def test_a_command_that_fails_at_once_is_tried_again_after_ever_longer_pauses_and_in_a_new_conversation(world):
    agent = StandIn(world, *[[("say", "Hm.", 5), ("exit", 1)]] * 2, [WHOLE])
    world.cli(*line(CLAUDE, *GATED))
    assert ["--resume" in each["arguments"] for each in agent.launches] == [False, True, False]
    failures = world.do(lambda engine: engine.log.events("r", of_type="api_failed"))
    assert [(each.event.outage.retry_at - each.event.outage.at).seconds for each in failures] == [1, 2]


def test_one_that_cannot_start_parks_at_once(world):
    world.cli(*line(f"{COUNTED}; no-such-agent"), status=75)
    what, way_on = only_need(world)
    assert (rounds(world), way_on) == (1, "-- COMMAND") and "no-such-agent: not found" in what


@pytest.mark.parametrize(("options", "status"), [([], 3), (["--until-done", "--max-attempts", "1"], 75)])
def test_a_traceback_is_quoted_and_the_output_is_kept_private_and_capped(world, options, status):
    script = "import sys; print('x' * 5_000_000, flush=True); print('KeyError: 7', file=sys.stderr); sys.exit(3)"
    done = world.cli("run", "--id", "r", *options, "--", sys.executable, "-c", script, status=status)
    log, (need,) = world.home / "logs/attempt-1-r.log", world.show()["needs"]
    assert len(done.stdout) == 5_000_001 and "KeyError: 7" in need["what"] and str(log) in need["what"]
    kept = list(world.home.glob("logs/attempt-*"))
    assert sum(each.stat().st_size for each in kept) < 2_300_000 and "KeyError" in log.read_text()
    assert [each.stat().st_mode & 0o077 for each in kept] == [0, 0]


@pytest.mark.parametrize(
    ("command", "way_on"),
    [("npm ci", "-- claude --allowedTools Bash -p migrate --allowedTools 'Bash(npm ci)'"), ("a) Bash(*", "-- COMMAND")],
)
def test_a_command_that_its_client_refuses_goes_to_a_person_with_what_allows_it(world, command, way_on):
    agent = StandIn(world, [("hook", "PermissionRequest", {"tool_name": "Bash", "tool_input": {"command": command}})])
    world.cli(*line(CLAUDE, *GATED), status=75)
    assert (len(agent.launches), recoveries(world), only_need(world)[1]) == (1, ["reauthorize"], way_on)
    assert command in only_need(world)[0]


def test_at_a_limit_the_next_agent_goes_on_with_its_own_permissions_and_the_first_comes_back(world):
    wait = ("shell", "echo more >> a; sleep 8")
    agent = StandIn(
        world, [("shell", "echo half > a"), ("fail", "rate_limit", 8)], [wait, ("say", "More.", 9)], [WHOLE]
    )
    said = world.cli(*line(CLAUDE, *GATED, "--fallback", OTHER, "--max-cost", "3")).stderr
    _, other, back = agent.launches
    assert f"it goes to `{OTHER}`" in said and "Limits: 50 rounds, $3.00." in said and "parked" not in world.events()
    assert "other" in other["arguments"] and "Bash" not in other["arguments"] and "Bash" in back["arguments"]
    assert "first agent\nmigrate" in other["input"] and "| +half" in other["input"] and "| +more" in back["input"]
    assert (recoveries(world), conversations(agent), world.run().verdict) == (["reroute"] * 2, [0, 1, 2], "proven")


def test_a_retry_leaves_a_fallback_its_own_conversation(world):
    agent = StandIn(world, [("fail", "rate_limit", 86400)], [WHOLE], [("shell", "touch docs")])
    world.cli(*line(CLAUDE, *GATED, "--fallback", OTHER)), world.cli("retry", "r", "--note", "Docs too.")
    until(lambda: world.run("r.2").state == "finished")
    assert conversations(agent) == [0, 1, 1] and "other" in agent.launches[2]["arguments"]


@pytest.mark.parametrize("fallback", [["--fallback", OTHER], []])
def test_a_limit_just_after_a_park_holds_no_news_back_in_silence(world, fallback):
    StandIn(world, [("park_run", parking()), ("fail", "rate_limit", 4 * 86400)], [WHOLE])
    world.spawn([SAFEPARK, *line(CLAUDE, *GATED, *fallback)])
    reaches(world, "parked"), until(lambda: world.run().outage), world.signal()
    if not fallback:
        assert only_need(world)[1] == "-- COMMAND"
        world.cli("retry", "r", "--", "touch", "whole")
    assert reaches(world, "finished").verdict == "proven"


def test_with_all_of_them_limited_it_waits_for_the_first_to_come_back(world):
    agent = StandIn(world, [("fail", "rate_limit", 86400)], [("fail", "rate_limit", 6)], [WHOLE])
    world.cli(*line(CLAUDE, *GATED, "--fallback", OTHER))
    assert ["other" in each["arguments"] for each in agent.launches] == [False, True, True]
    assert conversations(agent) == [0, 1, 1]


@pytest.mark.parametrize("deadline", [["--deadline", "8h"], []])
def test_a_limit_of_days_needs_a_person_who_can_hand_the_run_over(world, deadline):
    StandIn(world, [("fail", "rate_limit", 4 * 86400)])
    supervisor = world.spawn([SAFEPARK, *line(CLAUDE, *GATED, *deadline)])
    reaches(world, "parked"), until(lambda: not deadline or supervisor.poll() is not None)
    assert only_need(world)[1] == "-- COMMAND" and "Needs you" in world.cli("report").stdout
    world.cli("retry", "r", "--", "sh", "-c", 'echo "$SAFEPARK_TASK" > whole')
    assert (reaches(world, "finished").verdict, recoveries(world)) == ("proven", ["reroute"])
    assert (world.workspace / "whole").read_text() == "migrate\n"
    supervisor.wait()


def test_in_a_terminal_it_shows_one_live_line_below_the_output(world, program):
    program("tmux"), world.configure(limits=[{"pattern": "quota", "wait": "1h"}])
    terminal = Terminal(world, [SAFEPARK, *line("echo no quota today; exit 1", *GATED)])
    (
        terminal.sees("no quota today"),
        terminal.sees("r \u00b7 round 1 of 50 \u00b7 nothing spent yet \u00b7 waits for its model API until"),
    )


POWER = """
import sys
from jeepney import HeaderFields, MessageType, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

bus = open_dbus_connection()
bus.send_and_get_reply(message_bus.RequestName("org.gnome.SessionManager"))
print("ready", flush=True)
while True:
    call = bus.receive()
    if call.header.message_type == MessageType.method_call:
        name = call.header.fields[HeaderFields.member]
        print(name, flush=True)
        bus.send(new_method_return(call, *(("u", (1,)) if name == "Inhibit" else ())))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs D-Bus")
def test_it_keeps_the_machine_awake_or_says_that_it_cannot(world, program):
    assert "cannot be kept awake" in world.cli("run", "--until-done", "--", "true").stderr
    address = f"unix:abstract={os.urandom(6).hex()}"
    bus = world.spawn([program("dbus-daemon"), "--session", "--print-address", f"--address={address}"])
    desktop = {"DBUS_SESSION_BUS_ADDRESS": bus.stdout.readline().strip()}
    power = world.spawn([sys.executable, "-c", POWER], desktop)
    assert power.stdout.readline() == "ready\n"
    world.configure(limits=[{"pattern": "quota", "wait": "1h"}])
    supervisor = world.spawn([SAFEPARK, *line("echo quota; exit 1")], desktop, stderr=subprocess.PIPE)
    reaches(world, "parked"), supervisor.terminate()
    assert "cannot be kept awake" not in supervisor.communicate()[1]
    power.terminate()
    assert power.stdout.read().split() == ["Inhibit", "Uninhibit"]


def test_last_words_are_masked_before_they_are_cut(world):
    secret = "".join(f"{number:x}" for number in range(100, 140))
    world.cli(
        *line(f"echo API_TOKEN=$SECRET {'and so on ' * 55}; exit 3", "--max-attempts", "1"), status=75, SECRET=secret
    )
    assert "and so on" in world.run().last_words and secret[-20:].encode() not in world.stored_bytes()
