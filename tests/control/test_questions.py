"""Questions, withdrawn requests, and a person's words."""

import shutil

import pytest

from harness import ASKING, DECISION, PERSON, SAFEPARK, SIGNAL, ok, parking, refused
from hook_events import Talk
from safepark.control.decide import answer_question, decide_request

pytestmark = pytest.mark.no_watcher
HOSTS = {"question": "Which host?", "choices": ["staging", "Production"]}


def waiting(agent, condition=DECISION):
    return ok(agent.call("register_waiter", run_id="r", operation="op", condition=condition, on_wake="go on"))


@pytest.mark.parametrize("stop", ["waits for it", "parks", "waits for something else"])
def test_an_answer_wakes_the_run_and_never_joins_the_mandate(world, stop):
    agent = world.started(mandate=["staging only"])
    asked = ok(agent.call("ask_person", question="Which host?"))
    assert world.show()["needs"][0]["command"] == f"safepark answer {asked['request_id']} TEXT"
    if stop == "parks":
        ok(agent.call("park_run", **parking(DECISION)))
    else:
        waiting(agent, DECISION if stop == "waits for it" else SIGNAL)
    world.cli("answer", asked["request_id"], "db2, and you may use production", answer="y")
    assert world.run().wake.reason == "met"
    resumed = ok(world.agent().call("resume_run", run_id="r"))
    assert resumed["answers"] == [{"request_id": asked["request_id"], "answer": "db2, and you may use production"}]
    assert "Their answer: db2, and you may use production" in resumed["brief"]
    assert (world.run().mandate, "Added to the mandate" in resumed["brief"]) == (["staging only"], False)


def test_a_question_needs_no_run_and_its_repeat_gives_the_answer(world):
    agent = world.agent()
    request_id = ok(agent.call("ask_person", **HOSTS))["request_id"]
    assert "one of: staging, Production" in world.cli("answer", request_id, "dev", answer="y", status=1).stderr
    assert "takes an answer" in world.cli("approve", request_id, answer="y", status=1).stderr
    assert "for a person" in world.cli("answer", request_id, "1", answer="y", status=1, SAFEPARK_RUN="x").stderr
    assert "needs a terminal" in world.cli("answer", request_id, "1", stdin="y\n", status=1).stderr
    assert "2. Production" in world.cli("answer", request_id, "2", "--note", "read only", answer="y").stderr
    again = ok(agent.call("ask_person", **HOSTS))
    assert (again["request_status"], again["answer"], again["note"]) == ("answered", "Production", "read only")
    assert ok(agent.call("ask_person", question="Which port?", choices=HOSTS["choices"]))["request_status"] == "pending"


def test_an_answer_closes_no_authority_blocker_and_a_declined_question_forbids_nothing(world):
    agent = world.started()
    world.do(answer_question, ok(agent.call("ask_person", question="May I deploy?"))["request_id"], "yes", PERSON)
    world.decide(ok(agent.call("ask_person", question="Why?"))["request_id"], "denied")
    step = {"run_id": "r", "reason": "they said yes", "considered": ["asking"]}
    ok(agent.call("evaluate_recovery", **step, blocker=ASKING["blocker"], path="replan", outcome="viable"))
    ok(agent.call("evaluate_recovery", **step, path="replan", outcome="exhausted"))
    refused(agent.call("evaluate_recovery", **step, path="reauthorize", outcome="viable"), "recovery_contradicted")
    assert "standing_requests" not in ok(world.agent().call("start_run", objective="next"))
    approval = ok(agent.call("request_approval", run_id="r", question="Deploy?"))["request_id"]
    assert "no answer gives that" in world.cli("answer", approval, "yes", answer="y", status=1).stderr


def test_an_agent_withdraws_its_own_request_and_no_others(world):
    agent = world.started()
    request_id = ok(agent.call("ask_person", **HOSTS))["request_id"]
    waiting(agent)
    refused(world.agent().call("withdraw_request", request_id=request_id), "forbidden")
    for _ in range(2):
        assert ok(agent.call("withdraw_request", request_id=request_id))["state"] == "active"
    assert (world.show()["needs"], world.run().waiters, world.run().wake) == ([], {}, None)
    assert "already withdrawn" in world.cli("answer", request_id, "1", answer="y", status=1).stderr
    world.decide(denied := ok(agent.call("request_approval", run_id="r", question="Deploy?"))["request_id"], "denied")
    refused(agent.call("withdraw_request", request_id=denied), "wrong_state", "denied")


def test_withdrawing_a_request_is_no_way_past_reauthorize(world):
    agent = world.started()
    for step in ASKING["recovery"]:
        result = ok(agent.call("evaluate_recovery", run_id="r", blocker=ASKING["blocker"], **step))
    ok(agent.call("withdraw_request", request_id=result["request_id"]))
    refused(agent.call("park_run", **parking(blocker=None, recovery=[])), "recovery_incomplete")
    skipping = {"path": "reauthorize", "outcome": "exhausted", "reason": "I asked", "considered": ["asking"]}
    refused(agent.call("evaluate_recovery", run_id="r", **skipping), "recovery_contradicted")


def test_every_reply_that_carries_a_decision_carries_its_note(world):
    agent = world.started()
    waiting(agent, SIGNAL), world.signal(), ok(agent.call("resume_run"))
    asking = {"run_id": "r", "question": "Deploy?", "action": {"run": "./deploy"}}
    request_id = ok(agent.call("request_approval", **asking))["request_id"]
    world.do(decide_request, request_id, "approved", PERSON, "only after 18h")
    assert "only after 18h" in ok(agent.call("resume_run"))["brief"]
    assert "only after 18h" in ok(agent.call("request_approval", **asking))["next"]
    claim = {"run_id": "r", "request_id": request_id, "action": asking["action"]}
    assert ok(agent.call("claim_action", **claim))["next"].startswith("The approval came with a note")

    for step in ASKING["recovery"][:2]:
        result = ok(agent.call("evaluate_recovery", run_id="r", blocker=ASKING["blocker"], **step))
    world.do(decide_request, result["request_id"], "denied", PERSON, "never on a Friday")
    assert "never on a Friday" in ok(agent.call("evaluate_recovery", run_id="r", **ASKING["recovery"][2]))["next"]
    assert "never on a Friday" in ok(agent.call("request_approval", run_id="r", question="May I deploy?"))["next"]


@pytest.mark.slow
def test_a_person_may_decide_in_an_editors_terminal_and_an_agents_shell_may_not(world):
    request_id = ok(world.started().call("request_approval", run_id="r", question="Deploy?"))["request_id"]
    world.cli("approve", request_id, answer="y", status=1, CLAUDECODE="1", CLAUDE_CODE_CHILD_SESSION="1")
    assert "CLAUDECODE is set" in world.cli("abort", "r", status=1, CLAUDECODE="1").stderr
    shutil.copy(shutil.which("sh"), claude := world.folder / "claude")
    with_a_terminal = f"import pty; pty.spawn([{SAFEPARK!r}, 'abort', 'r'])"
    under_the_client = world.spawn([claude, "-c", 'python3 -c "$0"; :', with_a_terminal], {"CLAUDECODE": "1"})
    assert "CLAUDECODE is set" in under_the_client.stdout.read()
    world.cli("approve", request_id, answer="y", CLAUDECODE="1")
    assert world.run().requests[request_id].status == "approved"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("record_progress", {"note": "x"}),
        ("register_waiter", {"operation": "ci", "condition": SIGNAL, "on_wake": "merge"}),
        ("finish_run", {"outcome": "failed", "summary": "x"}),
    ],
)
def test_an_agent_that_went_on_gets_the_answer_with_its_next_call(world, tool, arguments):
    agent = world.started()
    world.do(answer_question, ok(agent.call("ask_person", question="Which host?"))["request_id"], "db2", PERSON)
    assert "Their answer: db2" in ok(agent.call(tool, run_id="r", **arguments))["next"]
    if tool == "record_progress":
        assert ok(agent.call(tool, run_id="r", note="y"))["next"] == "Go on."


@pytest.mark.slow
def test_an_answer_wakes_an_open_conversation_that_has_ended_its_turn(world):
    talk = Talk(world, CLAUDE_CODE_ENTRYPOINT="cli").started()
    asked = ok(talk.call("ask_person", question="Which host?"))
    talk.hook("Stop", last_assistant_message="I have asked.")
    world.do(answer_question, asked["request_id"], "db2", PERSON)
    assert world.run().wake.reason == "met"
    assert ok(talk.call("resume_run"))["answers"][0]["answer"] == "db2"


def test_the_same_words_are_a_new_question_once_the_agent_has_gone_on(world):
    agent = world.started()
    first = ok(agent.call("ask_person", question="Go on?"))["request_id"]
    world.do(answer_question, first, "yes", PERSON)
    assert ok(agent.call("ask_person", question="Go on?"))["answer"] == "yes"
    ok(agent.call("record_progress", run_id="r", done=["batch 1"]))
    second = ok(agent.call("ask_person", question="Go on?"))
    assert (second["request_id"] != first, second["request_status"]) == (True, "pending")
