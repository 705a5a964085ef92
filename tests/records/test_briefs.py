"""What an agent is told as it comes back: all of it when cold, and only the news when it still has its conversation."""

import json

import pytest

from harness import DECISION, PERSON, SIGNAL, TALK, ok, parking
from hook_events import Talk
from safepark.control.decide import answer_question, decide_request

pytestmark = pytest.mark.no_watcher


def waiting(agent, condition=SIGNAL, operation="ci", **more):
    return ok(agent.call("register_waiter", operation=operation, condition=condition, **{"on_wake": "merge"} | more))


@pytest.mark.parametrize("stop", ["park", "wait"])
def test_a_cold_brief_has_the_checkout_the_routes_and_what_runs(world, stop):
    world.commit({"a": "1", "same": "1", "gone": "1"}), world.git("checkout", "-b", "feature")
    agent = world.started()
    world.write({"a": "2", "new": "1"}), (world.workspace / "gone").unlink()
    job = world.python("# the trainer", {"SAFEPARK_RUN": "r"})
    if stop == "park":
        ok(agent.call("park_run", **parking(keep_running=[job.pid])))
    else:
        ok(agent.call("evaluate_recovery", run_id="r", blocker=parking()["blocker"], **parking()["recovery"][0]))
        waiting(agent)
    world.signal()
    brief = ok(world.agent().call("resume_run", run_id="r"))["brief"]
    assert (
        f"On feature, at {world.git('rev-parse', 'HEAD')[:12]}." in brief and "Uncommitted (3): a, gone, new" in brief
    )
    assert "replan, exhausted: only staging will do Considered: a local copy" in brief
    assert f"pid {job.pid}" in brief.partition("## Left running")[2].partition("##")[0]


@pytest.mark.parametrize("text", ["x", "x" * 250, '"é\n' * 80, "数" * 250])
@pytest.mark.parametrize("waits", [1, 12])
def test_the_agent_that_waited_gets_only_the_news(world, text, waits):
    agent, run_id = world.agent(), "r" * 100 if len(text) > 1 else "r"
    ok(agent.call("start_run", run_id=run_id, objective=f"migrate {text * 9}", mandate=[text]))
    for number in range(waits):
        signal = SIGNAL | {"target": "later" if number % 2 else "go"}
        waiting(agent, signal, f"{number}{text}", on_wake=f"merge {text}", must_not=[text] * 5)
    world.signal(run_id)
    result = ok(agent.call("resume_run"))
    assert len(json.dumps(result)) <= 1200
    assert "migrate" in result["brief"] and f"safepark://runs/{run_id}/brief" in result["brief"]
    assert result["fired"][0]["status"] == "met"
    assert len(result["fired"]) + len(result.get("pending", [])) + result.get("omitted", 0) == waits
    assert "## Mandate" in world.read("brief", run_id)


def test_a_persons_words_and_new_limits_are_never_cut_to_fit(world):
    agent, words = world.started(), "use db2 " * 240
    denied = ok(agent.call("request_approval", run_id="r", question="May I deploy?"))["request_id"]
    asked = ok(agent.call("ask_person", question="Which host?"))["request_id"]
    waiting(agent, DECISION | {"target": asked})
    world.configure(mandate=["no force pushes"])
    world.do(decide_request, denied, "denied", PERSON, "not this week")
    world.do(answer_question, asked, words, PERSON)
    result = ok(agent.call("resume_run"))
    assert result["answers"][0]["answer"] == words.strip() and words.strip() in result["brief"]
    assert all(each in result["brief"] for each in ("DENIED", "not this week", "A new limit: no force pushes"))
    assert "## Objective" not in result["brief"]


@pytest.mark.slow
@pytest.mark.parametrize("compacted", ["never", "while it waited", "after the resume"])
def test_after_a_compaction_the_brief_is_whole(world, compacted):
    talk = Talk(world).started()
    waiting(talk), world.signal()
    if compacted == "after the resume":
        ok(talk.call("resume_run"))
    if compacted != "never":
        talk.hook("SessionStart", source="compact")
    assert ("## Objective" in ok(talk.call("resume_run"))["brief"]) is (compacted != "never")


@pytest.mark.parametrize(("trigger", "is_whole"), [("auto", False), ("manual", True)])
@pytest.mark.slow
def test_a_hook_that_comes_before_every_request_is_no_compaction(world, trigger, is_whole):
    talk = Talk(world).started()
    waiting(talk), world.signal()
    event = {"hook_event_name": "PreCompress", "session_id": TALK, "trigger": trigger}
    world.cli("hook", "--client", "gemini", stdin=json.dumps(event))
    assert ("## Objective" in ok(talk.call("resume_run"))["brief"]) is is_whole


def test_a_short_brief_cuts_good_news_before_bad(world):
    agent, other = world.started(), world.started("other", False)
    for number in range(5):
        waiting(agent, operation=f"shard {number} of the nightly build")
    waiting(agent, {"kind": "run", "target": "other"}, "the deploy")
    world.signal(), ok(other.call("finish_run", run_id="other", outcome="failed", summary="x"))
    resumed = ok(agent.call("resume_run", run_id="r"))
    assert resumed["fired"][0]["status"] == "failed" and "is FAILED" in resumed["brief"]
    assert len(json.dumps(resumed)) <= 1200
