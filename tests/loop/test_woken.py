"""A woken agent is the same agent, and is supervised like the first."""

import sys

import pytest

from harness import SAFEPARK, SUPPORT, parking, until
from stand_in import StandIn

PARKS = [("start_run", {"run_id": "r", "objective": "migrate"}), ("park_run", parking())]
RESUME = ("resume_run", {"run_id": "r"})
FINISH = ("finish_run", {"run_id": "r", "outcome": "succeeded", "summary": "done"})
DENIED = ("hook", "PermissionRequest", {"tool_name": "Bash", "tool_input": {"command": "make deploy"}})
OPTIONS = ["--model", "haiku", "--allowedTools", "Bash", "--disallowedTools", "WebFetch"]


def first_turn(world, env=None, options=OPTIONS):
    assert world.spawn(["claude", *options, "-p", "migrate"], env).wait() == 0


def woken(world, *turns, **wake):
    world.configure(wake={"conversation": True, "retry_seconds": 1, **wake})
    agent = StandIn(world, PARKS, *turns)
    first_turn(world)
    world.cli("signal", "r", "go")
    return agent


def need(world):
    (only,) = until(lambda: world.run().wake is None and world.show()["needs"])
    until(lambda: not world.processes("safepark.supervision"))
    return only


@pytest.mark.slow
@pytest.mark.parametrize("permissions", ["none", "same"])
def test_it_has_its_own_environment_and_restrictions_and_grants_only_if_asked(world, permissions):
    world.configure(wake={"conversation": True, "permissions": permissions})
    other = [("start_run", {"run_id": "other", "objective": "x"}), ("park_run", parking(run_id="other"))]
    agent = StandIn(world, other, PARKS, [RESUME, FINISH])
    first_turn(world, {"ANTHROPIC_API_KEY": "key-of-other", "ONLY_OTHER": "1"})  # which also starts the watcher
    first_turn(world, {"ANTHROPIC_API_KEY": "key-of-mine", "CLAUDE_CODE_MESSAGING_TOKEN": "stale"})
    assert ("comes back without --allowedTools Bash" in str(agent.replies[-1])) == (permissions == "none")
    assert (world.home / "origins/r.json").stat().st_mode & 0o077 == 0
    world.cli("signal", "r", "go")
    until(lambda: world.run().state == "finished" and "key-of" not in (world.home / "origins/r.json").read_text())
    _, first, second = agent.launches
    kept = OPTIONS if permissions == "same" else [*OPTIONS[:2], *OPTIONS[4:]]
    assert (second["arguments"][:-1], second["cwd"]) == ([*kept, "-p", "--resume", first["id"]], first["cwd"])
    assert second["env"]["ANTHROPIC_API_KEY"] == "key-of-mine" and b"key-of" not in world.stored_bytes()
    assert not {"ONLY_OTHER", "CLAUDE_CODE_MESSAGING_TOKEN"} & second["env"].keys()


@pytest.mark.slow
def test_with_waking_off_no_key_is_kept_and_a_later_route_says_so(world):
    agent = StandIn(world, PARKS, [RESUME, FINISH])
    world.spawn([SAFEPARK, "watcher"])
    first_turn(world, {"ANTHROPIC_API_KEY": "key-of-mine"})
    assert not agent.replies[-1]["wake"]["autonomous"]
    assert not [file for file in world.home.rglob("*.json") if b"key-of" in file.read_bytes()]
    world.configure(wake={"conversation": True})
    assert "ANTHROPIC_API_KEY was not kept" in world.cli("doctor", status=None).stdout
    world.signal()
    assert "ANTHROPIC_API_KEY was not kept" in until(lambda: world.show()["needs"])[0]["what"]
    world.cli("retry", "r", ANTHROPIC_API_KEY="key-of-mine")
    until(lambda: world.run().state == "finished")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--no-session-persistence"], "--no-session-persistence"),
        (["--settings", '{"permissions": {"allow": ["Bash"], "deny": ["Edit"]}}'], "holds grants"),
        (["--settings", "missing.json"], "cannot be read"),
    ],
)
def test_no_wake_is_promised_that_cannot_be_sent(world, options, told):
    world.configure(wake={"conversation": True})
    agent = StandIn(world, PARKS)
    first_turn(world, options=options)
    reply = agent.replies[-1]
    assert not reply["wake"]["autonomous"] and told in reply["wake"]["note"] and "will wake you" not in str(reply)
    world.cli("signal", "r", "go")
    assert told in until(lambda: world.show()["needs"])[0]["what"] and len(agent.launches) == 1


@pytest.mark.slow
def test_an_abort_reaches_it_and_its_work_is_saved(world):
    woken(world, [RESUME, ("shell", "echo half > a; env -i HOME=$HOME setsid sleep 312 & touch ../busy"), ("hang",)])
    until((world.folder / "busy").exists)
    world.cli("abort", "r")
    until(lambda: world.run().work and not world.processes("safepark.supervision"))
    assert not world.processes("sleep 312") and not world.processes("bin/claude")


@pytest.mark.slow
def test_one_that_hangs_is_parked_at_its_time_limit(world):
    woken(world, *[[RESUME, ("hang",)]] * 5, work_seconds=15)  # On a busy machine, the first may not get to resume.
    until(lambda: world.run().attempt == 2, 120)
    assert "The command hung" in need(world)["what"] and not world.processes("bin/claude")


@pytest.mark.slow
def test_one_that_crashes_is_continued_up_to_the_restart_limit(world):
    world.configure(restart_limit=2)
    agent = woken(world, [RESUME, ("crash",)], [RESUME, ("crash",)])
    until(lambda: len(agent.replies) == 4)
    assert "crashed 2 times" in need(world)["what"] and len({each["id"] for each in agent.launches}) == 1


@pytest.mark.slow
def test_one_that_exits_with_the_run_active_needs_a_person(world):
    agent = woken(world, [RESUME, ("shell", "echo half > a; setsid sleep 313 &"), DENIED], [RESUME, FINISH])
    until(lambda: len(agent.replies) == 3)
    what = need(world)["what"]
    assert "left the run active" in what and "May it use Bash? make deploy" in what and '"same"' in what
    assert world.run().work and not world.processes("sleep 313")
    world.cli("retry", "r")
    until(lambda: world.run().outcome == "succeeded")


@pytest.mark.slow
def test_one_that_is_denied_before_it_resumes_is_not_tried_again(world):
    agent = woken(world, [DENIED])
    assert "refused it a tool" in until(lambda: world.run().wake.abandoned)
    assert (len(agent.launches), world.show()["needs"][0]["command"]) == (2, "safepark retry r")


@pytest.mark.slow
def test_outages_on_the_woken_turn_back_off_and_use_up_no_wake(world):
    outage = [("fail", "overloaded")]
    woken(world, outage, outage, [RESUME, *outage], [RESUME, FINISH], max_per_run=1)
    until(lambda: world.run().state == "finished")
    run = world.run()
    assert (run.outage.count, (run.outage.retry_at - run.outage.at).seconds, run.forced_restarts) == (3, 4, 0)


AGENT = """from harness import *
with StdioClient([SAFEPARK, 'serve'], os.environ) as agent:
    if 'SAFEPARK_WAKE_RUN' in os.environ:
        ok(agent.call('resume_run'))
        time.sleep(300)
    ok(agent.call('park_run', **parking()))
"""


@pytest.mark.slow
def test_a_wake_command_has_the_first_launchs_time_limit(world):
    command = [sys.executable, "-c", AGENT]
    world.configure(wake={"command": command})
    world.cli("run", "--id", "r", "--timeout", "20", "--", *command, status=75, PYTHONPATH=SUPPORT)
    world.cli("signal", "r", "go")
    until(lambda: world.run().attempt == 2)
    assert "still running after its 20 s" in need(world)["what"] and not world.processes("time.sleep(300)")
