"""No order of calls and mishaps skips the recovery order, gives a run two live attempts, or ends one in silence."""

import itertools
import json
from datetime import timedelta
from functools import partial

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from test_next_step import FAILED, FAULT, NOW, draft_of, exit_with, take

from harness import ASKING, DECISION, PERSON, SIGNAL, ok, parking
from open_conversation import OpenConversation
from safepark.clients.failures import ApiFailure
from safepark.control.operate import abort_run
from safepark.core.log import events
from safepark.core.model.spending import Bill, Spent
from safepark.core.rules.needs import needs_of
from safepark.core.rules.rounds import end_loop, reason_to_end, recovery_before_a_launch
from safepark.records.document import for_chat
from safepark.upkeep.audit import verify_log
from web_service import Service

ROUNDS = {
    "gate fails": {"code": 0, "gate": FAILED},
    "gate is gone": {"code": 0, "gate": FAULT},
    "fails at once": {"code": 1, "seconds": 1},
    "hangs": {"code": -9, "hang": "It hung."},
    "is denied": {"code": 0, "gate": FAILED, "denial": "No."},
    "is full": {"code": 1, "refusal": "It is full."},
}
ORDER = ["replan", "reauthorize", "reroute"]
agents = st.integers(0, 2)
blockers = st.sampled_from([None, {"cause": "environment", "summary": "a"}, {"cause": "authority", "summary": "b"}])
outcomes = st.sampled_from(["exhausted", "exhausted", "exhausted", "viable", "not_applicable", "pending"])
orders = st.sampled_from([ORDER, ORDER, ORDER, [], ORDER[:2], ORDER[1:], ORDER[::-1]])


def step(path, outcome):
    return {
        "path": path,
        "outcome": outcome,
        "reason": "r",
        "considered": ["c"],
        "request": "may I?" if outcome == "pending" else None,
    }


def explore(machine, examples, steps):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=chosen)


@pytest.mark.slow
def test_no_order_of_calls_breaks_the_rules(world):
    numbers, reached = itertools.count(), set()

    class Calls(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.id = f"r{next(numbers)}"
            self.agents = [world.started(self.id, workspace=False), world.agent(False), world.agent(False)]
            self.holder = None  # whoever won the latest resume from a park

        def call(self, agent, tool, **arguments):
            return self.agents[agent].call(tool, run_id=self.id, **arguments)

        @rule(agent=agents, blocker=blockers, path=st.sampled_from(ORDER), outcome=outcomes)
        def evaluate(self, agent, blocker, path, outcome):
            self.call(agent, "evaluate_recovery", blocker=blocker, **step(path, outcome))

        @rule(agent=agents, blocker=blockers, order=orders, results=st.tuples(outcomes, outcomes, outcomes))
        def park(self, agent, blocker, order, results):
            self.call(agent, "park_run", **parking(blocker=blocker, recovery=list(map(step, order, results))))

        @rule(agent=agents)
        def park_by_the_book(self, agent):
            self.call(agent, "park_run", **parking())

        @rule(agent=agents)
        def wait(self, agent):
            self.call(agent, "register_waiter", operation="x", condition=SIGNAL | {"target": "w"}, on_wake="go")

        @precondition(lambda self: world.run(self.id).requests_with("pending"))
        @rule(decision=st.sampled_from(["approved", "denied"]))
        def decide(self, decision):
            world.decide(world.run(self.id).requests_with("pending")[0].id, decision)

        @rule(agent=agents, signalled=st.booleans())
        def resume(self, agent, signalled):
            if signalled:
                world.signal(self.id)
            before = world.run(self.id)
            result = self.call(agent, "resume_run")
            if result["ok"] and before.state == "parked":
                assert result["attempt"] == before.attempt + 1
                self.holder = {agent}
                reached.add("resumed")
            elif result["ok"] and before.state == "waiting" and self.holder:
                self.holder = {agent}  # the same attempt, handed on

        @rule(agent=agents)
        def work(self, agent):
            if self.call(agent, "record_progress", note="n")["ok"]:
                assert self.holder is None or agent in self.holder
                assert world.run(self.id).state in ("active", "waiting")

        @invariant()
        def every_park_followed_the_order(self):
            closed, cause, answered = {}, None, False
            for event in world.do(lambda engine: engine.log.events(self.id)):
                if event.type in ("blocker_diagnosed", "resumed"):
                    closed, cause = {}, event.data.get("blocker", {}).get("cause", cause)
                elif event.type == "request_decided":
                    answered = True
                elif event.type == "recovery_evaluated":
                    path = event.data["step"]["path"]
                    assert all(closed.get(each, "viable") != "viable" for each in ORDER[: ORDER.index(path)])
                    closed[path] = event.data["step"]["outcome"]
                elif event.type == "stop_decided":
                    assert sorted(closed) == sorted(ORDER) and "viable" not in closed.values()
                    assert cause != "authority" or closed["reauthorize"] == "pending" or answered
                    reached.add("parked")

    explore(Calls, examples=60, steps=25)
    assert reached == {"parked", "resumed"}
    assert world.do(verify_log).problems == []


@pytest.mark.slow
def test_no_run_ends_in_silence(world):
    """A live run is worked on, or awaits news that is watched for, or needs a person who has been told."""
    numbers, reached, service = itertools.count(), set(), Service(world.cleanup)
    service.pages["*"] = (200, {})
    world.configure(notify={"webhook": f"{service.url}/notice"})
    calls = {
        "work": ("record_progress", {"note": "n"}),
        "wait": ("register_waiter", {"operation": "x", "condition": SIGNAL, "on_wake": "go"}),
        "park": ("park_run", parking()),
        "ask": ("park_run", parking(DECISION, **ASKING)),
        "resume": ("resume_run", {}),
    }

    class Night(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.id, self.agent = f"r{next(numbers)}", OpenConversation(world)
            ok(self.agent.call("start_run", run_id=self.id, objective="x"))
            service.requests.clear()

        @initialize(has_route=st.booleans())
        def begin(self, has_route):
            self.set_route(has_route)

        @rule(has_route=st.booleans())
        def set_route(self, has_route):
            world.configure(wake={"max_per_run": 2} | ({"webhook": f"{service.url}/wake"} if has_route else {}))

        @rule(call=st.sampled_from(list(calls)))
        def act(self, call):
            if self.agent.client.poll() is not None:
                self.agent, call = OpenConversation(world), "resume"
            tool, arguments = calls[call]
            self.agent.call(tool, run_id=self.id, **arguments)

        @rule()
        def go_on_and_wait_again(self):
            self.act("resume"), self.no_fourth_case(), self.act("wait"), self.bring_news()

        @rule(error=st.sampled_from(["rate_limit", "overloaded", "billing_error"]))
        def fail(self, error):
            if self.agent.client.poll() is None:
                self.agent.fail(error)

        @rule()
        def crash(self):
            self.agent.die()

        @rule()
        def bring_news(self):
            world.signal(self.id)
            for request in world.run(self.id).requests_with("pending"):
                world.decide(request.id)

        @rule(minutes=st.sampled_from([1, 15, 2000]))
        def let_time_pass(self, minutes):
            world.later(minutes=minutes)

        @invariant()
        def no_fourth_case(self):
            world.later(seconds=6), world.later(seconds=2)
            run, needs = world.run(self.id), world.show(self.id)["needs"]
            notices = [json.loads(each.body)["text"] for each in service.requests if each.path == "/notice"]
            if needs:
                assert any(for_chat(needs[0]["what"])[:40] in each for each in notices)
                reached.add(f"told: {needs[0]['action']}")
                return
            service.requests.clear()  # whatever it needs next must be told anew
            if run.state == "active" and self.agent.can_work and self.agent.caller.owns(run):
                reached.add("worked on")
            elif run.wake:
                assert run.wake.route and run.wake.due_at
                reached.add("being woken")
            else:
                assert run.waiters or run.live_park.contract.when
                reached.add("outage" if run.standing_outage else "watched")

        def teardown(self):
            """With the agent gone, the news come and no wake answered, a person is all that is left."""
            try:
                self.crash(), world.later(seconds=3), self.bring_news()
                for _ in range(8):  # the outage ends, then each wake goes unanswered
                    world.later(hours=2)
                assert world.show(self.id)["needs"]
                self.no_fourth_case()
            finally:
                world.do(abort_run, self.id, PERSON, force=True)

    explore(Night, examples=40, steps=15)
    for has_route, call in itertools.product((False, True), ("wait", "park", "ask")):  # which chance may miss
        night = Night()
        for step in (partial(night.begin, has_route), partial(night.act, call), night.bring_news):
            step(), night.no_fourth_case()
        night.teardown()
    night = Night()  # it needs a retry for one reason, and then for another
    night.begin(has_route=False), night.fail("rate_limit"), night.no_fourth_case(), night.let_time_pass(2000)
    night.no_fourth_case(), night.fail("billing_error"), night.no_fourth_case(), night.teardown()
    told = {f"told: {action}" for action in ("decide", "signal", "resume", "retry")}
    assert reached >= {"worked on", "being woken", "watched", "outage", *told}


def test_no_launch_is_past_a_limit_or_for_what_the_agent_cannot_mend():
    """This drives a loop's pure rules as its supervisor does, and keeps its own account of each launch."""
    reached = set()

    class Loop(RuleBasedStateMachine):
        @initialize(fallbacks=st.integers(0, 2), rounds=st.integers(1, 12), hours=st.integers(1, 9))
        def begin(self, fallbacks, rounds, hours):
            terms = {"max_attempts": rounds, "max_tokens": 1000, "deadline": NOW + timedelta(hours=hours)}
            self.draft = draft_of("loop", fallbacks=["other"] * fallbacks, **terms)
            self.spent = self.rounds = self.idle = 0
            self.is_stuck = self.is_full = False
            self.back_at = {}

        def launches(self):
            draft, run = self.draft, self.draft.run
            if run.running_loop and (ending := reason_to_end(run, run.loop, draft.now, False)):
                end_loop(draft, ending)
            if not run.running_loop:
                assert needs_of(run)
                reached.add(run.loop.way_on and run.loop.way_on.split()[0])
                return False
            if run.live_park and draft.now < run.outage.retry_at:
                return False
            if run.live_park:
                draft.emit(events.Resumed())
            if recovery := recovery_before_a_launch(run.loop, draft.now):
                draft.emit(recovery), reached.add(recovery.path)
            assert self.spent < 1000 and self.rounds < run.loop.max_attempts and draft.now < run.loop.deadline
            assert self.idle < 3 and not self.is_stuck and (recovery or not self.is_full)
            assert self.back_at.get(run.loop.agent, NOW) <= draft.now
            self.is_full = False
            return True

        def ends(self, tokens, code, **seen):
            self.spent += tokens
            bill = Bill(client="codex", spent=Spent(output_tokens=self.spent))
            self.draft.observe(events.SpendingSeen(bills={"talk": bill}))
            take(self.draft, exit_with(code, at=self.draft.now.timestamp(), **seen))

        @rule(tokens=st.sampled_from([1, 100, 600]), changed=st.booleans(), how=st.sampled_from(list(ROUNDS)))
        def work(self, tokens, changed, how):
            if self.launches():
                self.ends(tokens, changed=changed, **ROUNDS[how])
                self.rounds += 1
                self.idle = 0 if changed else self.idle + (how != "fails at once")
                self.is_stuck = how == "gate is gone" or (how in ("hangs", "is denied") and not changed)
                self.is_full = how == "is full"

        @rule(minutes=st.sampled_from([5, 100, 5000, None]))
        def meet_a_limit(self, minutes):
            if self.launches():
                now, back_at = self.draft.now, self.draft.now + timedelta(minutes=minutes or 10**6)
                self.back_at[self.draft.run.loop.agent] = back_at
                kind, reset = ("limit", back_at.timestamp()) if minutes else ("sign_in", None)
                self.ends(0, 1, failure=ApiFailure(kind, "no", "It", now.timestamp(), reset))

        @rule(minutes=st.sampled_from([1, 10, 120]))
        def let_time_pass(self, minutes):
            self.draft.now += timedelta(minutes=minutes)

    explore(Loop, examples=100, steps=20)
    for tokens, changed, how in ((600, True, "gate fails"), (1, False, "gate fails"), (1, False, "is full")):
        night = Loop()  # Chance may miss these.
        night.begin(fallbacks=0, rounds=9, hours=1)
        for _ in range(4):
            night.work(tokens, changed, how)
    assert reached >= {"replan", "reroute", "--max-tokens", "--note", "--timeout", "--"}
