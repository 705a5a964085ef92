"""SIGKILL at every step and at random: quick here, and 1,000 times on each database under `make soak`."""

import itertools
import os
import random
import signal
import sys
from contextlib import closing, suppress
from datetime import timedelta

import psutil
import pytest

from harness import alive, ok, parking, until
from nursery import Nursery
from safepark import markers
from safepark.core import reactions
from safepark.host.scene.identity import is_alive, signal_process
from safepark.operations.audit import verify_log
from safepark.supervision import keeper
from safepark_server.wire import WireError

KILLS = 1000 if "SAFEPARK_TEST_SOAK" in os.environ else 30
ACTION = {"pay": 1}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


class Storm:
    def __init__(self, world):
        self.world, self.nursery, self.random = world, Nursery(world), random.Random(7)
        self.kills = {"server": 0, "watcher": 0, "keeper": 0}

    def fate(self, tries, steps):
        """A step to die at, or a moment. It recedes with each try, so that the work gets done in the end."""
        if self.random.random() < 0.3:
            return {"seconds": self.random.uniform(0, 0.005 * 2**tries)}
        return {"step": self.random.randint(1, steps) + tries * steps // 5}

    def call(self, tool, steps=3, **arguments):
        for tries in itertools.count():
            try:
                with self.nursery.fork("server", **self.fate(tries, steps)) as server:
                    return server.call(tool, **arguments)
            except WireError:
                self.kills["server"] += 1
        raise AssertionError

    def watch_until(self, happened):
        for tries in itertools.count():
            with closing(self.nursery.fork("watcher", **self.fate(tries, 8))) as watcher:
                until(lambda: happened() or not is_alive(watcher.identity))
                signal_process(watcher.identity, signal.SIGKILL)
                until(lambda: not is_alive(watcher.identity))
            self.kills["watcher"] += 1
            if happened():
                return

    def start_job(self, run_id):
        tag = markers.limit_tag(str(self.world.home), run_id)
        job = "trap '' TERM; setsid env -i sleep 300 & echo $$ $!; exec sleep 300"
        with open(os.devnull, "w") as report:
            job_keeper = self.world.spawn(
                [sys.executable, "-S", keeper.__file__, report.fileno(), tag, "sh", "-c", job],
                {"SAFEPARK_RUN": run_id},
                pass_fds=[report.fileno()],
            )
        pids = list(map(int, job_keeper.stdout.readline().split()))
        if self.random.random() < 0.5:
            job_keeper.kill()
            self.kills["keeper"] += 1
        return pids

    def live_through(self, run_id):
        world, run = self.world, {"run_id": run_id}
        ok(self.call("start_run", objective="x", **run))
        ok(self.call("record_progress", done=["step"], **run))
        request_id = ok(self.call("request_approval", question="?", action=ACTION, **run))["request_id"]
        world.decide(request_id)
        claims = [self.call("claim_action", request_id=request_id, action=ACTION, **run) for _ in range(2)]
        assert claims[1]["code"] == "already_claimed" == claims[0].get("code", "already_claimed")

        world.write({"work": run_id})
        # Killed between recording a gate's start and letting it go, the server reports that the gate never ran.
        while (sealed := self.call("seal_artifact", 16, path="work", gate="tests", **run)).get("code") == "gate_failed":
            assert "interrupted" in sealed["message"]
        ok(self.call("verify_seal", seal_id=sealed["seal_id"]))

        pids = self.start_job(run_id)
        assert ok(self.call("park_run", 40, **parking(**run)))["scene"]["verdict"] == "clean"
        assert not any(map(alive, pids))
        world.signal(run_id)
        self.watch_until((wakes := world.folder / f"wakes-{run_id}").exists)
        resumed = ok(self.call("resume_run", claim="mine", **run))
        assert (resumed["attempt"], self.call("resume_run", claim="rival", **run)["code"]) == (2, "already_resumed")
        assert ok(self.call("finish_run", attempt=2, outcome="succeeded", summary="done", **run))["verdict"] == "proven"

        events = world.events(run_id)
        for once in (
            "progress_recorded",
            "request_raised",
            "action_claimed",
            "sealed",
            "stop_decided",
            "parked",
            "wake_recorded",
            "resumed",
            "finished",
        ):
            assert events.count(once) == 1, once
        assert [until(file.read_text) for file in (wakes, world.folder / f"gates-{run_id}")] == ["once\n"] * 2
        for woken in world.processes("sleep 301"):
            woken.kill()


def is_frozen(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED
    return False


def test_kills_lose_nothing_and_double_nothing(either, monkeypatch):
    monkeypatch.setattr(reactions, "HEAD_START", timedelta())
    wake = {"command": ["sh", "-c", "echo once >> ../wakes-$SAFEPARK_WAKE_RUN; exec sleep 301"], "retry_seconds": 0}
    either.configure(
        wake=wake,
        gates={"tests": {"command": ["sh", "-c", "echo once >> ../gates-$SAFEPARK_RUN"]}},
        stop_grace_seconds=0.05,
    )
    bystander = either.python("for n in (signal.SIGTERM, signal.SIGCONT): signal.signal(n, lambda *_: os._exit(1))")
    storm, numbers = Storm(either), itertools.count()
    while sum(storm.kills.values()) < KILLS or not all(storm.kills.values()):
        storm.live_through(f"r{next(numbers)}")
    print(f"{storm.kills} over {next(numbers)} runs")
    assert bystander.poll() is None
    assert list(filter(is_frozen, either.processes())) == []
    assert either.do(verify_log).problems == []


def test_a_server_killed_mid_freeze_strands_nobody(world):
    world.started()
    jobs = [world.python("", {"SAFEPARK_RUN": "r"}) for _ in range(2)]
    world.engine.keys.require_private()
    with pytest.raises(WireError), Nursery(world).fork("server", step=6, real_watcher=True) as server:
        server.call("park_run", run_id="r", **parking())
    assert psutil.Process(jobs[1].pid).status() == psutil.STATUS_STOPPED
    until(lambda: world.run().state == "parked")
    assert [job.wait() for job in jobs] == [-signal.SIGTERM] * 2
