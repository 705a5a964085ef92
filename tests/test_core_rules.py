"""Rules that hold only at their edges, where an everyday story does not go."""

from datetime import timedelta

import pytest

from harness import PERSON, ok, parking, refused
from safepark.errors import Refusal
from safepark.operations.operate import release_run
from safepark.watcher.wake import take_for_conversation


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
    world.configure(gates={"tests": {"command": ["true"]}}, allow_commands=["true"])
    world.write({"a": "1"})
    agent = world.started()
    for name in gates:
        ok(agent.call("seal_artifact", path="a", gate={"name": name, "command": ["true"]}))
    assert ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))["verdict"] == verdict
