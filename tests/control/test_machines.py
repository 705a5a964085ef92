"""What must happen on a run's host happens there, once, through a partition and a restart of the database."""

import sys
import time

import pytest

from harness import ASKING, DECISION, SAFEPARK, ok, parking, refused, until
from machines import Machine
from safepark.watcher.daemon import IDLE_SECONDS

WOKEN = """import os
from safepark import BlockingSafepark
run_id = os.environ["SAFEPARK_RUN"]
print(run_id, file=open(os.path.expanduser("~/wakes"), "a"), flush=True)
with BlockingSafepark.open() as safepark:
    safepark.resume_run(run_id=run_id)
    safepark.finish_run(run_id=run_id, outcome="succeeded", summary="woken")
"""
NOTICES = {"command": ["sh", "-c", 'cat >> "$HOME/notices"']}


@pytest.fixture
def machines(world, postgres):
    """Only `a` has a wake route. The test itself looks on as a third host, with no watcher."""
    url = postgres.new_database()
    a = Machine(world, "a", postgres, url, wake={"command": [sys.executable, "-c", WOKEN]}, notify=NOTICES)
    b = Machine(world, "b", postgres, url, notify=NOTICES)
    world.configure(database_url=url, host="onlooker")
    return a, b


@pytest.mark.slow
def test_an_approval_on_one_host_wakes_the_run_on_another_long_after_its_agent_left(world, machines):
    a, b = machines
    with a.server() as server:
        request_id = ok(server.call("park_run", **parking(DECISION, **ASKING, objective="x")))["request_id"]
    run_id = world.do(lambda engine: engine.log.run_holding("request", request_id)).id
    a.await_line("notices"), time.sleep(IDLE_SECONDS + 3)
    assert a.has("safepark.watcher")
    b.approve(request_id)
    until(lambda: world.run(run_id).state == "finished")
    assert (a.lines("wakes"), len(a.lines("notices")), b.lines("notices")) == ([run_id], 1, [])
    until(lambda: not a.has("safepark.watcher") and not b.has("safepark.watcher"))


@pytest.mark.slow
def test_what_is_due_during_a_partition_is_pending_and_then_done_once(world, postgres, machines):
    a, b = machines
    server = a.server()
    for run_id in ("one", "two", "job"):
        ok(server.call("start_run", run_id=run_id, objective="x"))
    for run_id in ("one", "two"):
        ok(server.call("park_run", **parking(run_id=run_id)))
    a.sh(f"echo mine > notes; {SAFEPARK} exec --run job -- sleep 777 >/dev/null 2>&1 &")
    until(lambda: a.has("keeper.py"))

    a.wire.cut()
    assert "Host a has yet to wake its agent" in b.safepark("signal one go")
    assert "Host a has yet to stop its processes" in b.safepark("abort job")
    assert "Host a has yet to stop" in b.safepark("report job") and a.has("sleep 777")
    refused(server.call("record_progress", run_id="job", note="x"), "store_unavailable")
    assert b.shown("one")["needs"] == []
    postgres.crash(), postgres.start()
    b.safepark("signal two go")
    a.wire.mend()

    until(lambda: all(world.run(each).state == "finished" for each in ("one", "two")) and not world.run("job").errands)
    assert (sorted(a.lines("wakes")), a.has("sleep 777"), b.shown("job")["pending"]) == (["one", "two"], False, [])
    b.safepark("restore job --into restored"), b.safepark("trust a")
    assert b.sh("cat restored/notes") == "mine\n"
    b.safepark("verify --log")


@pytest.mark.slow
def test_a_run_moves_to_another_host_only_with_an_explicit_workspace(world, machines):
    a, b = machines
    here, there = a.server(), b.server()
    a.sh("echo 1 > notes")
    ok(here.call("start_run", run_id="r", objective="x")), ok(here.call("park_run", **parking()))
    a.wire.cut(), b.safepark("signal r go")
    refused(there.call("resume_run", run_id="r"), "invalid_input", "on another host, a", "safepark restore r")
    b.safepark("restore r --into .")
    assert ok(there.call("resume_run", run_id="r", workspace="."))["drift"]["removed"] == []
    a.wire.mend()
    until(lambda: not a.has("safepark.watcher") or here.call("list_runs")["ok"])
    assert (world.run().host, world.run().wake, a.lines("wakes")) == ("b", None, [])


@pytest.mark.slow
def test_a_retry_and_a_sweep_on_one_host_are_done_by_the_other(world, machines):
    a, b = machines
    script = (
        "test -e ~/once || { touch ~/once; kill -9 $$; }; echo again >> ~/launches; setsid sleep 778 >/dev/null 2>&1 &"
    )
    a.safepark(f"run --id r --restart-limit 1 -- sh -c '{script}'", status=75)
    assert "Host a has yet to start its agent again" in b.safepark("retry r")
    until(lambda: world.run().outcome == "succeeded" and not world.run().errands)
    assert (a.lines("launches"), a.has("sleep 778")) == (["again"], True)
    b.safepark("sweep r")
    until(lambda: not a.has("sleep 778"))


@pytest.mark.slow
def test_the_host_that_a_run_leaves_still_stops_what_ran_there(world, machines):
    a, b = machines
    ok(a.server().call("start_run", run_id="r", objective="x"))
    a.sh(f"{SAFEPARK} exec --run r -- sleep 777 >/dev/null 2>&1 &")
    until(lambda: a.has("keeper.py"))
    a.wire.cut()
    b.safepark("park r --until-signal go", status=None), b.safepark("signal r go")
    ok(b.server().call("resume_run", run_id="r", workspace="."))
    assert b.shown()["pending"] == ["Host a has yet to stop what was running there when the run moved."]
    a.wire.mend()
    until(lambda: not world.run().errands)
    assert b.shown()["pending"] == []
    until(lambda: not a.has("sleep 777"))  # `safepark exec` has those words too, and leaves after its job


@pytest.mark.slow
def test_an_errand_that_fails_says_why_and_a_sweep_of_all_reaches_other_hosts(world, machines):
    a, b = machines
    a.safepark("run --id r --restart-limit 1 -- sh -c 'kill -9 $$'", status=75)
    a.sh('find "$SAFEPARK_HOME" -type f -path "*launch*" -delete')
    b.safepark("retry r")
    until(lambda: not world.run().errands)
    assert "Host a could not start its agent again. Run r cannot be retried" in b.shown()["pending"][-1]
    a.safepark("run --id clean -- true")
    assert "Nothing was left running" in b.safepark("sweep clean")
    a.safepark("run --id job -- sh -c 'setsid sleep 778 >/dev/null 2>&1 &'")
    assert "Nothing was left running" not in b.safepark("sweep")
    until(lambda: not a.has("sleep 778"))
