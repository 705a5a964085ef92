"""Backups and the way back, and what keeps the home small."""

import os
import stat
import subprocess
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from harness import SAFEPARK, World, ok, parking, until
from safepark.home.locks import try_lock
from safepark.home.notes import Current, Session, Told, read_note, write_note
from safepark.host.processes.identity import identify
from safepark.upkeep.audit import rebuild, verify_log
from safepark.upkeep.gc import collect_garbage


@pytest.mark.slow
def test_a_backup_that_is_made_while_runs_work_comes_back_whole(either, database_settings, request):
    world, backup = either, either.folder / "night.tar.gz"
    world.configure(gates={"tests": {"command": ["true"]}})
    world.write({"draft": "only here", "judge/run.sh": "#!"})
    (world.workspace / "judge/link").symlink_to("run.sh")
    agent = world.started()
    ok(agent.call("freeze_instrument", run_id="r", name="judge", path="judge"))
    seal_id = ok(agent.call("seal_artifact", run_id="r", path=".", gate={"name": "tests"}))["seal_id"]
    ok(agent.call("park_run", **parking()))
    busy, done = world.started("busy", workspace=False), threading.Event()
    writer = threading.Thread(
        target=lambda: [
            busy.call("record_progress", run_id="busy", note=os.urandom(4).hex()) for _ in iter(done.is_set, True)
        ]
    )
    writer.start()
    programs = Path(request.getfixturevalue("program")("postgres")) if database_settings else world.folder
    try:
        world.cli("backup", backup, PATH=f"{programs}:{os.environ['PATH']}")
    finally:
        done.set(), writer.join()
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "never overwrites" in world.cli("backup", backup, status=1).stderr

    new = World(world.folder / "new")
    world.cleanup.callback(new.close)
    subprocess.run(["tar", "-xf", backup, "-C", new.home], check=True)
    if database_settings:
        url = request.getfixturevalue("postgres").new_database()
        subprocess.run(
            [programs / "pg_restore", "--no-owner", "--dbname", url, new.home / "safepark.pgdump"], check=True
        )
        new.configure(**world.settings | {"database_url": url})
    else:
        assert new.do(lambda engine: engine.database.fetch("PRAGMA journal_mode")) == [("wal",)]
    assert new.do(verify_log).problems == []
    new.cli("verify", seal_id)
    new.cli("restore", "r", "--into", new.workspace)
    assert (new.workspace / "draft").read_text() == "only here"
    new.signal()
    resumed = ok(new.agent().call("resume_run", run_id="r"))
    assert (resumed["attempt"], resumed.get("broken")) == (2, None)


@pytest.mark.parametrize(("file", "cause"), [("nowhere/b.tar", "no folder"), ("../home/keys/b.tar", "part of what")])
def test_a_backup_to_a_bad_place_is_refused(world, file, cause):
    ok(world.started().call("park_run", **parking()))
    assert cause in world.cli("backup", file, status=1).stderr


def test_a_rebuild_does_not_take_a_log_that_has_lost_its_end(either):
    ok(either.started().call("park_run", **parking()))
    either.do(lambda engine: engine.database.write("DELETE FROM events WHERE seq > 2"))
    for audit in (either.do(rebuild), either.do(verify_log)):
        assert "events were lost" in audit.problems[0]
    assert either.run().state == "parked"


def test_gc_clears_what_no_live_run_or_process_needs(world):
    home, me = str(world.home), identify(os.getpid())
    for run_id in ("old", "live"):
        agent = world.started(run_id)
        world.cli("exec", "--run", run_id, "--", "true")
        world.write(
            {f"logs/run-{run_id}.log": "x", f"logs/wake-{run_id}.log.1": "x", f"launches/{run_id}.json": "{}"},
            world.home,
        )
        try_lock(world.home, f"scene-{run_id}").release()
        if run_id == "old":
            ok(agent.call("finish_run", run_id="old", outcome="failed", summary="x"))
    write_note(home, "closed", Session("closed", process="boot/1/1"))
    write_note(home, "closed", Told(["polling"]))
    write_note(home, "open", Session("open", process=me))
    write_note(home, me, Current("open", "claude-code"))
    held = try_lock(world.home, "held")

    def left():
        return {str(each.relative_to(world.home)) for each in world.home.glob("*/*")}

    month, before = timedelta(days=30), left()
    assert world.do(collect_garbage, month, False).files == 0
    world.later(days=31)
    assert world.do(collect_garbage, month, True).files > 0
    assert left() >= before
    world.do(collect_garbage, month, False)
    assert not [name for name in left() if "old" in name.partition("/")[2] or "closed" in name or "scene-" in name]
    assert {"logs/run-live.log", "launches/live.json", "locks/held"} <= left()
    assert len(list(world.home.glob("exits/*.ended"))) == 1
    assert read_note(home, Session, "open") and read_note(home, Current, me)
    assert try_lock(world.home, "held") is None
    held.release()


def test_a_log_that_is_being_written_is_capped_and_keeps_its_end(world):
    (log := world.home / "logs/run-r.log").parent.mkdir()
    with open(log, "ab", buffering=0) as output:
        world.spawn([SAFEPARK, "watcher"])
        output.write(b"x" * 3_000_000 + b"last words\n")
        older = Path(f"{log}.1")
        until(older.exists)
        output.write(b"more\n")
    assert (log.read_bytes(), older.stat().st_size) == (b"more\n", 1 << 20)
    assert older.read_bytes().endswith(b"last words\n")
