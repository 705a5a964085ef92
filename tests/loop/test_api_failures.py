"""The supervisor parks a command whose model API has failed. tests/clients does this with the real clients."""

import json
import os
import sys
import termios
import time
from datetime import timedelta
from pathlib import Path

import pytest

from harness import SAFEPARK, SUPPORT, until
from open_conversation import OpenConversation
from safepark.clients.failures import ApiFailure
from safepark.core.log.draft import Draft
from safepark.core.model.run import SERVER
from safepark.core.rules.stops import record_outage
from safepark.loop.api_failure import last_failure
from safepark.settings import Settings

pytestmark = pytest.mark.no_watcher
# Starts a conversation as Claude Code does, writes its entries with the time of each, and fails.
CLIENT = f"""import datetime, json, subprocess, sys
start = {{"hook_event_name": "SessionStart", "session_id": "talk", "transcript_path": sys.argv[1]}}
subprocess.run([{SAFEPARK!r}, "hook", "--client", "claude-code"], input=json.dumps(start), text=True)
with open(sys.argv[1], "a") as transcript:
    for entry in json.loads(sys.argv[2]):
        print(json.dumps({{"timestamp": datetime.datetime.now(datetime.UTC).isoformat()}} | entry), file=transcript)
subprocess.Popen(["sleep", "304"], stdout=-3, stderr=-3)
sys.exit(int(sys.argv[3]))
"""


def said(text, **more):
    return {"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}, **more}


def error(name, resets_at=None, **more):
    limit = {"rate_limit_info": {"resetsAt": resets_at}}
    return said("You've hit your limit", isApiErrorMessage=True, error=name, apiErrorParams=limit, **more)


def night(world, *entries, code=1, status=75):
    command = [sys.executable, "-c", CLIENT, str(world.folder / "transcript"), json.dumps(entries), str(code)]
    world.cli("run", "--id", "r", "--", *command, status=status)
    return world.run()


@pytest.mark.slow
def test_a_limit_parks_it_clean_until_the_reset(world):
    world.write({"half": "done"})
    resets_at = int(time.time()) + 7200
    run = night(world, {"type": "user"}, error("rate_limit", resets_at), {"type": "cost-state"})
    assert (run.park.scene.verdict, run.park.by.kind, run.forced_restarts) == ("clean", "server", 0)
    assert run.park.work and not world.processes("sleep 304")
    assert "transcript says: You've hit your limit" in run.park.recovery.blocker.summary
    assert run.park.contract.when[0].at.timestamp() == resets_at and world.show()["needs"] == []
    world.later(hours=2, seconds=1)
    assert [need["command"] for need in world.show()["needs"]] == ["safepark retry r"]


@pytest.mark.parametrize("resets_at", [None, 1, 1e18])
def test_a_reset_time_that_cannot_be_is_passed_over(world, resets_at):
    world.started()
    draft = Draft("r", world.run(), SERVER, world.clock.now())
    outage = record_outage(draft, ApiFailure("limit", "no more", "Its transcript", time.time(), resets_at), Settings())
    assert outage.retry_at - outage.at == timedelta(seconds=160)


@pytest.mark.slow
def test_a_refused_sign_in_needs_a_person_at_once(world):
    assert night(world, error("billing_error")).park.contract.when == []
    assert [need["command"] for need in world.show()["needs"]] == ["safepark retry r"]


@pytest.mark.slow
def test_a_command_that_fails_for_another_reason_finishes_as_it_exits(world):
    assert night(world, error("invalid_request"), status=1).outcome == "failed"


@pytest.mark.parametrize(
    ("entries", "kind"),
    [
        ([error("rate_limit")], "limit"),
        ([said("You've hit your limit")], None),
        ([error("rate_limit"), said("It went on")], None),
        ([error("rate_limit", timestamp="2020-01-01T00:00:00Z")], None),
        ([error("invalid_request")], None),
        ([error("rate_limit", message="a shape to come")], None),
    ],
)
def test_only_a_failure_that_has_ended_the_latest_turn_counts(world, entries, kind):
    agent = OpenConversation(world)
    agent.call("start_run", run_id="r", objective="migrate")
    lines = [json.dumps({"timestamp": world.clock.now().isoformat()} | entry) + "\n" for entry in entries]
    Path(agent.caller.conversation.transcript).write_text("".join(lines))
    failure = last_failure(world.engine, world.run())
    assert (failure and failure.kind) == kind


# Any other agent

LIMITS = [{"pattern": "quota (is )?exhausted", "wait": "90m"}]
STOPS = "seq 100000; echo 'error: quota exhausted' >&2; exit 3"


def line(script):
    return ["run", "--id", "r", "--", "sh", "-c", script]


def test_a_pattern_parks_it_and_the_output_arrives_whole(world):
    world.configure(limits=LIMITS)
    done = world.cli(*line(STOPS), status=75)
    assert done.stdout.split() == [str(number + 1) for number in range(100000)]
    assert done.stderr.startswith("error: quota exhausted\n")
    park = world.run().park
    assert "Its output says: error: quota exhausted" in park.recovery.blocker.summary
    assert round((park.contract.when[0].at - park.at) / timedelta(minutes=1)) == 90


@pytest.mark.parametrize(
    ("script", "code"), [("echo quota exhausted", 0), ("echo quota exhausted; seq 9999; exit 3", 3)]
)
def test_the_words_count_only_at_the_end_of_a_failure(world, script, code):
    world.configure(limits=LIMITS)
    world.cli(*line(script), status=code)


def test_a_terminal_stays_a_terminal(world):
    world.configure(limits=LIMITS)
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (33, 111))
    script = "stty size <&1; echo quota exhausted >&2; exit 3"
    assert world.spawn([SAFEPARK, *line(script)], stdout=terminal, stderr=terminal).wait() == 75
    assert os.read(screen, 1000).startswith(b"33 111\r\nquota exhausted\r\n")
    os.close(screen), os.close(terminal)


def test_a_job_goes_on_writing_after_the_supervisor_and_a_closed_pipe_ends_one(world):
    world.configure(limits=LIMITS)
    supervisor = world.spawn([SAFEPARK, *line("(until [ -e go ]; do sleep 0.05; done; exec yes late) &")])
    assert supervisor.wait() == 0
    world.write({"go": ""})
    assert supervisor.stdout.readline() == "late\n"
    supervisor.stdout.close()
    until(lambda: not world.processes("yes late"))


@pytest.mark.slow
@pytest.mark.parametrize("agent", [STOPS, f"{sys.executable} ../parks.py"])
def test_a_log_in_the_workspace_does_not_spoil_the_park(world, agent):
    world.configure(limits=LIMITS)
    parks = "from harness import *\nwith StdioClient([SAFEPARK, 'serve'], os.environ) as agent:\n"
    (world.folder / "parks.py").write_text(parks + "    ok(agent.call('park_run', **parking()))")
    with open(world.workspace / "night.log", "w") as log:
        supervisor = world.spawn([SAFEPARK, *line(agent)], {"PYTHONPATH": SUPPORT}, stdout=log, stderr=log)
    assert (supervisor.wait(), world.run().park.scene.verdict) == (75, "clean")
    assert "Traceback" not in (world.workspace / "night.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "told"),
    [
        ({"pattern": "quota ("}, "limits.0.pattern: is no regular expression"),
        ({"pattern": "quota|"}, "would match any output"),
        ({"pattern": "quota", "wait": 30}, "limits.0.wait: must be a duration"),
    ],
)
def test_a_wrong_table_is_refused_before_anything_runs(world, limit, told):
    world.configure(limits=[limit])
    assert told in world.cli(*line("touch ran"), status=1).stderr and not (world.workspace / "ran").exists()


@pytest.mark.slow
@pytest.mark.watcher
def test_a_wake_command_gets_the_environment_of_its_own_supervised_run(world):
    woken = ["sh", "-c", "echo $MY_KEY > ../part && mv ../part ../woken"]
    world.configure(limits=[{"pattern": "quota", "wait": "1s"}], wake={"command": woken})
    world.spawn([SAFEPARK, "run", "--id", "first", "--", "sleep", "300"], {"MY_KEY": "the first's"})
    until(lambda: world.processes("safepark.watcher"))
    world.cli("run", "--id", "r", "--", "sh", "-c", "echo quota; exit 1", status=75, MY_KEY="its own")
    until((world.folder / "woken").exists)
    assert (world.folder / "woken").read_text() == "its own\n"


@pytest.mark.slow
def test_a_failure_parks_it_though_the_client_exits_with_0(world):
    assert night(world, error("overloaded"), code=0).outage.kind == "outage"
