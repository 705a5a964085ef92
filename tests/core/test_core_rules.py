"""Rules that hold only at their edges, where an everyday story does not go."""

import hashlib
from datetime import timedelta
from types import SimpleNamespace

import pytest

from harness import ASKING, DECISION, PERSON, RECOVERY, SIGNAL, ok, parking, refused
from safepark.control.decide import revoke_approval
from safepark.control.operate import park_as_operator, release_run, signal_waiter
from safepark.core.log import events
from safepark.entry.locate import named
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal
from safepark.proof.seal import SealCall, seal_artifact
from safepark.watcher.wake import take_for_conversation
from web_service import Service


def test_a_release_counts_only_for_the_park_that_the_person_saw(world):
    agent = world.started()
    ok(agent.call("park_run", **parking()))
    world.signal()
    ok(agent.call("resume_run"))
    ok(agent.call("park_run", **parking()))
    with pytest.raises(Refusal, match="parked again"):
        world.do(release_run, "r", PERSON, attempt=1)
    refused(agent.call("resume_run"), "condition_not_met")
    world.do(release_run, "r", PERSON, attempt=2)
    assert ok(agent.call("resume_run"))["attempt"] == 3


def test_of_two_deliverers_that_read_the_same_wake_only_one_sends_it(world):
    world.configure(wake={"command": ["true"]})
    ok(world.started().call("park_run", **parking()))
    world.signal()
    world.clock.shift += timedelta(seconds=2)
    as_both_read_it = world.run()
    assert [bool(world.do(take_for_conversation, as_both_read_it)) for _ in range(2)] == [True, False]
    assert world.events().count("wake_sent") == 1


@pytest.mark.parametrize(
    ("gates", "verdict"), [(["own"], "not_proven"), (["own", "tests"], "proven"), (["tests"], "proven")]
)
def test_one_seal_from_the_users_gate_is_proof_whatever_stands_beside_it(world, gates, verdict):
    world.configure(gates={"tests": {"command": ["cat", "a"]}}, allow_commands=["cat a"])
    agent = world.started()
    world.write({"a": "1"})
    for name in gates:
        ok(agent.call("seal_artifact", path="a", gate={"name": name, "command": ["cat", "a"]}))
    assert ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))["verdict"] == verdict


@pytest.fixture
def agent(world):
    world.configure(gates={"tests": {"command": ["true"]}})
    world.write({"a": "1"})
    return world.started()


@pytest.fixture
def probed(world):
    """An http condition. `during` is done once in the middle of its next probe, which then answers with `status`."""
    service = Service(world.cleanup)
    probed = SimpleNamespace(condition={"kind": "http", "target": service.url}, status=404, during=None)

    def answer(_):
        status, during, probed.during = probed.status, probed.during, None
        if during:
            during()
        return status, {}

    service.pages["/"] = answer
    return probed


def wait(agent, condition=SIGNAL, **more):
    return ok(agent.call("register_waiter", run_id="r", operation="ci", condition=condition, on_wake="go", **more))


def test_a_seal_does_not_prove_a_run_that_failed(agent):
    ok(agent.call("seal_artifact", path="a", gate="tests"))
    assert ok(agent.call("finish_run", run_id="r", outcome="failed", summary="no"))["verdict"] == "not_proven"


def test_a_contract_needs_all_of_its_conditions_before_its_deadline(world, agent):
    call = parking(SIGNAL, SIGNAL | {"target": "also"})
    call["restart"]["deadline"] = "1h"
    ok(agent.call("park_run", **call))
    world.signal()
    refused(agent.call("resume_run"), "condition_not_met", "signal also")
    world.later(hours=2)
    assert ok(agent.call("resume_run"))["recovery_only"]


def test_a_wait_that_expired_stays_expired_whatever_comes_later(world, agent):
    wait(agent, deadline="1h")
    world.later(hours=2), world.signal()
    assert ok(agent.call("resume_run"))["fired"][0]["status"] == "expired"


def test_a_lapsed_request_cannot_be_approved_before_the_watcher_has_noted_it(world, agent):
    request_id = agent.call("request_approval", run_id="r", question="?", expires="1h")["request_id"]
    world.clock.shift += timedelta(hours=2)
    with pytest.raises(Refusal, match="already expired"):
        world.decide(request_id)


def test_an_action_that_was_claimed_cannot_be_revoked_and_one_that_was_not_cannot_be_confirmed(world, agent):
    action = {"run_id": "r", "action": {"pay": 1}}
    world.decide(request_id := agent.call("request_approval", question="?", **action)["request_id"])
    ok(agent.call("record_progress", run_id="r", done=[request_id]))
    ok(agent.call("claim_action", request_id=request_id, **action))
    assert "POSSIBLY DONE" in world.read("brief")
    with pytest.raises(Refusal, match="is claimed"):
        world.do(revoke_approval, request_id, PERSON)


def test_an_old_approval_does_not_answer_a_new_blocker(world, agent):
    world.decide(first := agent.call("request_approval", run_id="r", question="May I deploy?")["request_id"])
    assert ok(agent.call("park_run", **parking(DECISION, **ASKING)))["request_id"] != first


@pytest.mark.parametrize("outcome", ["viable", "exhausted"])
def test_a_pending_request_closes_reauthorize_neither_way(agent, outcome):
    for step in ASKING["recovery"][:2]:
        ok(agent.call("evaluate_recovery", run_id="r", blocker=ASKING["blocker"], **step))
    step = {"path": "reauthorize", "outcome": outcome, "reason": "so I say", "considered": ["asking"]}
    refused(agent.call("evaluate_recovery", run_id="r", **step), "recovery_contradicted")


def test_a_path_that_turns_viable_voids_the_steps_after_it(agent):
    blocker = parking()["blocker"]
    for step in [*RECOVERY, RECOVERY[0] | {"outcome": "viable"}, RECOVERY[0]]:
        ok(agent.call("evaluate_recovery", run_id="r", blocker=blocker, **step))
    refused(agent.call("park_run", **parking(recovery=[])), "recovery_incomplete", "reauthorize, reroute")


def test_steps_must_come_in_order_even_when_each_was_weighed_before(agent):
    for step in RECOVERY:
        ok(agent.call("evaluate_recovery", run_id="r", blocker=parking()["blocker"], **step))
    refused(agent.call("park_run", **parking(recovery=RECOVERY[::-1])), "recovery_out_of_order", "reroute, reauthorize")


def test_a_seal_from_before_the_awaited_decision_is_not_fresh(world, agent):
    fresh = {"kind": "seal", "target": "a", "gate": "tests"}
    request_id = ok(agent.call("park_run", **parking(fresh, DECISION, **ASKING)))["request_id"]
    ok(agent.call("seal_artifact", path="a", gate="tests"))
    refused(agent.call("resume_run"), "condition_not_met", "seal a gate tests", "is pending")
    world.decide(request_id)
    refused(agent.call("resume_run"), "condition_not_met", "no fresh seal")


def test_no_wake_is_promised_once_they_are_used_up(world, agent):
    world.configure(wake={"command": ["true"], "max_per_run": 0})
    assert wait(agent)["wake"] == {"autonomous": False, "route": "none"}


def test_a_wake_that_was_sent_is_not_handed_over_as_well(world, agent):
    world.configure(wake={"command": ["sleep", "60"]})
    wait(agent), world.signal(), world.later(seconds=2)
    ok(agent.call("wait_for_run", run_id="r"))
    assert world.events()[-1] == "wake_sent"


def test_an_attempt_that_has_not_begun_is_a_mistake_and_not_stale(agent):
    refused(agent.call("record_progress", run_id="r", note="x", attempt=2), "invalid_input", "only at attempt 1")


@pytest.mark.parametrize("parked", [True, False])
def test_a_resume_that_is_overtaken_while_it_probes_loses(world, agent, probed, parked):
    if parked:
        ok(agent.call("park_run", **parking(probed.condition)))
    else:
        wait(agent, probed.condition)
    probed.status, probed.during = 200, lambda: ok(world.agent().call("resume_run", run_id="r"))
    refused(agent.call("resume_run"), "already_resumed")
    assert world.events().count("briefed") == 1


def test_a_probe_of_an_earlier_park_does_not_settle_the_next(world, agent, probed):
    def park_on_something_else():
        ok(agent.call("resume_run"))
        ok(agent.call("park_run", **parking({"kind": "file", "target": "never"})))

    ok(agent.call("park_run", **parking(probed.condition)))
    probed.status, probed.during = 200, park_on_something_else
    world.later(seconds=3)
    assert (world.run().attempt, world.run().park.status) == (2, "pending")


@pytest.mark.parametrize("status", [200, 404])
def test_a_probe_of_an_earlier_wait_neither_fires_nor_schedules_the_next(world, agent, probed, status):
    wait(agent, probed.condition)
    probed.status, probed.during = status, lambda: wait(agent, {"kind": "file", "target": "never"})
    world.later(seconds=3)
    (waiter,) = world.show()["waiters"]
    assert "never" in waiter["observed"]["detail"] and waiter["schedule"]["checks_made"] == 1


def test_an_old_webhook_cannot_fire_a_later_wait(world, agent):
    wait(agent)
    (waiter,) = world.run().waiters.values()
    wait(agent, SIGNAL | {"target": "other"})
    with pytest.raises(Refusal, match="no live waiter"):
        world.do(signal_waiter, f"{waiter.id} {waiter.registered_at.timestamp()}")


def test_a_late_stop_leaves_the_next_attempts_jobs_alone(world, agent):
    ok(agent.call("park_run", **parking()))
    as_it_was = world.run()
    world.signal(), ok(agent.call("resume_run"))
    job = world.python("", {"SAFEPARK_RUN": "r"})
    world.do(stop_processes_of, as_it_was)
    assert job.poll() is None


def test_a_run_that_is_aborted_during_its_proof_stays_aborted(world, agent):
    async def abort_meanwhile(message):
        if message.startswith("Looking"):
            async with world.engine.change("r", PERSON) as draft:
                draft.emit(events.Aborted(outcome="aborted"))

    assert world.do(park_as_operator, "r", PERSON, report=abort_meanwhile).outcome == "aborted"


def test_a_pattern_allows_no_further_arguments_unless_it_says_so(world, agent):
    world.configure(allow_commands=["true once"])
    for command, allowed in ((["true", "once"], True), (["true", "once", "more"], False), (["true"], False)):
        assert agent.call("seal_artifact", path="a", gate={"name": "g", "command": command})["ok"] is allowed


def test_a_review_counts_only_for_the_bytes_that_were_shown(world, agent):
    async def seal(engine):
        call = SealCall("a", "review", reviewed=(PERSON, hashlib.sha256(b"as shown").hexdigest()))
        await seal_artifact(await named(engine, agent.caller, "r"), call)

    with pytest.raises(Refusal, match="changed after it was shown"):
        world.do(seal)
