"""No order of calls reaches `parked` past the recovery order, or gives a run two live attempts."""

import itertools

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from harness import SIGNAL, parking
from safepark.operations.audit import verify_log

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

    chosen = settings(
        max_examples=60,
        stateful_step_count=25,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Calls, settings=chosen)
    assert reached == {"parked", "resumed"}
    assert world.do(verify_log).problems == []
