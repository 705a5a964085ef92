"""The supervisor parks a command whose model API has failed. tests/clients does this with the real clients."""

import json
import sys
import time
from datetime import timedelta

import pytest

from harness import SAFEPARK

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
    park = night(world, error("rate_limit", resets_at)).park
    assert park.contract.when[0].at - park.at == timedelta(minutes=30)


def test_a_refused_sign_in_needs_a_person_at_once(world):
    assert night(world, error("billing_error")).park.contract.when == []
    assert [need["command"] for need in world.show()["needs"]] == ["safepark retry r"]


@pytest.mark.parametrize(
    ("entries", "code"),
    [
        ([said("You've hit your limit")], 1),
        ([error("rate_limit"), said("It went on")], 1),
        ([error("rate_limit", timestamp="2020-01-01T00:00:00Z")], 1),
        ([error("invalid_request")], 1),
        ([error("rate_limit", message="a shape to come")], 1),
        ([error("rate_limit")], 0),
    ],
)
def test_anything_else_finishes_as_it_exits(world, entries, code):
    assert night(world, *entries, code=code, status=code).state == "finished"
