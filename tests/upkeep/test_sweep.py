"""`safepark sweep` stops what ended runs left, and nothing that is in use."""

import json

import pytest

from harness import SAFEPARK, SIGNAL, SUPPORT, TALK, alive, ok
from safepark.home.notes import session_of, write_note
from safepark.host.processes.identity import identify

IN_CONVERSATION = {"CLAUDE_CODE_SESSION_ID": TALK}


def finish(agent, run_id="r"):
    return ok(agent.call("finish_run", run_id=run_id, outcome="succeeded", summary="done"))


def swept(world, *run):
    return {(each["run_id"], each["pid"]) for each in json.loads(world.cli("sweep", *run, "--json").stdout)["stopped"]}


def test_it_stops_the_leftovers_of_finished_runs_and_no_live_runs_job(world):
    agents = {run_id: world.started(run_id) for run_id in ("done", "working", "waiting")}
    jobs = {run_id: world.python("", {"SAFEPARK_RUN": run_id}) for run_id in agents}
    ok(agents["waiting"].call("register_waiter", operation="x", condition=SIGNAL, on_wake="go"))
    finish(agents["done"], "done")
    finish(world.started("tidy"), "tidy")
    assert "only a finished or interrupted run" in world.cli("sweep", "working", status=1).stderr
    assert "is for a person" in world.cli("sweep", status=1, SAFEPARK_RUN="done").stderr
    assert world.cli("sweep").stdout.startswith(f"done: pid {jobs['done'].pid} exited on SIGTERM")
    assert [alive(job.pid) for job in jobs.values()] == [False, True, True]
    assert (world.run("done").left_running, world.events("done")[-1]) == ([], "processes_stopped")
    assert world.cli("sweep").stdout == "Nothing was left running.\n"
    world.cli("verify", "--log")


def test_what_a_conversation_starts_after_the_finish_stays(world):
    server = world.server(**IN_CONVERSATION)
    ok(server.call("start_run", run_id="r", objective="x"))
    left = world.python("", IN_CONVERSATION)
    finish(server)
    later = world.python("", IN_CONVERSATION)
    assert swept(world, "r") == {("r", left.pid)} and alive(later.pid)


@pytest.mark.slow
@pytest.mark.parametrize("in_the_same_tick", [False, True])
def test_an_interrupted_runs_jobs_go_but_not_those_of_its_reopened_conversation(world, in_the_same_tick):
    start = json.dumps({"hook_event_name": "SessionStart", "session_id": TALK})
    opens = f"import subprocess; subprocess.run([{SAFEPARK!r}, 'hook'], input={start!r}, text=True, stdout=-3)"
    works = "; import site; site.main(); from harness import *"
    works += "; agent = StdioClient([SAFEPARK, 'serve'], os.environ).__enter__()"
    works += "; agent.call('start_run', run_id='r', objective='x')"
    client = world.python(opens + works, IN_CONVERSATION | {"PYTHONPATH": SUPPORT})
    left = world.python("", IN_CONVERSATION)
    assert swept(world) == set()
    client.kill(), client.wait()
    world.python(opens)
    later = world.python("", IN_CONVERSATION)
    if in_the_same_tick:
        write_note(world.home, TALK, session_of(world.home, TALK)._replace(process=identify(later.pid)))
    assert swept(world) == {("r", left.pid)} and alive(later.pid)
    assert world.show()["interrupted"]
