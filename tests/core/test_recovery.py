import pytest

from harness import ASKING, BLOCKER, DECISION, RECOVERY, ok, parking, refused

REPLAN, REAUTHORIZE, REROUTE = RECOVERY


@pytest.fixture
def agent(world):
    return world.started(capabilities=["psql", "gh"])


def step(agent, fields, **more):
    return agent.call("evaluate_recovery", run_id="r", **fields | more)


def test_each_refusal_names_the_next_step_until_the_park_goes_through(agent):
    refused(agent.call("park_run", **parking(blocker=None, recovery=None)), "recovery_incomplete", "blocker")
    for each in RECOVERY:
        refused(agent.call("park_run", **parking(recovery=None)), "recovery_incomplete", f"path='{each['path']}'")
        ok(step(agent, each))
    assert agent.call("park_run", **parking(blocker=None, recovery=None))["state"] == "parked"


@pytest.mark.parametrize("steps", [[REROUTE], [REPLAN, REROUTE], [REAUTHORIZE, REPLAN, REROUTE]])
def test_steps_out_of_order_are_refused_and_store_nothing(world, agent, steps):
    refused(agent.call("park_run", **parking(recovery=steps)), "recovery_out_of_order")
    assert world.events() == ["run_started"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"reason": " "}, "reason"),
        ({"considered": []}, "considered"),
        ({"outcome": "pending"}, "only reauthorize"),
        ({"request": "may I?"}, "request"),
    ],
)
def test_a_step_must_be_more_than_a_tick(agent, change, named):
    refused(step(agent, REPLAN | change, blocker=BLOCKER), "invalid_input", named)


def test_a_viable_step_refuses_the_park_until_it_has_failed(agent):
    viable = REPLAN | {"outcome": "viable"}
    assert (
        refused(agent.call("park_run", **parking(recovery=[viable, *RECOVERY[1:]])), "recovery_available")["state"]
        == "active"
    )
    refused(step(agent, REAUTHORIZE), "recovery_available")
    ok(step(agent, REPLAN))
    ok(agent.call("park_run", **parking(recovery=RECOVERY[1:])))


def test_a_plan_blocker_cannot_skip_replan(agent):
    refused(step(agent, REPLAN, outcome="not_applicable", blocker=BLOCKER | {"cause": "plan"}), "recovery_contradicted")


def test_a_capability_blocker_must_weigh_every_declared_capability(agent):
    call = parking(blocker=BLOCKER | {"cause": "capability"})
    for considered in (["psql"], ["psql", "high hopes"]):
        refused(
            agent.call("park_run", **call | {"recovery": [REPLAN, REAUTHORIZE, REROUTE | {"considered": considered}]}),
            "recovery_contradicted",
            "gh",
        )
    ok(
        agent.call(
            "park_run",
            **call | {"recovery": [REPLAN, REAUTHORIZE, REROUTE | {"considered": ["psql", "GH has no access"]}]},
        )
    )


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("outcome", ["viable", "exhausted", "not_applicable"])
def test_only_a_person_closes_reauthorize_for_an_authority_blocker(agent, outcome, asked):
    ok(step(agent, REPLAN, blocker=ASKING["blocker"]))
    if asked:
        ok(step(agent, ASKING["recovery"][1]))
    refused(step(agent, REAUTHORIZE, outcome=outcome, considered=["the user said yes"]), "recovery_contradicted")


def test_a_pending_request_joins_the_restart_contract(world, agent):
    request_id = ok(agent.call("park_run", **parking(**ASKING)))["request_id"]
    world.signal()
    refused(agent.call("resume_run"), "condition_not_met", request_id)
    world.decide(request_id)
    assert "Added to the mandate by a person (observed)\n- May I deploy?" in ok(agent.call("resume_run"))["brief"]


def test_an_approval_before_the_park_makes_reauthorize_viable(world, agent):
    ok(step(agent, REPLAN, blocker=ASKING["blocker"]))
    world.decide(step(agent, ASKING["recovery"][1])["request_id"])
    refused(agent.call("park_run", **parking(**ASKING)), "recovery_available", "approved by operator")


def test_a_new_blocker_or_a_resume_starts_the_order_afresh(world, agent):
    for each in RECOVERY:
        ok(step(agent, each, blocker=BLOCKER))
    refused(
        agent.call("park_run", **parking(blocker=BLOCKER | {"summary": "other"}, recovery=None)),
        "recovery_incomplete",
        "replan",
    )
    ok(agent.call("park_run", **parking()))
    world.signal()
    ok(agent.call("resume_run"))
    refused(agent.call("park_run", **parking(recovery=None)), "recovery_incomplete", "replan")


def test_a_denial_resumes_for_recovery_only_and_sticks(world, agent):
    request_id = ok(agent.call("park_run", **parking(DECISION, **ASKING)))["request_id"]
    world.decide(request_id, "denied")
    resumed = ok(agent.call("resume_run"))
    assert resumed["recovery_only"]
    assert "DENIED" in resumed["brief"].splitlines()[3]
    assert "Added to the mandate" not in resumed["brief"]
    refused(agent.call("park_run", **parking(DECISION, **ASKING)), "recovery_contradicted", "already denied")

    other = BLOCKER | {"summary": "something else"}
    refused(step(agent, REPLAN, outcome="viable", blocker=other), "recovery_contradicted", "avoids")
    ok(step(agent, REPLAN, outcome="viable", blocker=other, avoids="it only opens a pull request"))
    ok(agent.call("finish_run", run_id="r", outcome="failed", summary="not allowed"))
    world.started("later")
    assert f"DENIED, by any route ({request_id}" in world.read("brief", "later")


def test_after_a_denial_the_same_blocker_in_other_words_can_end_the_run(world, agent):
    world.decide(agent.call("park_run", **parking(DECISION, **ASKING))["request_id"], "denied")
    ok(agent.call("resume_run"))
    closed = REAUTHORIZE | {"outcome": "exhausted", "considered": ["they said no"]}
    call = parking(
        blocker={"cause": "authority", "summary": "deploy refused"},
        recovery=[REPLAN, closed, REROUTE],
        restart={"final": True, "reason": "denied"},
    )
    (denied,) = world.run().requests
    refused(agent.call("park_run", **call), "recovery_contradicted", denied)
    closed["considered"].append(denied)
    assert ok(agent.call("park_run", **call))["outcome"] == "safe_stop"


def test_an_old_approval_does_not_answer_a_later_blocker(world, agent):
    first = agent.call("park_run", **parking(DECISION, **ASKING))["request_id"]
    world.decide(first)
    ok(agent.call("resume_run"))
    assert ok(agent.call("park_run", **parking(DECISION, **ASKING)))["request_id"] != first
    refused(agent.call("resume_run"), "condition_not_met")


def test_a_later_no_outweighs_an_earlier_yes(world, agent):
    for decision in ("approved", "denied"):
        world.decide(agent.call("park_run", **parking(DECISION, **ASKING))["request_id"], decision)
        brief = ok(agent.call("resume_run"))["brief"]
    assert "Added to the mandate" not in brief
    assert agent.call("request_approval", run_id="r", question="May I deploy?")["request_status"] == "denied"
