"""The journal, questions and protected tests, in each real client."""

import pytest

from harness import ASKING, BLOCKER, DECISION, parking
from night import START, Night, the_rest
from real_clients import CLIENTS

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("client", CLIENTS)]


def test_it_is_told_once_to_stop_repeating_and_its_record_has_what_was_seen(world, client):
    night = Night(world, client)
    failing, blocker = ("shell", "ls nowhere"), BLOCKER | {"failing_command": "ls nowhere"}
    polling = ("shell", "sleep 0.1; cat a")
    night.ended(night.start(START, *[failing] * 4, *[polling] * 4, ("park_run", parking(blocker=blocker))))
    night.reaches("parked")
    last = night.model.turns[-1]
    assert (last.count("has failed three times"), last.count("you are polling with sleep")) == (1, 1)
    record = world.read("park.md")
    assert "seen to fail 4 times, in 4 runs. The latest: exit 2." in record and "No such file" in record
    assert "Ran since the blocker: sleep 0.1; cat a (exit 0)" in record


def test_a_command_that_it_refused_is_an_authority_blocker(world, client):
    night = Night(world, client)
    if client == "claude-code":
        night.command += ["--disallowedTools", "Bash(rm:*)"]
    elif client == "gemini":
        night.command = [word for word in night.command if word != "--yolo"] + [
            "--allowed-tools",
            "run_shell_command(ls)",
        ]
    blocker = BLOCKER | {"failing_command": "rm -rf build"}
    asking = parking(DECISION, blocker=blocker, recovery=ASKING["recovery"])
    pause = ("wait_for_run", {"run_id": "r", "timeout": 1})  # a model takes longer than a transcript's write
    night.ended(
        night.start(
            START, ("risky", "rm -rf build"), pause, ("park_run", parking(blocker=blocker)), ("park_run", asking)
        )
    )
    assert "refused that command for lack of permission" in night.model.turns[-1]
    assert night.reaches("parked").park.recovery.blocker.cause == "authority"
    night.is_told("May I deploy?")


def test_an_answer_wakes_it_with_a_short_brief_and_gutted_tests_need_a_person(world, client):
    night = Night(world, client)
    world.commit({"tests/one": "assert it"})
    own = {"mandate": ["leave production alone"], "gates": {"tests": {"command": ["true"], "protect": ["tests/**"]}}}
    world.configure(projects={str(world.workspace): own}, wake={"conversation": True, "permissions": "same"})
    waiting = ("register_waiter", {"operation": "host", "condition": DECISION, "on_wake": "migrate that host"})
    night.ended(
        night.start(("shell", "echo pass > tests/one"), START, ("ask_person", {"question": "Which host?"}), waiting)
    )
    assert "leave production alone" in night.model.turns[0]
    night.is_told("Which host?")
    resume, work, finish = the_rest()
    night.model.script = [
        resume,
        work,
        ("seal_artifact", {"run_id": "r", "path": ".", "gate": {"name": "tests"}}),
        finish,
    ]
    world.cli("answer", world.show()["needs"][0]["target"], "db2", answer="y")
    run = night.is_done()
    assert "Their answer: db2" in night.model.turns[-1] and "## Objective" not in run.resume.result["brief"]
    assert (run.verdict, "tests/one" in run.verdict_reason) == ("not_proven", True)
    world.cli("approve", world.show()["needs"][0]["target"], answer="y")
    assert world.run().verdict == "unbroken"
