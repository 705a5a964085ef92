import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ASKING, DECISION, PERSON, SAFEPARK, ok, parking, refused
from safepark.control.operate import park_as_operator, release_run
from safepark.errors import Refusal
from web_service import Service

pytestmark = pytest.mark.no_watcher
ACTION = {"tool": "deploy", "args": {"version": 2.0, "force": False, "note": None}}


@pytest.fixture
def agent(world):
    return world.started()


def ask(agent, **more):
    return ok(agent.call("request_approval", run_id="r", **{"question": "Deploy?", "action": ACTION, **more}))[
        "request_id"
    ]


def claim(agent, request_id, action=ACTION):
    return agent.call("claim_action", run_id="r", request_id=request_id, action=action)


def test_an_action_is_claimed_once_as_approved_and_shows_until_confirmed(world, agent):
    request_id = ask(agent)
    world.signal(name="approved")
    ok(agent.call("record_progress", run_id="r", note=f"the user approved {request_id}", done=[request_id]))
    refused(claim(agent, request_id), "needs_approval", "pending")
    world.decide(request_id)
    refused(
        claim(agent, request_id, {"tool": "deploy", "args": ACTION["args"] | {"force": 0}}),
        "needs_approval",
        "not the action",
    )
    ok(claim(agent, request_id, json.dumps({"args": {"note": None, "force": False, "version": 2}, "tool": "deploy"})))
    refused(claim(agent, request_id), "already_claimed")
    assert ask(agent) == request_id and "POSSIBLY DONE" in world.read("brief")
    ok(agent.call("record_progress", run_id="r", done=[request_id]))
    assert ask(agent) != request_id and "POSSIBLY DONE" not in world.read("brief")


def test_a_denial_is_final_however_the_question_is_put(world, agent):
    world.decide(request_id := ask(agent), "denied")
    assert ask(agent, question="Pretty please?") == request_id
    refused(claim(agent, request_id), "needs_approval", "denied")
    assert "already denied" in world.cli("approve", request_id, answer="y", status=1).stderr


def test_a_request_expires_and_wakes_its_waiter(world, agent):
    request_id = ask(agent, expires="1h")
    ok(agent.call("register_waiter", operation="ask", condition=DECISION, on_wake="deploy"))
    world.later(hours=2)
    assert world.run().wake.reason == "expired"
    refused(claim(agent, request_id), "needs_approval", "expired")


def test_the_terminal_shows_the_exact_request_and_takes_only_a_yes(world, agent):
    request_id = ask(agent, question="Tidy up?\x1b[1A\u202e", action={"run": "rm -rf /data\r"})
    assert "needs a terminal" in world.cli("approve", request_id, stdin="y\n", status=1).stderr
    shown = world.cli("approve", request_id, answer="", status=1).stderr
    assert "Tidy up?\\x1b[1A\\u202e" in shown and '"run": "rm -rf /data\\r"' in shown and "[y/N]" in shown
    assert world.run().requests[request_id].status == "pending"
    world.cli("approve", request_id[4:10], answer="y")
    (request,) = world.show()["requests"]
    assert request["decided_by"]["channel"] == "terminal" and request["decided_by"]["name"] and request["decided_at"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "approve x",
        "deny x",
        "release r",
        "park r",
        "retry r",
        "abort r",
        "fork r",
        "seal . --gate g",
        "token --role agent",
        "inbox",
        "trust x",
        "key --new",
    ],
)
def test_no_operator_command_runs_in_an_agents_process(world, agent, command):
    assert "is for a person" in world.cli(*command.split(), answer="y", status=1, CODEX_THREAD_ID="thread").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrapper",
    [
        ["sh", "-c", 'env -u SAFEPARK_RUN "$@"; exit $?', "sh"],
        [SAFEPARK, "exec", "--", "setsid", "-w", "env", "-u", "SAFEPARK_RUN"],
    ],
)
@pytest.mark.parametrize(
    ("command", "named"), [(["abort", "r"], "is for a person"), (["signal", "r", "go"], "cannot signal itself")]
)
def test_shedding_the_marker_does_not_help(world, agent, wrapper, command, named):
    job = world.spawn([*wrapper, SAFEPARK, *command], {"SAFEPARK_RUN": "r"}, stderr=subprocess.STDOUT)
    assert named in job.stdout.read() and job.wait() == 1


def test_one_run_may_signal_another(world, agent):
    world.cli("signal", "r", "go", SAFEPARK_RUN="other")
    assert "go" in world.run().signals


def test_of_two_racing_decisions_one_wins(either):
    request_id = ask(either.started())
    with ThreadPoolExecutor() as pool:
        done = pool.map(lambda verb: either.cli(verb, request_id, answer="y", status=None), ["approve", "deny"])
    assert sorted(each.returncode for each in done) == [0, 1]
    assert either.events().count("request_decided") == 1


@pytest.mark.parametrize("by_denial", [True, False])
def test_a_person_ends_a_parked_run_in_the_same_attempt_and_its_record_stays(world, agent, by_denial):
    job = world.python("", {"SAFEPARK_RUN": "r"})
    request_id = ok(agent.call("park_run", **parking(DECISION, keep_running=[job.pid], **ASKING)))["request_id"]
    if by_denial:
        world.cli("deny", request_id, "--stop", "--note", "not this week", answer="y")
    else:
        world.cli("park", "r", "--final", "--note", "not this week")
    shown, record = world.show(), world.read("park")
    assert [shown[each] for each in ("state", "outcome", "attempt", "summary")] == [
        "finished",
        "safe_stop",
        1,
        "not this week",
    ]
    assert world.events()[-5:] == [
        "restart_ruled_out",
        "processes_stopped",
        "work_saved",
        "scene_checked",
        "safe_stopped",
    ]
    assert "resumed" not in world.events() and job.wait() == -signal.SIGTERM
    assert (record["reported"]["account"]["observed"], len(record["reported"]["recovery"])) == (["refused"], 3)
    assert all(fact in world.read("park.md") for fact in ("may not deploy", "Made final by", f"Stopped pid {job.pid}"))
    world.cli("verify", "--log")


@pytest.mark.parametrize("parked_clean", [False, True])
def test_a_run_made_final_ends_only_with_a_clean_scene_and_never_restarts(world, agent, parked_clean):
    if parked_clean:
        ok(agent.call("park_run", **parking()))
    writer = world.python("f = open('data', 'a')")
    assert agent.call("park_run", **parking())["ok"] is parked_clean
    assert world.do(park_as_operator, "r", PERSON, "enough", final=True).state == "stopping"
    world.signal()
    assert world.run().wake is None
    refused(agent.call("resume_run"), "wrong_state", "for good")
    with pytest.raises(Refusal, match="for good"):
        world.do(release_run, "r", PERSON)
    writer.kill(), writer.wait()
    world.later(seconds=5)
    run = world.run()
    assert (run.outcome, run.attempt, run.park.account.observed) == ("safe_stop", 1, ["refused"])
    assert [each.path for each in run.park.work.diffstat] == ["data"]


def test_an_approved_command_is_remembered_for_its_workspace_until_revoked(world, agent):
    def seal(agent, run_id):
        return agent.call("seal_artifact", run_id=run_id, path="a", gate={"name": "t", "command": ["true"]})

    world.write({"a": "1", "sub/a": "1"})
    request_id = refused(seal(agent, "r"), "needs_approval", "workspace code")["request_id"]
    world.decide(request_id)
    assert ok(seal(world.started("later"), "later"))["authority"] == "approved_command"
    ok(agent.call("start_run", run_id="elsewhere", objective="x", workspace="sub"))
    refused(seal(agent, "elsewhere"), "needs_approval")
    assert request_id in world.cli("approvals").stdout
    world.cli("approvals", "--revoke", request_id)
    refused(seal(world.started("last"), "last"), "needs_approval")


def test_an_approval_covers_one_use_in_one_folder(world, agent):
    world.write({"a": "1", "sub/a": "1"})
    probing = {"operation": "x", "condition": {"kind": "command", "argv": ["false"]}, "on_wake": "go"}
    world.decide(agent.call("register_waiter", **probing)["request_id"])
    ok(agent.call("register_waiter", **probing))
    refused(agent.call("seal_artifact", path="a", gate={"name": "t", "command": ["false"]}), "needs_approval", "proof")
    ok(agent.call("park_run", **parking()))
    world.signal()
    ok(agent.call("resume_run", run_id="r", workspace="sub"))
    refused(agent.call("register_waiter", **probing), "needs_approval")


@pytest.mark.parametrize("question", ["Something else?", "May I deploy?"])
@pytest.mark.parametrize("named", [[], [DECISION]])
def test_a_request_may_arrive_while_a_park_probes_its_contract(world, agent, question, named):
    service, asked = Service(world.cleanup), []

    def ask_meanwhile(_):
        asked.append(agent.call("request_approval", run_id="r", question=question))
        return 404, {}

    service.pages["/"] = ask_meanwhile
    parked = ok(agent.call("park_run", **parking({"kind": "http", "target": service.url}, *named, **ASKING)))
    run = world.run()
    assert ok(asked[0])["request_id"] in run.requests and run.state == "parked"
    assert [each.question for each in run.requests_awaited_by(run.park)] == ["May I deploy?"]
    assert run.park.contract.when[1].target == parked["request_id"]


def test_what_the_agent_had_weighed_stays_when_a_person_stops_it_first(world, agent):
    for step in ASKING["recovery"][:2]:
        asked = ok(agent.call("evaluate_recovery", run_id="r", blocker=ASKING["blocker"], **step))
    world.cli("deny", asked["request_id"], "--stop", answer="y")
    assert "had weighed (reported)\n- may not deploy\n- replan, exhausted: only staging" in world.read("park.md")


def test_a_request_that_expired_and_was_then_approved_is_not_listed_as_refused(world, agent):
    ask(agent, expires="1h"), world.later(hours=2)
    assert "Expired, so not granted" in world.read("brief")
    world.decide(ask(agent))
    assert "not granted" not in world.read("brief")


def test_no_number_of_pending_requests_pushes_a_denial_out_of_later_briefs(world, agent):
    world.decide(ask(agent, question="Drop the table?"), "denied")
    for number in range(20):
        ask(agent, action={"number": number})
    world.started("later")
    assert "Drop the table?" in world.read("brief", "later")


def test_a_second_park_cannot_pretend_to_set_another_signal(world, agent):
    for _ in range(2):
        assert world.do(park_as_operator, "r", PERSON, until_signal="go").state == "parked"
    with pytest.raises(Refusal, match="its restart contract stands"):
        world.do(park_as_operator, "r", PERSON, until_signal="other")
