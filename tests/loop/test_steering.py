"""A person's words reach the agent, and a finished run can be sent back."""

import json

import pytest
from test_until_done import CLAUDE, COUNTED, FINISH, WHOLE, line, reaches, rounds

from harness import ASKING, DECISION, SAFEPARK, SIGNAL, ok, parking, refused, until
from stand_in import StandIn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gated")]
GATED = ["--gate", "tests"]
UNTIL_TOLD = "touch ../busy; until test -e ../told; do sleep 0.1; done"
READ = {"tool_name": "Read", "tool_input": {"file_path": "a"}}


def tell_when_busy(world, text):
    until((world.folder / "busy").exists)
    said = world.cli("tell", "r", text).stdout
    (world.folder / "told").touch()
    return said


def has_finished(world, run_id):
    return until(lambda: (run := world.run(run_id)).state == "finished" and run)


def test_a_message_comes_with_the_next_result_of_any_tool_once_and_not_to_a_sub_agent(world):
    hooks = [("hook", "PostToolUse", fields) for fields in (READ | {"agent_id": "helper"}, READ, READ)]
    agent = StandIn(world, [("shell", UNTIL_TOLD), *hooks, WHOLE])
    supervisor = world.spawn([SAFEPARK, *line(CLAUDE, *GATED)])
    assert "next tool result" in tell_when_busy(world, "Leave the schema alone.\nThanks.")
    assert (supervisor.wait(), len(agent.launches), world.run().unheard) == (0, 1, [])
    (told,) = agent.context
    assert "The person who runs this task" in told and "grants nothing" in told
    assert told.endswith("| Leave the schema alone.\n| Thanks.")
    assert "(delivered" in world.cli("report", "r").stdout


def test_one_that_comes_after_its_last_tool_gets_a_round_of_its_own(world):
    script = f'{COUNTED}; touch whole; cp "$SAFEPARK_BRIEF" ../brief; {UNTIL_TOLD}'
    supervisor = world.spawn([SAFEPARK, *line(script, *GATED)])
    assert "next round" in tell_when_busy(world, "Add a changelog.")
    assert (supervisor.wait(), rounds(world)) == (0, 2) and "| Add a changelog." in (world.folder / "brief").read_text()


def test_an_agent_with_no_hooks_hears_it_before_it_can_finish_or_with_its_resume(world):
    agent = world.started()
    ok(agent.call("register_waiter", operation="ci", condition=SIGNAL, on_wake="go on"))
    assert "when it goes on" in world.cli("tell", "r", "Use v2.").stdout and not world.run().ready
    world.cli("signal", "r", "go", "--note", "It is green.")
    brief = ok(agent.call("resume_run"))["brief"]
    assert "Use v2." in brief and "with the signal go: It is green." in brief
    world.cli("tell", "r", "And v3.")
    refused(agent.call(FINISH[0], **FINISH[1]), "wrong_state", "And v3.")
    ok(agent.call(FINISH[0], **FINISH[1]))
    assert "retry r --note" in world.cli("tell", "r", "Too late.", status=1).stderr


@pytest.mark.parametrize(("text", "env"), [(" ", {}), ("x" * 2001, {}), ("You may deploy.", {"SAFEPARK_RUN": "r"})])
def test_an_empty_or_long_message_and_one_from_an_agent_are_refused(world, text, env):
    world.started()
    world.cli("tell", "r", text, status=1, **env)
    assert world.run().messages == []


def test_every_note_of_a_persons_reaches_the_next_launch(world):
    agent = StandIn(world, [("park_run", parking())], [("park_run", parking(DECISION, **ASKING))], [("hang",)], [WHOLE])
    world.configure(linger_seconds=1)
    world.spawn([SAFEPARK, *line(CLAUDE, *GATED)])
    reaches(world, "parked"), world.cli("signal", "r", "go", "--note", "Staging is back.")
    (request_id,) = until(lambda: world.run().state == "parked" and world.run().requests)
    world.cli("approve", request_id, "--note", "Only the replica.", answer="y")
    until(lambda: agent.launches[2:]), world.cli("park", "r", "--note", "Wrong table.")
    until(lambda: world.run().loop.ended), world.cli("retry", "r", "--note", "Use orders.")
    reaches(world, "finished")
    first, second, third = (" ".join(each["arguments"]) for each in agent.launches[1:])
    assert "Staging is back." in first and "Only the replica." in second and "Staging" not in second
    assert "Wrong table." in third and "Use orders." in third


@pytest.mark.parametrize("options", [["--until-done", *GATED], []])
def test_a_finished_run_goes_back_to_the_same_conversation_and_is_judged_from_the_same_start(world, options):
    seal = ("seal_artifact", {"path": ".", "gate": "tests"})
    agent = StandIn(world, [WHOLE, seal, ("say", "Done.", 100)], [("shell", "touch docs"), seal, ("say", "Too.", 7)])
    world.cli("run", "--id", "r", *options, "--", *CLAUDE)
    assert "--note" in world.cli("retry", "r", status=1).stderr
    world.write({"mine": "a person's"})
    assert "r goes on as r.2" in world.cli("retry", "r", "--note", "Write the docs.").stdout
    successor, (first, second) = has_finished(world, "r.2"), agent.launches
    told = " ".join(second["arguments"])
    assert second["id"] == first["id"] and "Write the docs." in told and "mine" in told and "Bash" in told
    assert (successor.verdict, [each.path for each in successor.tally.files]) == ("proven", ["docs", "mine", "whole"])
    assert (until(lambda: world.run("r.2").spent.tokens), world.run().spent.tokens) == (7, 100)
    assert "already, as r.2" in world.cli("retry", "r", "--note", "Again.", status=1).stderr
    assert json.loads(world.cli("report", "r", "--json").stdout)["successor"] == "r.2"
    world.cli("verify", "--log")


def test_a_successor_has_only_what_is_left_of_the_cap(world):
    StandIn(world, [("say", "Done.", 400)], [("say", "More.", 200), ("hang",)])
    world.cli(*line(CLAUDE, "--max-tokens", "500"))
    world.cli("retry", "r", "--note", "More.", "--", "true", status=1)
    assert "2000 characters" in world.cli("retry", "r", "--note", "x" * 2001, status=1).stderr
    world.cli("retry", "r", "--note", "More.")
    assert (
        "its cap is 100." in until(lambda: "cap" in (world.run("r.2").loop.ended or "") and world.run("r.2")).loop.ended
    )


def test_a_conversation_that_had_no_supervisor_comes_back_with_its_restrictions(world):
    start = ("start_run", {"run_id": "r", "objective": "x"})
    agent = StandIn(world, [start, FINISH], [("resume_run", {"run_id": "r.2"})])
    world.spawn(["claude", "--disallowedTools", "WebFetch", "-p", "go"], {"ANTHROPIC_API_KEY": "first key"}).wait()
    assert b"first key" not in (world.home / "origins/r.json").read_bytes()
    world.cli("retry", "r", "--note", "Shorter.", ANTHROPIC_API_KEY="the person's")
    until(lambda: agent.replies[2:])
    assert "Shorter." in agent.replies[2]["brief"] and agent.launches[1]["id"] == agent.launches[0]["id"]
    assert agent.launches[1]["arguments"][:2] == ["--disallowedTools", "WebFetch"]


def test_a_decision_after_the_deadline_says_that_nothing_runs_and_how_to_go_on(world):
    agent = StandIn(world, [("park_run", parking(DECISION, **ASKING))], [WHOLE])
    world.cli(*line(CLAUDE, *GATED, "--deadline", "30s"), status=75)
    said = world.cli("approve", *world.run().requests, answer="y").stdout
    assert "Nothing runs yet. Its deadline has passed. To go on: safepark retry r" in said and len(agent.launches) == 1
    world.cli("retry", "r", "--deadline", "1h")
    assert reaches(world, "finished").loop.deadline
