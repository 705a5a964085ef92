"""Written against release 0.1.0, with its import paths."""

import pytest
from safepark.authority.permits import Permit
from safepark.conditions.spec import Condition
from safepark.runs.inputs import Account, Blocker, Restart, Step
from safepark.runs.locate import named
from safepark.runs.park import ParkCall, park_run
from safepark.runs.resume import resume_run
from safepark.runs.work import start_run

from harness import BLOCKER, RECOVERY
from safepark.errors import Refusal


def test_a_program_that_calls_the_engine_by_its_old_paths_still_works(world):

    caller, account = world.agent().caller, Account(observed="refused with token=hunter2")
    restart = Restart(when=[Condition(kind="signal", target="go")], resume_at="rerun")

    async def park(engine, steps):
        call = ParkCall(account, restart, Blocker(**BLOCKER), [Step(**each) for each in steps])
        return await park_run(await named(engine, caller, "r"), call)

    assert "record_progress" in world.do(start_run, caller, "migrate", run_id="r")["next"]
    with pytest.raises(Refusal) as raised:
        world.do(park, [])
    assert "evaluate_recovery(run_id='r', path='replan'" in raised.value.next
    assert world.do(park, RECOVERY)["scene"]["verdict"] == "clean"
    assert world.run().park.account == account and account.observed == ["refused with token=***"]
    world.signal()
    assert world.do(resume_run, caller, "r")["attempt"] == 2


def test_the_engines_own_refusals_still_say_what_to_call(world):
    caller = world.started().caller

    async def ask(engine):
        return await (await named(engine, caller, "r")).ask(Permit("command", "it", "May I?", {}, "key", "A hint."))

    assert "safepark approve req-" in world.do(ask).next and world.do(ask).next.endswith("A hint.")
    with pytest.raises(Refusal) as raised:
        world.run("nothing")
    assert "list_runs" in raised.value.as_result()["next"]
