"""SIGKILL at every step and at random: quick here, and as often as you say under `make soak KILLS=N`."""

import itertools
import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta

import psutil
import pytest

from harness import ASKING, DECISION, SAFEPARK, alive, ok, parking, until
from nursery import Nursery
from open_conversation import OpenConversation
from safepark import markers
from safepark.core.model.conditions import Condition, Pinned
from safepark.core.model.run import Contract
from safepark.core.rules import reactions, schedule
from safepark.core.rules.needs import needs_of, untold
from safepark.core.rules.stops import stop_without_recovery
from safepark.home.files import read_hint
from safepark.host.processes.identity import is_alive, signal_process
from safepark.host.watcher_launch import WatcherRecord, record_path
from safepark.supervision import keeper
from safepark.upkeep.audit import verify_log
from safepark_server.wire import WireError

KILLS = int(os.environ.get("SAFEPARK_TEST_SOAK", 0)) // 2  # on each database; and one night of each kind at least
COUNTING_GATE = 'grep -qx $SAFEPARK_RUN work && echo once >> "$HOME/../gates-$SAFEPARK_RUN"'
ACTION = {"pay": 1}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


async def require_no_silence(engine, run_id):
    """A live run is worked on, or has a watch that will move it on, or needs a person who has been or will be told."""
    while True:
        run = await engine.log.find(run_id)
        watched = {kind for (kind,) in await engine.database.fetch("SELECT kind FROM watches WHERE run_id = ?", run_id)}
        if run == await engine.log.find(run_id):  # a supervisor may be writing
            break
    if run is None or run.state == "finished":
        return
    if needs_of(run):
        assert "notice" in watched or (run.told and not untold(run, finishes=False)), run
    elif not (run.state == "active" and run.owner.kind == "session"):  # the storm is its agent
        assert watched - {"notice"}, run


class Storm:
    def __init__(self, world):
        self.world, self.nursery, self.random = world, Nursery(world), random.Random(KILLS or 7)
        self.kills = Counter()
        self.live = []  # the runs of this night

    def has_killed(self, role):
        self.kills[role] += 1
        for run_id in self.live:
            self.world.do(require_no_silence, run_id)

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
                self.has_killed("server")
        raise AssertionError

    def watch_until(self, happened):
        for tries in itertools.count():
            with closing(self.nursery.fork("watcher", **self.fate(tries, 8))) as watcher:
                until(lambda: self.end_other_watcher(watcher) or happened() or not is_alive(watcher.identity))
                signal_process(watcher.identity, signal.SIGKILL)
                until(lambda: not is_alive(watcher.identity))
            if self.last_watcher() == watcher.identity:  # One that was still waiting for its turn does not count.
                self.has_killed("watcher")
            if happened():
                return

    def last_watcher(self):
        record = read_hint(record_path(self.world.home, self.world.engine.host), WatcherRecord)
        return record and record.process

    def end_other_watcher(self, doomed):
        """A supervisor starts one that is not doomed, and that would do all the work from then on."""
        if (other := self.last_watcher()) != doomed.identity and is_alive(other):
            signal_process(other, signal.SIGKILL)
            until(lambda: not is_alive(other))
            self.has_killed("watcher")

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
        if not self.kills["keeper"] or self.random.random() < 0.5:
            job_keeper.kill()
            self.has_killed("keeper")
        return pids

    def begin(self, *run_ids):
        self.live = run_ids
        return [{"run_id": each} for each in run_ids]

    def await_wakes(self, run_id, count=1):
        file = self.world.folder / f"wakes-{run_id}"
        self.watch_until(lambda: file.exists() and len(file.read_text().split()) >= count)

    def await_notice(self, words):
        file = self.world.folder / "notices"
        self.watch_until(lambda: file.exists() and words in file.read_text())

    def finish(self, run, attempt, once, wakes=1):
        ok(self.call("finish_run", attempt=attempt, outcome="succeeded", summary="done", **run))
        events = Counter(self.world.events(run["run_id"]))
        assert {name: events[name] for name in (*once, "finished")} == dict.fromkeys((*once, "finished"), 1)
        assert (self.world.folder / f"wakes-{run['run_id']}").read_text() == "once\n" * wakes

    def meet_an_outage(self, run_id):
        """The model API fails, and the client exits. So does the first agent that is woken, with its supervisor."""
        (run,), agent = self.begin(run_id), OpenConversation(self.world, headless=True)
        ok(agent.call("start_run", objective="x", workspace=str(self.world.workspace), **run))
        pids = self.start_job(run_id)
        agent.fail("overloaded"), agent.die(), self.has_killed("client")
        self.await_wakes(run_id)
        assert not any(map(alive, pids)) and self.world.run(run_id).park.scene.verdict == "clean"
        signal_process(self.world.run(run_id).wake.process, signal.SIGKILL)
        self.end_woken_agents(), self.has_killed("supervisor")
        self.await_wakes(run_id, 2)
        ok(self.call("resume_run", claim="mine", **run))
        self.finish(run, 2, ("api_failed", "stop_decided", "parked", "wake_recorded", "resumed"), wakes=2)

    def raise_a_child(self, run_id):
        """The child parks for a person's decision, which wakes its waiting parent too."""
        parent, child = self.begin(run_id, f"{run_id}-child")
        ok(self.call("start_run", objective="x", **parent))
        ok(self.call("start_run", objective="y", parent=run_id, **child))
        ok(self.call("register_waiter", operation="children", condition={"kind": "run"}, on_wake="look", **parent))
        pids = self.start_job(child["run_id"])
        request_id = ok(self.call("park_run", 40, **parking(DECISION, **ASKING, **child)))["request_id"]
        assert not any(map(alive, pids))
        self.await_notice(request_id), self.await_wakes(run_id)
        attempt = ok(self.call("resume_run", claim="mine", **parent))["attempt"]
        self.world.decide(request_id)
        self.await_wakes(child["run_id"])
        ok(self.call("resume_run", claim="mine", **child))
        self.finish(child, 2, ("request_raised", "stop_decided", "parked", "wake_recorded", "resumed"))
        self.finish(parent, attempt, ("waiter_fired", "wake_recorded"))

    def carry_a_loop(self, run_id):
        """Its first agent meets a limit, and the next needs a message. Its supervisors die at random moments."""
        world, folder = self.world, self.world.folder / run_id
        world.write({"a": "1"}, folder), self.begin(run_id)
        fallback = """sh -c 'grep -q "Use v2" "$SAFEPARK_BRIEF"'"""
        first = "until test -e told; do sleep 0.1; done; echo >> launches; echo quota; exit 1"
        line = ["run", "--id", run_id, "--until-done", "--restart-limit", "99", "--fallback", fallback]
        world.spawn([SAFEPARK, *line, "--", "sh", "-c", first], cwd=folder)
        until(lambda: (run := world.do(lambda engine: engine.log.find(run_id))) and run.supervision)
        world.cli("tell", run_id, "Use v2."), (folder / "told").touch()
        for tries in itertools.count():
            time.sleep(self.random.uniform(0, 0.1 * 2**tries))
            if (run := world.run(run_id)).state == "finished":
                break
            signal_process(run.owner.process, signal.SIGKILL), self.has_killed("supervisor")
            self.watch_until(lambda: (now := world.run(run_id)).owner != run.owner or now.state == "finished")
        events = Counter(world.events(run_id))
        once = ("agent_away", "recovery_taken", "message_sent", "messages_delivered", "finished")
        assert ([events[name] for name in once], run.outcome) == ([1] * len(once), "succeeded")

    def work_through_a_list(self, run_id):
        """Two of its tasks are at work at once. Its supervisors die at random moments."""
        world, folder, names = self.world, self.world.folder / run_id, ["one", "two", "three"]
        world.commit({"TODO.md": "".join(f"- [ ] {name}\n" for name in names)}, folder)
        self.begin(run_id, *(f"{run_id}-{number}" for number in (1, 2, 3)))
        line = ["night", "TODO.md", "--id", run_id, "--jobs", "2", "--restart-limit", "99", "--gate", "true"]
        world.spawn([SAFEPARK, *line, "--", "sh", "-c", 'echo done > "$SAFEPARK_TASK"'], cwd=folder)
        until(lambda: world.do(lambda engine: engine.log.find(run_id)))
        for tries in itertools.count():
            time.sleep(self.random.uniform(0, 1.5**tries))
            if (run := world.run(run_id)).state == "finished":
                break
            assert run.state == "active", world.cli("report", run_id).stdout
            signal_process(run.owner.process, signal.SIGKILL), self.has_killed("night")
            self.watch_until(lambda: (now := world.run(run_id)).owner != run.owner or now.state == "finished")
        log = world.git("log", "--format=%s", "--name-only", f"main..safepark/{run_id}", cwd=folder)
        assert Counter(log.split()) == {"TODO.md": 3, **dict.fromkeys(names, 2)}
        assert "[ ]" not in world.git("show", f"safepark/{run_id}:TODO.md", cwd=folder)
        assert [len(world.git(*each, cwd=folder).splitlines()) for each in (["branch"], ["worktree", "list"])] == [2, 1]

    def end_woken_agents(self):
        for woken in self.world.processes("sleep 301"):
            with suppress(psutil.NoSuchProcess):
                woken.kill()

    def live_through(self, run_id):
        world, (run,) = self.world, self.begin(run_id)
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
        self.await_wakes(run_id)
        resumed = ok(self.call("resume_run", claim="mine", **run))
        assert (resumed["attempt"], self.call("resume_run", claim="rival", **run)["code"]) == (2, "already_resumed")
        once = ("progress_recorded", "request_raised", "action_claimed", "sealed", "stop_decided", "parked")
        self.finish(run, 2, (*once, "wake_recorded", "resumed"))
        assert (world.run(run_id).verdict, (world.folder / f"gates-{run_id}").read_text()) == ("proven", "once\n")


def is_frozen(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED
    return False


@pytest.mark.slow
def test_kills_lose_nothing_and_double_nothing(either, monkeypatch):
    monkeypatch.setattr(reactions, "HEAD_START", timedelta())
    wake = {"command": ["sh", "-c", "echo once >> ../wakes-$SAFEPARK_WAKE_RUN; exec sleep 301"], "retry_seconds": 0}
    either.configure(
        wake=wake | {"max_per_run": 100},  # one that dies before it is let go counts too
        notify={"command": ["sh", "-c", 'cat >> "$0"', str(either.folder / "notices")]},
        gates={"tests": {"command": ["sh", "-c", COUNTING_GATE], "sandbox": False}},
        stop_grace_seconds=0.05,
        limits=[{"pattern": "quota", "wait": "1h"}],
    )
    bystander = either.python("for n in (signal.SIGTERM, signal.SIGCONT): signal.signal(n, lambda *_: os._exit(1))")
    storm, numbers = Storm(either), itertools.count()
    nights = (
        storm.live_through,
        storm.meet_an_outage,
        storm.raise_a_child,
        storm.carry_a_loop,
        storm.work_through_a_list,
    )
    either.write({".gitconfig": "[user]\nname = Person\nemail = person@example.invalid\n"}, either.user_home)
    while storm.kills.total() <= KILLS:
        for night in nights:
            night(f"r{next(numbers)}")
            storm.end_woken_agents()
    print(f"{storm.kills.total()} kills over {next(numbers)} nights: {dict(storm.kills)}")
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


def test_a_park_that_was_cut_short_is_finished_before_its_wake(world, monkeypatch):
    monkeypatch.setattr(schedule, "_STALLED_PARK_AFTER", timedelta(hours=1))  # so the wake comes first
    world.configure(wake={"command": ["sleep", "301"]})
    world.started()
    job = world.python("", {"SAFEPARK_RUN": "r"})

    async def decide_and_die(engine):
        async with engine.change("r") as draft:
            contract = Contract(when=[Pinned(spec=Condition(kind="signal", target="go"))])
            stop_without_recovery(draft, "the model API is down", by_server=True, contract=contract)

    world.do(decide_and_die), world.signal()
    until(lambda: world.later(seconds=2) or "wake_sent" in world.events())
    assert world.events()[-2:] == ["parked", "wake_sent"] and not alive(job.pid)
