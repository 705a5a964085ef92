import json
import os
import plistlib
import shlex
import shutil
import signal
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest

import safepark
from harness import ASKING, DECISION, SAFEPARK, SIGNAL, TALK, alive, ok, parking, until
from safepark.host.processes.identity import pid_of
from safepark.host.watcher_launch import running_watcher
from web_service import Service

FILE = {"kind": "file", "target": "out"}


def wait(agent, condition=SIGNAL, operation="ci"):
    return ok(agent.call("register_waiter", run_id="r", operation=operation, condition=condition, on_wake="merge"))


def wakes(world):
    file = world.folder / "wakes"
    return file.read_text().count("[safepark wake]") if file.exists() else 0


def set_wake_command(world, then=":", **more):
    world.configure(wake={"command": ["sh", "-c", f"(pwd; cat) > ../wake; cat ../wake >> ../wakes; {then}"], **more})


def watcher_pid(world):
    return pid_of(until(lambda: running_watcher(world.home, "local")).process)


@pytest.mark.slow
def test_the_wake_comes_once_after_client_server_and_watcher_have_died(world):
    set_wake_command(world, "sleep 300")
    world.started()
    server = world.server(CLAUDE_CODE_SESSION_ID=TALK, SAFEPARK_RUN="r")
    assert wait(server, FILE)["wake"] == {"autonomous": True, "route": "command"}
    server.process.kill()
    (watcher,) = until(lambda: world.processes("safepark.watcher"))
    assert not {"CLAUDE_CODE_SESSION_ID", "SAFEPARK_RUN"} & set(watcher.environ())
    watcher.kill(), watcher.wait()
    world.write({"out": ""})
    world.cli("list")
    until(lambda: wakes(world))
    assert (world.folder / "wakes").read_text().startswith(f"{world.workspace}\n[safepark wake]")
    assert "merge" in (world.folder / "wakes").read_text()
    ok(world.agent().call("resume_run", run_id="r"))
    until(lambda: not world.processes("safepark.watcher"))
    assert wakes(world) == 1


@pytest.mark.slow
def test_many_commands_start_one_watcher_and_an_upgrade_replaces_it(world):
    wait(world.started())
    for each in [world.spawn([SAFEPARK, "list"]) for _ in range(6)]:
        each.wait()
    old = watcher_pid(world)
    assert [each.pid for each in world.processes("safepark.watcher")] == [old]
    newer = world.folder / "newer"
    shutil.copytree(Path(safepark.__file__).parent, newer / "safepark")
    (newer / "safepark/__init__.py").write_text('__version__ = "99.0"')
    world.cli("list", PYTHONPATH=str(newer))
    until(lambda: not alive(old))
    new = watcher_pid(world)
    world.cli("list")
    assert (watcher_pid(world), running_watcher(world.home, "local").version) == (new, "99.0")


@pytest.mark.slow
def test_a_slow_probe_delays_no_other(world):
    service, release = Service(world.cleanup), threading.Event()
    world.cleanup.callback(release.set)
    agent = world.started()
    wait(agent, {"kind": "http", "target": service.url}, "slow"), wait(agent, FILE)
    service.pages["/"] = lambda _: (release.wait(), (200, {}))[1]
    world.cli("list")
    until(lambda: len(service.requests) == 2)
    world.write({"out": ""})
    until(lambda: world.run().wake)
    assert world.show()["waiters"][0]["schedule"]["checks_made"] == 1


@pytest.mark.slow
def test_a_wake_is_retried_only_after_its_command_has_ended_and_up_to_the_cap(world):
    set_wake_command(world, "until rm ../leave 2>/dev/null; do sleep 0.02; done", max_per_run=2, retry_seconds=100)
    wait(world.started())
    world.signal()

    def let_it_end():
        process = pid_of(world.run().wake.process)
        (world.folder / "leave").touch()
        until(lambda: not alive(process))
        world.later(seconds=2)

    world.later(seconds=2), world.later(hours=1)
    assert world.run().wakes_sent == 1
    let_it_end()
    world.later(seconds=50)
    assert world.run().wakes_sent == 1
    world.later(seconds=51)
    let_it_end()
    world.later(hours=1)
    assert wakes(world) == 2
    assert "wakes are used up" in world.show()["needs"][0]["what"]


def test_a_blocked_wait_takes_the_wake_from_the_command(world):
    set_wake_command(world)
    agent = world.started()
    wait(agent)
    world.signal()
    assert agent.call("wait_for_run", run_id="r")["settled"]
    world.later(seconds=30)
    ok(agent.call("resume_run"))
    world.later(hours=1)
    assert "wake_sent" not in world.events()


def test_waking_into_the_same_limit_again_and_again_backs_off(world):
    service = Service(world.cleanup)
    service.pages["/"] = (200, {})
    world.configure(wake={"webhook": service.url, "retry_seconds": 100})
    agent, delays = world.started(), []
    for _ in range(5):
        wait(agent)
        world.signal()
        delays.append(int((world.run().wake.due_at - world.run().wake.at).total_seconds()))
        world.later(minutes=5)
        ok(agent.call("resume_run"))
    assert delays == [1, 1, 1, 101, 201]
    assert len({json.loads(each.body)["wake_id"] for each in service.requests}) == len(service.requests) == 5


def test_a_failed_webhook_is_retried_under_the_same_id(world):
    service = Service(world.cleanup)
    world.configure(wake={"webhook": service.url})
    ok(world.started().call("park_run", **parking()))
    world.signal()
    world.later(seconds=2)
    service.pages["/"] = (200, {})
    world.later(seconds=11), world.later(minutes=1)
    first, second = (json.loads(each.body) for each in service.requests)
    assert first["wake_id"] == second["wake_id"] and "rerun the migration" in second["text"]


def test_a_person_is_told_once_when_a_run_needs_them(world):
    service = Service(world.cleanup)
    service.pages["/"] = (200, {})
    world.configure(notify={"webhook": service.url, "command": ["sh", "-c", "cat >> ../notices"]})
    wait(world.started("r"))
    request_id = world.started("asks").call("park_run", **parking(DECISION, **ASKING))["request_id"]
    world.later(seconds=2), world.later(hours=1)
    (notice,) = map(json.loads, (world.folder / "notices").read_text().splitlines())
    assert f"safepark approve {request_id}" in notice["text"]
    assert [json.loads(each.body) for each in service.requests] == [notice]


def test_the_systemd_unit_runs_a_watcher_that_serves(world):
    unit = world.cli("watcher", "--systemd-unit").stdout
    assert f'ExecStart="{SAFEPARK}" "watcher"' in unit and str(world.home) in unit
    world.spawn([SAFEPARK, "watcher"])
    wait(world.started(), {"kind": "time", "target": "1s"})
    until(lambda: world.run().wake)


def test_the_launchd_agent_runs_a_watcher_that_serves(world):
    agent = plistlib.loads(world.cli("watcher", "--launchd-agent").stdout.encode())
    assert agent["KeepAlive"] and agent["AbandonProcessGroup"] and agent["ProcessType"] == "Interactive"
    world.spawn(agent["ProgramArguments"], {"SAFEPARK_HOME": "/nowhere"} | agent["EnvironmentVariables"])
    wait(world.started(), {"kind": "time", "target": "1s"})
    until(lambda: world.run().wake)


def test_the_scheduled_task_names_its_home_since_it_can_set_no_variable(world):
    awkward = world.folder / "R&D <é>"
    task = world.cli("watcher", "--scheduled-task", SAFEPARK_HOME=str(awkward)).stdout
    arguments = shlex.split(ElementTree.fromstring(task).findtext(".//{*}Arguments"))
    assert task.isascii() and arguments == ["--headless", SAFEPARK, "watcher", "--home", str(awkward)]
    world.spawn([*arguments[1:-1], world.home], {"SAFEPARK_HOME": str(awkward)})
    wait(world.started(), {"kind": "time", "target": "1s"})
    until(lambda: world.run().wake)


def test_a_second_waiter_starts_no_agent_beside_the_one_at_work(world):
    set_wake_command(world, "exec sleep 300")
    agent = world.started()
    wait(agent), wait(agent, FILE, "build")
    world.signal(), world.later(seconds=2)
    ok(agent.call("resume_run"))
    world.write({"out": ""}), world.later(seconds=3), world.later(minutes=1)
    assert world.run().wakes_sent == 1
    until(lambda: wakes(world)), world.end_processes()
    until(lambda: world.later(minutes=1) or wakes(world) == 2)


@pytest.mark.slow
def test_a_connected_server_brings_back_a_watcher_that_was_killed(world):
    set_wake_command(world, "sleep 300")
    world.started()
    wait(world.server(), FILE)
    os.kill(watcher_pid(world), signal.SIGKILL)
    world.write({"out": ""})
    until(lambda: wakes(world))


@pytest.mark.slow
@pytest.mark.parametrize("whole_home", [True, False])
def test_the_wake_comes_when_the_store_is_put_back_under_the_watcher(world, whole_home):
    set_wake_command(world, "sleep 300")
    server, backup = world.server(), world.folder / "backup"
    ok(server.call("start_run", run_id="r", objective="x"))
    wait(server, FILE)
    watcher = watcher_pid(world)
    until(lambda: json.loads(server.read("safepark://runs/r"))["waiters"][0]["schedule"]["checks_made"] > 1)
    shutil.copytree(world.home, backup, ignore=shutil.ignore_patterns("safepark.db*"))
    with closing(sqlite3.connect(world.home / "safepark.db")) as live:
        live.execute("VACUUM INTO ?", [str(backup / "safepark.db")])
    ok(server.call("start_run", run_id="since", objective="x"))
    if whole_home:
        world.home.rename(world.folder / "lost"), backup.rename(world.home)
    else:
        for file in world.home.glob("safepark.db*"):
            file.unlink()
        (backup / "safepark.db").rename(world.home / "safepark.db")
    world.write({"out": ""})
    until(lambda: wakes(world))
    assert [each["run_id"] for each in server.call("list_runs")["runs"]] == ["r"]
    ok(server.call("resume_run", run_id="r"))
    assert (world.run().state, wakes(world), watcher_pid(world)) == ("active", 1, watcher)


@pytest.mark.slow
@pytest.mark.parametrize("met_before", [False, True])
def test_a_clock_set_back_while_no_watcher_runs_delays_no_wake(world, met_before):
    set_wake_command(world, "sleep 300")
    world.clock.shift = timedelta(hours=1)
    wait(world.started(), SIGNAL if met_before else FILE)
    world.signal(), world.write({"out": ""})
    world.cli("list")  # its watcher goes by the real clock
    until(lambda: wakes(world))


@pytest.mark.parametrize(("days", "woken"), [(1, 1), (8, 0)])
def test_a_route_that_is_set_within_a_week_of_the_news_still_fires(world, days, woken):
    wait(world.started())
    world.signal(), world.later(days=days)
    assert "no wake route" in world.show()["needs"][0]["what"]
    set_wake_command(world, "sleep 300")
    world.later(seconds=10)
    assert (world.run().wakes_sent, len(world.show()["needs"])) == (woken, 1 - woken)


@pytest.mark.slow
def test_a_waiter_that_is_changed_to_a_probe_of_the_network_takes_that_lane(world):
    agent, service = world.started(), Service(world.cleanup)
    service.pages["*"] = (503, {})
    wait(agent, FILE), wait(agent, {"kind": "http", "target": service.url})
    assert [row[0] for row in world.do(lambda engine: engine.database.fetch("SELECT kind FROM watches"))] == [
        "network waiter"
    ]
