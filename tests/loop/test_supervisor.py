import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import SAFEPARK, SUPPORT, until

pytestmark = pytest.mark.no_watcher
# Counts its launches, and hangs unless it is told to finish.
AGENT = "echo >> ../launches; test -e ../finish || exec sleep 300"


def line(script=AGENT, *options):
    return ["run", "--id", "r", "--restart-limit", "2", *options, "--", "sh", "-c", script]


def launches(world):
    file = world.folder / "launches"
    return len(file.read_text()) if file.exists() else 0


@pytest.fixture
def crashed_twice(world):
    for count in (1, 2):
        supervisor = world.spawn([SAFEPARK, *line()], start_new_session=True)
        until(lambda: launches(world) == count)  # noqa: B023
        os.killpg(supervisor.pid, signal.SIGKILL)
        supervisor.wait()
    world.cli(*line(), status=75)
    assert (world.run().state, world.run().park.scene.verdict, launches(world)) == ("parked", "clean", 2)
    return world


@pytest.mark.slow
@pytest.mark.parametrize(("code", "outcome"), [(0, "succeeded"), (3, "failed")])
def test_no_crash_is_one_launch_and_a_truthful_finish(world, code, outcome):
    script = f"echo >> ../launches; exit {code}"
    world.cli(*line(script), status=code)
    assert "nothing was run" in world.cli(*line(script), status=min(code, 1)).stderr
    assert (launches(world), world.run().outcome, world.run().verdict) == (1, outcome, "not_proven")


@pytest.mark.slow
def test_retry_launches_it_again_detached(crashed_twice):
    world, events = crashed_twice, crashed_twice.events()
    world.cli("wait", "r", "--timeout", "0.1", status=124)
    world.cli(*line(), status=75)
    assert world.events() == events
    (world.folder / "finish").touch()
    world.cli("retry", "r")
    until(lambda: world.run().outcome == "succeeded")
    assert launches(world) == 3


@pytest.mark.slow
def test_abort_ends_it_with_no_further_launch(crashed_twice):
    crashed_twice.cli("abort", "r")
    crashed_twice.cli("retry", "r", status=1)
    assert (crashed_twice.run().outcome, launches(crashed_twice)) == ("aborted", 2)


@pytest.mark.slow
def test_of_a_racing_retry_and_abort_one_wins(crashed_twice):
    with ThreadPoolExecutor() as pool:
        retry, abort = pool.map(lambda verb: crashed_twice.cli(verb, "r", status=None).returncode, ["retry", "abort"])
    assert (sorted([retry, abort]), crashed_twice.run().state) == ([0, 1], "finished" if retry else "active")


def test_a_crashing_command_is_restarted_clean_and_then_parked(world):
    world.cli(*line("echo >> ../launches; setsid sleep 301 >/dev/null 2>&1 & kill -9 $$"), status=75)
    assert (launches(world), world.processes("sleep 301")) == (2, [])
    assert "crashed 2 times" in world.read("park.md") and "safepark retry r" in world.read("park.md")


@pytest.mark.slow
def test_a_running_id_runs_nothing_and_an_orphaned_agent_is_stopped_first(world):
    supervisor = world.spawn([SAFEPARK, *line()])
    (orphan,) = until(lambda: [each for each in world.processes() if each.name() == "sleep"])
    world.cli(*line(), status=75)
    assert launches(world) == 1
    supervisor.kill(), supervisor.wait()
    (world.folder / "finish").touch()
    world.cli(*line())
    assert (launches(world), orphan in world.processes()) == (2, False)


def test_a_hang_is_stopped_and_parked_with_its_reproduction(world):
    world.cli(*line(AGENT, "--timeout", "0.5"), status=75)
    record = world.read("park")
    assert (record["outcome"], record["observed"]["scene"]["stopped"][0]["command"]) == ("timed_out", "sleep 300")
    assert AGENT in record["reported"]["blocker"]["failing_command"]


def test_a_supervisor_told_to_stop_does_not_relaunch(world):
    supervisor = world.spawn([SAFEPARK, *line("trap 'exit 0' TERM; echo >> ../launches; sleep 300 & wait")])
    until(lambda: launches(world))
    supervisor.terminate()
    assert (supervisor.wait(), launches(world), world.run().state) == (75, 1, "parked")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "state"),
    [
        ("'park_run', **parking()", "parked"),
        ("'register_waiter', operation='x', condition=SIGNAL, on_wake='go'", "waiting"),
    ],
)
def test_an_agent_that_parks_or_waits_is_left_so(world, call, state):
    script = "from harness import *\nwith StdioClient([SAFEPARK, 'serve'], os.environ) as agent:\n"
    script += f"    print(agent.call({call})['state'])"
    done = world.cli("run", "--id", "r", "--", sys.executable, "-c", script, status=75, PYTHONPATH=SUPPORT)
    assert (done.stdout.strip(), world.run().state) == (state, state)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "options", "told"),
    [
        ("sh -c 'kill -9 $$'; exit $?", [], "crashed 2 times"),
        ("sleep 300 # safepark wait r\n:", ["--timeout", "0.5"], "hung"),
    ],
)
def test_a_wrapper_hides_neither_a_crash_nor_a_hang(world, script, options, told):
    world.cli(*line(script, *options), status=75)
    assert told in world.read("park.md")


@pytest.mark.slow
def test_an_agent_that_parks_leaves_no_piped_helper_behind(world):
    script = "from harness import *\nsubprocess.Popen(['sleep', '302'], stdin=-1, stdout=-1)\n"
    script += "with StdioClient([SAFEPARK, 'serve'], os.environ) as agent: agent.call('park_run', **parking())"
    world.cli("run", "--id", "r", "--", sys.executable, "-c", script, status=75, PYTHONPATH=SUPPORT)
    assert world.processes("sleep 302") == []


WAITS_THEN_GOES_ON = """from harness import *
with StdioClient([SAFEPARK, 'serve'], os.environ) as agent:
    resumed = agent.call('resume_run')
    if resumed.get('fired'):
        Path('../brief').write_text(resumed['brief'])
        until(Path('../finish').exists)
    else:
        subprocess.Popen(['sleep', '303'], stdin=-3, stdout=-3, stderr=-3)
        agent.call('register_waiter', operation='build', condition=SIGNAL, on_wake='read the build log')
"""


@pytest.mark.slow
def test_an_agent_that_waited_and_exited_is_retried_once_its_news_has_come(world):
    harness = {"PYTHONPATH": SUPPORT}
    world.cli("run", "--id", "r", "--", sys.executable, "-c", WAITS_THEN_GOES_ON, status=75, **harness)
    assert "is waiting" in world.cli("retry", "r", status=1).stderr
    world.signal()
    assert [need["command"] for need in world.show()["needs"]] == ["safepark retry r"]
    with ThreadPoolExecutor() as pool:
        codes = pool.map(lambda _: world.cli("retry", "r", status=None, **harness).returncode, range(2))
    assert sorted(codes) == [0, 1]
    (world.folder / "finish").touch()
    until(lambda: world.run().outcome == "succeeded")
    assert "read the build log" in (world.folder / "brief").read_text()
    assert world.events().count("launched") == 2 and world.processes("sleep 303")


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--until-done"]])
def test_an_agents_own_seal_gives_one_verdict_under_every_policy(world, options):
    world.write({"a": "1"})
    world.configure(gates={"tests": {"command": ["cat", "b"]}})
    script = "from safepark import BlockingSafepark\nwith BlockingSafepark.open() as safepark:\n"
    script += "    open('b', 'w').close(), safepark.seal_artifact(run_id='r', path='.', gate='tests')"
    world.cli("run", "--id", "r", *options, "--", sys.executable, "-c", script)
    assert (world.run().verdict, world.run().tally.file_count) == ("proven", 1)


def test_a_loop_whose_work_moves_between_its_crashes_goes_on(world):
    script = "echo >> ../launches; echo >> a; test $(wc -l < a) = 3 || kill -9 $$"
    world.cli(*line(script, "--until-done"))
    assert (launches(world), world.run().forced_restarts) == (3, 1)
