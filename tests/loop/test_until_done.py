"""`safepark run --until-done`, the overnight loop."""

import os
import signal
import subprocess

import pytest

from harness import ASKING, DECISION, SAFEPARK, SIGNAL, ok, parking, until
from safepark.host.processes.identity import pid_of
from stand_in import StandIn

GATES = {"tests": {"command": ["sh", "-c", "test -e whole || { echo it is not whole; exit 1; }"]}}
COUNTED = "echo >> ../rounds"
CLAUDE = ["claude", "--allowedTools", "Bash", "-p", "migrate"]
FINISH = ("finish_run", {"outcome": "succeeded", "summary": "done", "run_id": "r"})
WHOLE = ("shell", "touch whole")


def line(command, *options):
    if isinstance(command, str):
        command = ["sh", "-c", command]
    return ["run", "--id", "r", "--until-done", *options, "--", *command]


def rounds(world):
    file = world.folder / "rounds"
    return len(file.read_text()) if file.exists() else 0


def need(world):
    (only,) = world.show()["needs"]
    assert only["command"].startswith("safepark retry r")
    return only["what"]


def reaches(world, state):
    return until(lambda: (run := world.do(lambda engine: engine.log.find("r"))) and run.state == state and run)


@pytest.fixture
def world(world):
    world.configure(gates=GATES, wake={"retry_seconds": 1})
    world.commit({"a": "1"})
    return world


@pytest.mark.slow
def test_an_unknown_command_gets_the_gates_failure_and_its_prompt_again_until_it_is_proven(either):
    world = either
    script = f'{COUNTED}; cat > ../given; test -e half && cp "$SAFEPARK_BRIEF" ../brief && touch whole; touch half; '
    (world.folder / "prompt").write_text("Work through the list.")
    with open(world.folder / "prompt") as prompt:
        command = [SAFEPARK, *line(script + "setsid sleep 305 >/dev/null 2>&1 &", "--gate", "tests")]
        supervisor = world.spawn(command, stdin=prompt, stderr=subprocess.PIPE)
    said = [each.split(" ", 2)[2] for each in supervisor.communicate()[1].splitlines() if "is active" in each]
    assert (supervisor.returncode, rounds(world), world.run().verdict) == (0, 2, "proven")
    assert said[0] == "r is active, in attempt 1." and said[1].startswith("r is active, in attempt 2. Before it: Gate")
    brief = (world.folder / "brief").read_text()
    assert (world.folder / "given").read_text() == f"Work through the list.\n\n{brief}"
    assert "| it is not whole" in brief and not world.processes("sleep 305")


def test_without_a_gate_exit_0_is_the_end_and_proves_nothing(world):
    world.cli(*line(f"{COUNTED}; test -e half; code=$?; touch half; exit $code"))
    assert (rounds(world), world.run().outcome, world.run().verdict) == (2, "succeeded", "not_proven")


@pytest.mark.slow
def test_three_rounds_that_change_nothing_park_it_though_its_log_grows_and_a_retry_goes_on(world):
    with open(world.workspace / "night.log", "w") as log:
        command = [SAFEPARK, *line(f"{COUNTED}; echo tried; test -e ../mended && touch whole; :", "--gate", "tests")]
        assert world.spawn(command, stdout=log, stderr=log).wait() == 75
    assert (rounds(world), world.run().park.scene.verdict) == (3, "clean")
    assert "3 rounds in a row changed nothing" in need(world)
    (world.folder / "mended").touch()
    world.cli("retry", "r")
    assert reaches(world, "finished").verdict == "proven"
    world.cli("verify", *world.run().seals)


@pytest.mark.slow
def test_it_parks_at_its_last_attempt(world):
    world.cli(*line(f"{COUNTED}; echo >> a", "--gate", "tests", "--max-attempts", "4"), status=75)
    assert rounds(world) == 4 and "It has had its 4 attempts" in need(world)
    assert "nothing was run" in world.cli(*line(COUNTED), status=75).stderr and rounds(world) == 4


@pytest.mark.slow
def test_its_deadline_ends_an_agent_at_work(world):
    world.cli(*line("echo 2 > a; exec sleep 306", "--deadline", "15s"), status=75)
    assert "Its deadline has passed" in need(world) and not world.processes("sleep 306")
    assert world.run().park.scene.verdict == "clean"


@pytest.mark.slow
def test_its_deadline_ends_a_gate_and_a_retry_says_that_it_has_none(world):
    world.configure(
        gates={"slow": {"command": ["sh", "-c", "test -e whole || exit 1; test -e quick || exec sleep 312"]}}
    )
    world.cli(*line("touch whole", "--gate", "slow", "--deadline", "30s"), status=75)
    assert "Its deadline has passed" in need(world) and not world.processes("sleep 312")
    (world.workspace / "quick").touch()
    assert "it now has none" in world.cli("retry", "r").stdout
    assert reaches(world, "finished").verdict == "proven"


@pytest.mark.slow
def test_its_last_line_names_the_deadline_that_a_limit_will_outlast(world):
    world.configure(limits=[{"pattern": "quota", "wait": "1h"}])
    last = world.cli(*line("echo quota; exit 1", "--deadline", "30m"), status=75).stderr.splitlines()[-1]
    assert "after its deadline" in last and "awaits" not in last


def test_a_piped_task_is_given_to_every_launch(world):
    world.cli(*line("head -1 >> ../given; test -e half; code=$?; touch half; exit $code"), stdin="THE TASK\n")
    assert (world.folder / "given").read_text() == "THE TASK\n" * 2


def test_a_terminal_that_hangs_up_leaves_it_to_the_watcher(world):
    script = f"{COUNTED}; test -e half && exec touch whole; touch half; exec sleep 313"
    supervisor = world.spawn([SAFEPARK, *line(script, "--gate", "tests")])
    until((world.workspace / "half").exists)
    supervisor.send_signal(signal.SIGHUP)
    assert (reaches(world, "finished").verdict, rounds(world), world.processes("sleep 313")) == ("proven", 2, [])


@pytest.mark.slow
def test_whoever_takes_the_run_from_a_loop_does_not_get_its_grants_back(world):
    agent = StandIn(world, [("park_run", parking())], [("resume_run", {"run_id": "r"})], [])
    world.cli(*line(CLAUDE, "--max-attempts", "1"), status=75)
    world.signal()
    world.spawn(["claude", "--dangerously-skip-permissions", "-p", "second"]).wait()
    until(lambda: world.run().interruption)
    world.cli("retry", "r")
    assert until(lambda: agent.launches[2:])[0]["arguments"] == CLAUDE[1:]


@pytest.mark.slow
def test_after_its_deadline_no_route_wakes_it(world):
    world.configure(wake={"conversation": True, "command": ["touch", "woken"]})
    agent = StandIn(world, [("park_run", parking())])
    world.cli(*line(CLAUDE, "--deadline", "30s"), status=75)
    world.signal(), world.later(hours=1)
    assert (len(agent.launches), "wake_sent" in world.events()) == (1, False)
    assert "Nothing will continue it by itself" in need(world)


@pytest.mark.slow
def test_it_stays_through_a_wait_a_decision_and_an_outage_in_one_conversation(world):
    wait = ("register_waiter", {"operation": "ci", "condition": SIGNAL, "on_wake": "read the log"})
    agent = StandIn(
        world,
        [("shell", "setsid sleep 307 &"), wait],
        [("resume_run", {}), ("park_run", parking(DECISION, **ASKING))],
        [("fail", "overloaded")],
        [WHOLE],
    )
    supervisor = world.spawn([SAFEPARK, *line(CLAUDE, "--gate", "tests", "--max-attempts", "3")])
    until(lambda: agent.replies and world.run().loop.rounds)
    assert agent.replies[0]["wake"] == {"autonomous": True, "route": "supervisor"} and world.processes("sleep 307")
    world.cli("signal", "r", "go")
    (request_id,) = reaches(world, "parked").requests
    assert "read the log" in agent.replies[1]["brief"] and not world.processes("sleep 307")
    world.decide(request_id)
    assert (supervisor.wait(), world.run().verdict, world.run().forced_restarts) == (0, "proven", 0)
    assert len(agent.launches) == 4 and len({each["id"] for each in agent.launches}) == 1
    assert all(each["arguments"][:2] == ["--allowedTools", "Bash"] for each in agent.launches)


@pytest.mark.slow
def test_the_agent_cannot_finish_past_the_gate_and_one_that_then_hangs_is_ended(world):
    world.configure(linger_seconds=1)
    agent = StandIn(world, [FINISH, WHOLE, ("shell", "setsid sleep 308 &"), FINISH, ("hang",)])
    world.cli(*line(CLAUDE, "--gate", "tests"))
    assert (agent.replies[0]["code"], agent.replies[1]["verdict"]) == ("gate_failed", "proven")
    assert not world.processes("sleep 308") and not world.processes("bin/claude")


def test_crashes_count_to_the_restart_limit(world):
    world.cli(*line(f"{COUNTED}; kill -9 $$", "--restart-limit", "2"), status=75)
    assert rounds(world) == 2 and "crashed 2 times" in need(world)


@pytest.mark.slow
@pytest.mark.parametrize("first", [{}, {"ANTHROPIC_API_KEY": "spent"}])
def test_a_refused_sign_in_ends_the_loop_and_a_retry_has_the_new_key(world, first):
    agent = StandIn(world, [("fail", "authentication_failed")], [])
    world.cli(*line(CLAUDE), status=75, **first)
    assert "sign-in or billing" in need(world)
    world.cli("retry", "r", ANTHROPIC_API_KEY="renewed")
    reaches(world, "finished")
    assert agent.launches[1]["env"]["ANTHROPIC_API_KEY"] == "renewed"


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["signal", "abort"])
@pytest.mark.parametrize("agent", ["works", "is parked"])
def test_one_command_stops_it(world, stop, agent):
    world.configure(limits=[{"pattern": "quota", "wait": "1h"}])
    script = {"works": "exec sleep 309", "is parked": "echo quota; exit 1"}[agent]
    supervisor = world.spawn([SAFEPARK, *line(f"echo 2 > a; {COUNTED}; {script}")])
    until(lambda: rounds(world) and (agent == "works" or world.run().state == "parked"))
    if stop == "abort":
        world.cli("abort", "r")
        assert (supervisor.wait(), world.run().outcome) == (1, "aborted")
    else:
        supervisor.terminate()
        assert supervisor.wait() == 75 and "told to stop" in need(world)
    world.cli("restore", "r", "--into", world.folder / "back")
    assert (world.folder / "back/a").read_text() == "2\n"
    assert (rounds(world), world.processes("sleep 309")) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "answer"),
    [("systemctl", "echo stopping; exit 1"), ("sysctl", 'test "$2" = kern.willshutdown && echo 1')],
    ids=["systemd", "as macOS answers"],
)
def test_after_a_shutdown_the_watcher_goes_on_with_it(world, program, answer):
    world.write({f"bin/{program}": f"#!/bin/sh\n{answer}"}, world.folder)
    (world.folder / "bin" / program).chmod(0o755)
    script = f'{COUNTED}; test -e ../restarted || exec sleep 310; echo "$OWN" > whole'
    own = {"PATH": f"{world.folder / 'bin'}:{world.env['PATH']}", "OWN": "its own"}
    supervisor = world.spawn([SAFEPARK, *line(script, "--gate", "tests")], own)
    until(lambda: rounds(world))
    for watcher in until(lambda: world.processes("safepark.watcher")):
        watcher.send_signal(signal.SIGSTOP)
    supervisor.terminate(), supervisor.wait()
    world.end_processes()
    assert world.run().running_loop
    (world.folder / "restarted").touch()
    world.cli("list")
    assert (reaches(world, "finished").verdict, rounds(world)) == ("proven", 2)
    assert (world.workspace / "whole").read_text() == "its own\n"


def left_waiting_for_review(world):
    """Its agent has been woken by the first of two waiters, and has ended its turn again."""
    waits = [
        ("register_waiter", {"operation": name, "condition": {"kind": "signal", "target": name}, "on_wake": "go on"})
        for name in ("ci", "review")
    ]
    agent = StandIn(world, waits, [], [WHOLE])
    supervisor = world.spawn([SAFEPARK, *line(CLAUDE, "--gate", "tests")])
    until(lambda: agent.replies and world.run().loop.rounds)
    world.signal(name="ci")
    until(lambda: world.run().loop.rounds == 2)
    return agent, supervisor


@pytest.mark.slow
def test_a_new_supervisor_waits_for_what_the_old_one_waited_for(world):
    agent, supervisor = left_waiting_for_review(world)
    supervisor.kill()
    log = world.home / "logs" / "run-r.log"
    until(lambda: log.exists() and log.read_text())
    assert world.run().supervision.launches == 2
    world.signal(name="review")
    assert (reaches(world, "finished").verdict, len(agent.launches)) == ("proven", 3)


@pytest.mark.slow
def test_it_goes_on_once_the_last_waiter_is_cancelled(world):
    agent, supervisor = left_waiting_for_review(world)
    (waiter_id,) = world.run().waiters
    ok(world.agent().call("cancel_waiter", waiter_id=waiter_id, attempt=1))
    assert (reaches(world, "finished").verdict, supervisor.wait(), len(agent.launches)) == ("proven", 0, 3)


@pytest.mark.slow
def test_a_supervisor_that_keeps_dying_is_not_replaced_for_ever(world):
    world.spawn([SAFEPARK, *line(f"{COUNTED}; exec sleep 311", "--restart-limit", "2")])
    for count in (1, 2):
        until(lambda: rounds(world) == count)  # noqa: B023
        assert len(until(lambda: [each for each in world.processes() if each.name() == "sleep"])) == 1
        os.kill(pid_of(world.run().owner.process), signal.SIGKILL)
    reaches(world, "parked")
    assert "Its supervisor died 2 times" in need(world) and not world.processes("sleep 311")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--until-done", "--gate", "tets"], "no gate and no program named tets"),
        (["--until-done", "--deadline", "2020-01-01T00:00:00Z"], "already passed"),
        (["--until-done", "--deadline", "soon"], "--deadline"),
        (["--until-done", "--deadline", "25:00"], "--deadline"),
        (["--gate", "tests"], "--until-done"),
    ],
)
def test_wrong_terms_are_refused_before_anything_runs(world, options, told):
    assert told in world.cli("run", *options, "--", "sh", "-c", COUNTED, status=1).stderr
    assert rounds(world) == 0 and "No runs" in world.cli("list").stdout


def test_a_client_that_would_stay_open_is_refused(world):
    StandIn(world)
    assert "headless form" in world.cli(*line(["claude", "migrate"]), status=1, answer="").stderr
