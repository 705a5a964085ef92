import os
import signal
import subprocess

import pytest

from harness import SAFEPARK, alive, ok, parking, until

pytestmark = pytest.mark.no_watcher
FAILING = (
    "echo $$ >pid; until [ -e go ]; do sleep 0.05; done; echo built; echo '2 failed, password: hunter2' >&2; exit 3"
)


def execute(world, script, **options):
    return world.spawn([SAFEPARK, "exec", "--run", "r", "--", "sh", "-c", script], **options)


def job_pid(world):
    return int(until(lambda: (world.workspace / "pid").exists() and (world.workspace / "pid").read_text()))


def awaited(agent, pid, run_id="r"):
    condition = {"kind": "process", "target": pid}
    call = {"run_id": run_id, "operation": "tests", "condition": condition, "on_wake": "read the result"}
    return ok(agent.call("register_waiter", **call))["observed"]


@pytest.mark.slow
@pytest.mark.parametrize("output", ["pipe", "file", "nowhere"])
@pytest.mark.parametrize("whose", ["launcher", "job"])
def test_a_job_that_fails_wakes_its_run_as_failed_with_its_last_words(world, output, whose):
    agent = world.started()
    world.write({"log": "of an earlier job\n"})
    with open(world.workspace / "log", "a") as log:
        stdout = {"pipe": subprocess.PIPE, "file": log, "nowhere": subprocess.DEVNULL}[output]
        launcher = execute(world, FAILING, stdout=stdout, stderr=subprocess.STDOUT)
    pids = {"launcher": launcher.pid, "job": job_pid(world)}
    assert awaited(agent, pids[whose])["status"] == "pending"
    world.write({"go": ""})
    assert launcher.wait() == 3
    world.later(seconds=5)
    [waiter] = world.run().fired_waiters
    assert waiter.observed.status == "failed"
    assert waiter.observed.detail == f"pid {pids[whose]} exited with code 3: built\n2 failed, password: ***"
    if output == "pipe":
        assert launcher.stdout.read() == "built\n2 failed, password: hunter2\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "status", "told"),
    [("echo fine", "met", "code 0: fine"), ("exit 3", "failed", "code 3"), ("kill -9 $$", "failed", "signal 9")],
)
def test_a_job_that_ended_before_it_was_awaited(world, script, status, told):
    agent = world.started()
    launcher = execute(world, script)
    launcher.wait()
    seen = awaited(agent, launcher.pid)
    assert (seen["status"], seen["detail"].endswith(told)) == (status, True)
    assert "fine" not in awaited(world.started("other"), launcher.pid, "other")["detail"]


def test_a_job_is_awaited_beyond_the_end_of_its_launcher(world):
    agent = world.started()
    launcher = execute(world, FAILING)
    job = job_pid(world)
    until(lambda: len(list(world.home.glob("exits/*.json"))) == 2)
    awaited(agent, launcher.pid)
    launcher.kill()
    launcher.wait()
    world.later(seconds=5)
    assert not world.run().fired_waiters
    for process in world.processes("keeper.py"):
        process.kill()
        until(lambda pid=process.pid: not alive(pid))
    os.kill(job, signal.SIGKILL)
    until(lambda: not alive(job))
    world.later(seconds=5)
    assert world.run().wake.reason == "ambiguous"


def test_a_job_that_was_refused_has_not_passed(world):
    agent = world.started()
    ok(agent.call("park_run", **parking()))
    launcher = execute(world, "true")
    launcher.wait()
    world.signal()
    ok(agent.call("resume_run"))
    seen = awaited(agent, launcher.pid)
    assert (seen["status"], "was not started" in seen["detail"]) == ("failed", True)


@pytest.mark.parametrize("named", ["pid", "command"])
def test_a_job_that_is_kept_through_a_park_can_still_write_and_end_it(world, named):
    agent = world.started()
    launcher = execute(world, FAILING, stderr=subprocess.STDOUT)
    job = job_pid(world)
    kept = [job if named == "pid" else "echo built"]
    ok(agent.call("park_run", **parking({"kind": "process", "target": job}, keep_running=kept)))
    world.write({"go": ""})
    assert "built" in launcher.stdout.read()
    until(lambda: not alive(job) and not world.processes("keeper.py"))
    world.later(seconds=5)
    assert "exited with code 3" in world.run().park.checks[0].detail


@pytest.mark.slow
@pytest.mark.parametrize(
    "line", ["%s sh -c 'echo hi' >/dev/full", "%s sh -c 'sleep 0.5; echo hi' | true", "%s true >&-", "%s yes | head -1"]
)
def test_a_job_ends_as_it_would_by_itself_wherever_its_output_goes(world, line):
    world.started()
    direct, kept = (
        world.spawn(["bash", "-o", "pipefail", "-c", line % via]).wait() for via in ("", f"{SAFEPARK} exec --run r --")
    )
    assert kept == direct
