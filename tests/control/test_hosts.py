"""Two hosts on one PostgreSQL."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from socket import getaddrinfo as lookup
from unittest import mock

import pytest

from harness import PERSON, SAFEPARK, SIGNAL, World, ok, parking, refused, until
from hook_events import Talk
from safepark.control.decide import answer_question
from safepark.upkeep.audit import verify_log
from safepark.upkeep.restore import restore_work
from safepark.watcher.notify import announce_silent_hosts
from team import Site


@pytest.fixture
def hosts(postgres, world):
    other = World(world.folder / "other")
    world.cleanup.callback(other.close)
    url = postgres.new_database()
    for name, host in (("a", world), ("b", other)):
        host.configure(database_url=url, host=name, gates={"tests": {"command": ["true"]}})
    return world, other


def test_a_run_parked_on_one_host_resumes_on_another(hosts):
    here, there = hosts
    here.commit({"committed": "1"}), here.write({"loose": "2"})
    agent = here.started()
    seal_id = ok(agent.call("seal_artifact", path=".", gate="tests"))["seal_id"]
    ok(agent.call("park_run", **parking()))
    shutil.rmtree(here.workspace)
    there.signal()
    assert there.do(restore_work, "r", there.workspace).files == 2
    successor = there.agent()
    resumed = ok(successor.call("resume_run", run_id="r", workspace=str(there.workspace)))
    assert resumed["drift"]["modified"] == resumed["drift"]["removed"] == [] and "not trusted" in resumed["broken"][0]
    refused(agent.call("record_progress", run_id="r", note="late"), "stale_attempt")
    there.cli("trust", "a")
    ok(successor.call("verify_seal", seal_id=seal_id))
    assert there.do(verify_log).problems == []


def test_local_probes_run_only_on_their_host_and_its_silence_shows(hosts):
    here, there = hosts
    agent = here.started()
    for name, condition in {
        "file": {"kind": "file", "target": "out"},
        "timer": {"kind": "time", "target": "1m"},
    }.items():
        ok(agent.call("register_waiter", operation=name, condition=condition, on_wake="go"))
    here.write({"out": ""})
    assert there.read("safepark://inbox")["silent_hosts"] == []
    there.later(minutes=5)
    assert [each.operation for each in there.run().fired_waiters] == ["timer"]
    assert there.read("safepark://inbox")["silent_hosts"][0]["host"] == "a"
    here.later(minutes=5)
    assert len(here.run().fired_waiters) == 2


@pytest.mark.slow
def test_another_host_tells_once_of_each_silence(hosts):
    here, there = hosts
    there.configure(notify={"command": ["sh", "-c", "test -e works && cat >> notices"]})
    condition, notices = {"kind": "file", "target": "out"}, there.home / "notices"
    ok(here.started().call("register_waiter", operation="file", condition=condition, on_wake="go"))
    assert there.do(lambda engine: engine.needs_a_watcher())
    there.later(minutes=5), there.do(announce_silent_hosts), (there.home / "works").touch()
    there.do(announce_silent_hosts), there.do(announce_silent_hosts)
    assert notices.read_text().count("host a is silent") == 1
    there.do(lambda engine: engine.database.write("UPDATE hosts SET seen_at = seen_at - 100 WHERE host = 'a'"))
    there.spawn([SAFEPARK, "watcher"])
    until(lambda: notices.read_text().count("host a is silent") == 2)


def test_a_notice_follows_the_settings_of_the_runs_host(hosts):
    here, there = hosts
    here.configure(notify={"command": ["sh", "-c", "cat >> notices"]})
    ok(here.started().call("park_run", **parking()))
    here.later(seconds=2), there.signal(), there.later(seconds=2)
    assert (there.show()["needs"], len(there.show()["pending"])) == ([], 1)
    here.later(seconds=2), here.later(seconds=2)
    assert "no wake route" in (here.home / "notices").read_text().splitlines()[1]
    assert (there.show()["pending"], there.show()["needs"][0]["action"]) == ([], "resume")


def test_a_change_that_is_accepted_on_another_host_renews_the_verdict_at_once(hosts):
    here, there = hosts
    here.configure(gates={"tests": {"command": ["true"], "protect": ["test"]}})
    here.write({"test": "1"})
    agent = here.started()
    here.write({"test": "2"})
    request_id = agent.call("seal_artifact", path=".", gate="tests")["request_id"]
    ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))
    there.decide(request_id)
    assert (there.run().verdict, there.show()["pending"]) == ("unbroken", [])


def test_a_host_that_may_not_probe_leaves_that_to_the_runs_own(hosts):
    here, there = hosts
    here.configure(allow_hosts=["ci.example.invalid"])
    condition = {"kind": "port", "target": "ci.example.invalid:1"}
    with mock.patch(
        "socket.getaddrinfo", side_effect=lambda host, *more, **options: lookup("127.0.0.1", *more, **options)
    ):
        ok(here.started().call("register_waiter", operation="x", condition=condition, on_wake="go"))
    there.later(minutes=1), there.later(minutes=1)
    assert there.run().fired_waiters == [] and there.do(lambda engine: engine.watches.next_due()) is None


@pytest.mark.slow
def test_each_due_watch_goes_to_one_host(hosts):
    for number in range(40):
        ok(
            hosts[0]
            .started(f"r{number}")
            .call("register_waiter", operation="x", condition={"kind": "time", "target": "1m"}, on_wake="go")
        )
    moment = hosts[0].clock.now().replace(year=2100)
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda host: host.do(lambda engine: engine.watches.lease_due(moment, 30)), hosts)
    assert len({each.watch_id for each in first + second}) == len(first + second) == 40


@pytest.mark.slow
def test_a_restart_under_load_loses_nothing_acknowledged(postgres, hosts):
    world, done = hosts[0], threading.Event()
    ok(world.started("w").call("register_waiter", operation="x", condition=SIGNAL, on_wake="go"))
    blocked = world.spawn([SAFEPARK, "wait", "w"])
    world.started()
    acknowledged, refusals = [], []

    def load(server):
        for number in range(100_000):
            result = server.call("record_progress", run_id="r", note=(note := f"{id(server)} {number}"))
            acknowledged.append(note) if result["ok"] else refusals.append(result)
            if done.is_set():
                return

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, world.server()) for _ in range(2)]
        try:
            until(lambda: len(acknowledged) > 50)
            postgres.crash()
            until(lambda: refusals)
            postgres.start()
            before = len(acknowledged)
            until(lambda: len(acknowledged) > before + 50)
        finally:
            done.set()
    assert [each.result() for each in loads] == [None, None]
    assert {(each["code"], each["retryable"]) for each in refusals} == {("store_unavailable", True)}
    assert set(acknowledged) <= {
        each.data.get("note") for each in world.do(lambda engine: engine.log.events("r", limit=10**6))
    }
    world.signal("w")
    assert blocked.wait() == 0 and world.do(verify_log).problems == []


def test_asyncpg_is_imported_only_for_postgres(world):
    assert "asyncpg" not in world.cli("list", PYTHONPROFILEIMPORTTIME="1").stderr
    world.configure(database_url="postgresql://me:hunter2@127.0.0.1:1/db")
    message = world.cli("list", status=1).stderr
    assert "cannot be used" in message and "hunter2" not in message


@pytest.mark.slow
def test_an_answer_on_another_host_wakes_an_agent_that_has_ended_its_turn(hosts):
    here, there = hosts
    talk = Talk(here, CLAUDE_CODE_ENTRYPOINT="cli").started()
    request_id = ok(talk.call("ask_person", question="Which host?"))["request_id"]
    talk.hook("Stop", last_assistant_message="I have asked.")
    there.do(answer_question, request_id, "db2", PERSON)
    here.later(seconds=1)
    until(lambda: here.run().wake)


@pytest.mark.slow
def test_a_tokens_run_with_no_workspace_parks_and_goes_on_through_any_hosts_server(hosts):
    here, there = hosts
    agent = Site(here).agent("a")
    elsewhere = agent.at(Site(there))
    ok(agent.call("start_run", run_id="r", objective="x"))
    ok(elsewhere.call("park_run", **parking()))
    assert there.run().park.scene.verdict == "unverified"
    there.signal()
    ok(elsewhere.call("resume_run"))
    assert there.run().host == "b"


@pytest.mark.slow
def test_a_finish_through_another_hosts_server_still_lists_what_is_left_running(hosts):
    here, there = hosts
    agent = Site(here).agent("a")
    ok(agent.call("start_run", run_id="r", objective="x", workspace="."))
    here.spawn([SAFEPARK, "exec", "--run", "r", "--", "sh", "-c", "touch began; exec sleep 555"])
    until((here.workspace / "began").exists)
    ok(agent.at(Site(there)).call("finish_run", run_id="r", outcome="succeeded", summary="done"))
    until(lambda: any("sleep 555" in line for line in there.run().left_running))
