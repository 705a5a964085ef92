from datetime import datetime

import pytest

from harness import SAFEPARK, SIGNAL, ok, parking, refused

FILE = {"kind": "file", "target": "out"}


def wait(agent, condition=SIGNAL, operation="ci", **more):
    return agent.call("register_waiter", operation=operation, condition=condition, on_wake="merge the branch", **more)


def test_registration_holds_all_that_a_cold_agent_needs(world):
    result = ok(wait(world.agent(), FILE, objective="ship it", must_not=["deploy"], last_evidence="queued"))
    assert (result["state"], result["wake"]) == ("waiting", {"autonomous": False, "route": "none"})
    assert "will not wake by itself" in result["next"] and f"safepark wait {result['run_id']}" in result["next"]
    world.later(seconds=3)
    (waiter,) = world.show(result["run_id"])["waiters"]
    assert waiter["schedule"]["checks_made"] == 2 < waiter["schedule"]["checks_allowed"]
    assert datetime.fromisoformat(waiter["schedule"]["next_check"]) > datetime.fromisoformat(waiter["observed"]["at"])
    world.write({"out": ""})
    brief = ok(world.agent().call("resume_run", run_id=result["run_id"]))["brief"]
    for fact in ("ship it", "is MET", "merge the branch", "Still not allowed: deploy", "queued", "How it is read"):
        assert fact in brief


def test_the_same_operation_is_one_waiter_and_keeps_its_baseline(world):
    agent, changed = world.started(), FILE | {"until": "changed"}
    waiter_id = wait(agent, changed)["waiter_id"]
    events = world.events()
    assert (wait(agent, changed)["waiter_id"], world.events()) == (waiter_id, events)
    world.write({"out": ""})
    assert wait(agent, changed)["observed"]["status"] == "met"
    assert wait(agent, SIGNAL)["observed"]["status"] == "pending"
    assert (len(world.show()["waiters"]), world.run().wake) == (1, None)
    assert [agent.call("cancel_waiter", waiter_id=waiter_id)["state"] for _ in range(2)] == ["active", "active"]


def test_a_hundred_unchanged_checks_back_off_and_leave_no_trace(world):
    ok(wait(world.started(), FILE))
    events = world.events()
    for _ in range(100):
        world.later(minutes=1)
    assert world.events() == events
    world.later(seconds=20)
    assert world.show()["waiters"][0]["schedule"]["checks_made"] == 101
    world.write({"out": ""})
    world.later(minutes=1), world.later(minutes=1)
    assert world.events()[len(events) :] == ["waiter_fired", "wake_recorded"]
    assert world.show()["waiters"] == []


def test_a_signal_before_registration_is_not_lost_and_counts_once(world):
    agent = world.started()
    world.signal()
    assert wait(agent)["observed"]["status"] == "met"
    assert agent.call("wait_for_run", run_id="r")["settled"]
    assert ok(agent.call("resume_run"))["attempt"] == 1
    assert wait(agent)["observed"]["status"] == "pending"


def test_a_waiting_run_may_always_resume_and_its_other_waiters_stay(world):
    agent = world.started()
    ok(wait(agent)), ok(wait(agent, FILE, "build"))
    assert [each["operation"] for each in ok(agent.call("resume_run"))["pending"]] == ["ci", "build"]
    world.signal()
    resumed = ok(agent.call("resume_run"))
    assert (resumed["fired"][0]["operation"], [each["operation"] for each in resumed["pending"]]) == ("ci", ["build"])


@pytest.mark.parametrize("ending", ["finish_run", "park_run"])
def test_no_waiter_outlives_the_work(world, ending):
    agent = world.started()
    ok(wait(agent, FILE))
    ok(agent.call(ending, run_id="r", **parking() if ending == "park_run" else {"outcome": "failed", "summary": "x"}))
    assert world.do(lambda engine: engine.watches.next_due()) is None


def test_a_wait_that_can_never_end_expires_and_is_no_success(world):
    agent = world.started()
    ok(wait(agent))
    world.later(hours=23)
    assert world.run().wake is None
    world.later(hours=1)
    brief = ok(agent.call("resume_run"))["brief"]
    assert "EXPIRED" in brief and "not success" in brief


def test_a_suspend_gives_one_late_wake(world):
    agent = world.started()
    ok(wait(agent, {"kind": "time", "target": "1h"}))
    world.later(hours=9), world.later(seconds=5)
    assert world.events().count("wake_recorded") == 1
    resumed = ok(agent.call("resume_run"))
    assert resumed["fired"][0]["late"] and "8h" in resumed["brief"]


def test_a_clock_set_back_neither_fires_timers_nor_stalls_probes(world):
    agent = world.started()
    ok(wait(agent, FILE)), ok(wait(agent, {"kind": "time", "target": "1h"}, "timer"))
    world.later(seconds=3), world.later(hours=-5)
    world.write({"out": ""})
    world.later(hours=2)
    assert [each.operation for each in world.run().fired_waiters] == ["ci"]


@pytest.mark.slow
def test_a_blocked_wait_times_out_harmlessly_and_then_gets_the_brief(either):
    agent = either.started()
    ok(wait(agent))
    events = either.events()
    assert agent.call("wait_for_run", run_id="r", timeout=0.05)["settled"] is False
    either.cli("wait", "r", "--timeout", "0.05", status=124)
    assert either.events() == events
    blocked = either.spawn([SAFEPARK, "wait", "r"])
    either.cli("signal", "r", "go")
    assert "merge the branch" in blocked.stdout.read() and blocked.wait() == 0


def follow_up(agent, target="60m", **fields):
    return wait(agent, {"kind": "follow_up", "target": target, **fields})


def minutes_until_woken(world, agent):
    minutes = 0
    while not world.run().wake:
        world.later(minutes=10)
        minutes += 10
    ok(agent.call("resume_run"))
    return minutes


def test_follow_ups_are_spaced_out_and_then_stop(world):
    agent = world.started()
    refused(follow_up(agent, "59m"), "invalid_input", "60 minutes")
    intervals = []
    while "stopped" not in (result := ok(follow_up(agent))):
        ok(follow_up(agent))  # a re-sent call is no check
        intervals.append(minutes_until_woken(world, agent))
    assert intervals == [60, 120, 240]
    assert (result["manual_check"], result["state"]) == ("merge the branch", "active")
    assert "Check by hand" in world.show()["needs"][0]["what"]


def test_persistent_follow_ups_go_on_at_four_hours(world):
    agent = world.started()
    intervals = [
        ok(follow_up(agent, "30m", user_requested=True, persistent=True)) and minutes_until_woken(world, agent)
        for _ in range(12)
    ]
    assert intervals == [30, 60, 120, *[240] * 9]


def test_a_resume_reports_what_is_true_now_and_not_what_fired(world):
    agent = world.started()
    ok(wait(agent, FILE))
    world.write({"out": ""}), world.later(seconds=3), (world.workspace / "out").unlink()
    refused(agent.call("resume_run", workspace=str(world.folder)), "not_found")
    refused(agent.call("resume_run", run_id="r", workspace=str(world.folder)), "invalid_input", "only a parked run")
    resumed = ok(agent.call("resume_run"))
    assert ("fired" in resumed, resumed["pending"][0]["operation"]) == (False, "ci")


def test_a_cancelled_follow_up_was_no_check(world):
    agent = world.started()
    for _ in range(4):
        ok(agent.call("cancel_waiter", waiter_id=follow_up(agent)["waiter_id"]))
    assert ok(follow_up(agent)) and minutes_until_woken(world, agent) == 60


def test_a_decision_must_be_named_when_two_requests_are_pending(world):
    agent = world.started()
    asked = [
        ok(agent.call("request_approval", run_id="r", question=each))["request_id"] for each in ("Deploy?", "Pay?")
    ]
    call = {"run_id": "r", "operation": "answer", "condition": {"kind": "decision"}, "on_wake": "go on"}
    refused(agent.call("register_waiter", **call), "invalid_input", *asked)
    world.decide(asked[1])
    assert ok(agent.call("register_waiter", **call))["observed"]["detail"].startswith(asked[0])
