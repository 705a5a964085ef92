"""One suite for both databases."""

import asyncio
import hashlib
import json
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from harness import ASKING, SAFEPARK, SIGNAL, ok, parking, refused
from safepark import text
from safepark.engine import open_engine
from safepark.masking import forms
from safepark.store import schema
from safepark.upkeep.audit import rebuild, verify_log


def sql(world, statement, *arguments):
    return [tuple(row) for row in world.do(lambda engine: engine.database.write(statement, *arguments))]


@pytest.fixture
def busy(either):
    agent = either.started()
    ok(agent.call("record_progress", run_id="r", note="tests fail"))
    ok(agent.call("park_run", **parking(**ASKING)))
    ok(either.started("w").call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    return either


@pytest.mark.slow
def test_eight_processes_start_on_a_new_store_at_once(either):
    runs = [either.spawn([SAFEPARK, "run", "--id", f"r{n}", "--", "true"]) for n in range(8)]
    assert [each.wait() for each in runs] == [0] * 8
    assert "8 runs" in either.cli("verify", "--log").stdout


def test_rebuilding_gives_the_same_state(busy):
    queries = ["* FROM runs", "* FROM refs", "* FROM requests", "watch_id, kind, host, revision FROM watches"]
    before = [sorted(sql(busy, f"SELECT {query}")) for query in queries]
    assert all(before)
    for table in ("runs", "refs", "requests", "watches"):
        sql(busy, f"DELETE FROM {table}")
    assert busy.do(verify_log).problems
    assert busy.do(rebuild).problems == []
    assert [sorted(sql(busy, f"SELECT {query}")) for query in queries] == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tampering", "named"),
    [
        ("UPDATE events SET body = replace(body, 'tests fail', 'tests pass')", "event 2 was altered"),
        ("DELETE FROM events WHERE seq = 2 AND run_id = 'r'", "chain breaks"),
        ("DELETE FROM events WHERE type = 'parked'", "differs from its log"),
        ("UPDATE events SET signature = NULL", "signature is missing"),
        ("UPDATE runs SET projection = replace(projection, 'tests fail', 'tests pass')", "differs from its log"),
    ],
)
def test_verify_names_what_was_tampered_with(busy, tampering, named):
    assert busy.do(verify_log).problems == []
    sql(busy, tampering)
    assert named in busy.do(verify_log).problems[0]


def test_a_chain_rewritten_whole_fails_at_its_signed_head(busy):
    previous = ""
    for seq, body in sql(busy, "SELECT seq, body FROM events WHERE run_id = 'r' ORDER BY seq"):
        body = json.dumps(json.loads(body.replace("tests fail", "tests pass")) | {"previous": previous})
        previous = hashlib.sha256(body.encode()).hexdigest()
        sql(busy, "UPDATE events SET body = ?, hash = ? WHERE run_id = 'r' AND seq = ?", body, previous, seq)
    assert "signature does not match" in busy.cli("verify", "--log", status=1).stderr
    assert busy.do(rebuild).problems


def test_a_newer_store_is_refused_and_left_alone(busy):
    shared = busy.engine.database.shared
    sql(busy, "INSERT INTO schema_version VALUES (99)" if shared else "PRAGMA user_version = 99")
    before = sql(busy, "SELECT * FROM events")
    assert "newer safepark" in busy.cli("signal", "r", "go", status=1).stderr
    assert sql(busy, "SELECT * FROM events") == before


@pytest.mark.slow
@pytest.mark.parametrize("command", ["doctor", "serve", "demo"])
def test_a_sqlite_that_is_too_old_is_refused_at_the_start(world, command):
    as_old = "import sqlite3\nsqlite3.sqlite_version, sqlite3.sqlite_version_info = '3.22.0', (3, 22, 0)"
    world.write({"sitecustomize.py": as_old})
    done = world.cli(command, status=1, PYTHONPATH=str(world.workspace))
    assert "SQLite 3.22.0, and safepark needs 3.24 or newer" in done.stdout + done.stderr


@pytest.mark.slow
def test_a_sqlite_without_json_functions_is_refused_at_the_start(world):
    without_json = """import sqlite3
class Connection(sqlite3.Connection):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.set_authorizer(lambda action, table, name, *_: sqlite3.SQLITE_DENY if name == "json_extract" else 0)
connect = sqlite3.connect
sqlite3.connect = lambda *arguments, **options: connect(*arguments, **options, factory=Connection)
"""
    world.write({"sitecustomize.py": without_json})
    assert "its JSON functions" in world.cli("doctor", status=1, PYTHONPATH=str(world.workspace)).stdout


def test_a_later_migration_is_applied_once_and_keeps_the_runs(busy, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["ALTER TABLE runs ADD COLUMN colour TEXT"]])

    async def reopen():
        async with open_engine(busy.home, watcher=False) as engine:
            return len(await engine.database.fetch("SELECT colour FROM runs"))

    assert [asyncio.run(reopen()), asyncio.run(reopen())] == [2, 2]


@pytest.mark.slow
def test_runs_and_traces_are_paged_without_gaps(either):
    agent = either.agent()
    for number in range(30):
        ok(agent.call("start_run", run_id=f"r{number}", objective="x"))
    first = agent.call("list_runs", state="Active")
    second = agent.call("list_runs", cursor=first["cursor"])
    assert [run["run_id"] for run in first["runs"] + second["runs"]] == [f"r{n}" for n in reversed(range(30))]
    refused(agent.call("list_runs", cursor="nonsense"), "invalid_input", "cursor")
    for number in range(230):
        agent.call("record_progress", run_id="r0", note=f"step {number}")
    page = either.read("trace", "r0")
    rest = either.read(page["next"])
    assert ([each["seq"] for each in page["events"] + rest["events"]], rest["next"]) == (list(range(1, 232)), None)


@pytest.mark.slow
def test_an_approved_action_is_claimed_once_across_processes(either):
    action = {"deploy": "v2", "replicas": 3}
    request_id = either.started().call("request_approval", run_id="r", question="?", action=action)["request_id"]
    either.decide(request_id)
    with ThreadPoolExecutor() as pool:
        results = pool.map(
            lambda server: server.call("claim_action", run_id="r", request_id=request_id, action=action),
            [either.server() for _ in range(3)],
        )
    assert sorted(each.get("code", "") for each in results) == ["", "already_claimed", "already_claimed"]


def test_sqlite_is_durable_and_private(world):
    (world.home / "config.toml").unlink()
    world.home.rmdir()
    world.write({"a": "x"})
    ok(world.started().call("park_run", **parking()))
    assert sql(world, "PRAGMA journal_mode") + sql(world, "PRAGMA synchronous") == [("wal",), (2,)]
    assert [path for path in [world.home, *world.home.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_new_secret_mask_leaves_an_untouched_store_verifiable(busy, monkeypatch):
    monkeypatch.setattr(forms, "_FORMS", [forms._Form("", "(?P<value>refused|deploy|psql)")])
    assert text.mask("may not deploy") == "may not ***"
    assert busy.do(verify_log).problems == []
    assert busy.do(rebuild).problems == []
    assert busy.run().park.recovery.blocker.summary == "may not deploy"


@pytest.mark.parametrize("given", ["state", "./new/../state", "~/state", "link"])
def test_a_home_is_the_same_however_its_path_is_written(world, monkeypatch, given):
    monkeypatch.chdir(world.user_home)
    (world.user_home / "link").symlink_to("state")

    async def home():
        async with open_engine(given, watcher=False) as engine:
            return engine.home

    assert asyncio.run(home()) == world.user_home / "state"
    assert (world.user_home / "state" / "safepark.db").exists()


def test_a_write_waits_for_a_lock_that_is_taken_and_holds_up_no_read(world):
    agent = world.started()
    with closing(sqlite3.connect(world.home / "safepark.db")) as other, ThreadPoolExecutor() as pool:
        for note in ("first", "second"):
            other.execute("BEGIN IMMEDIATE")
            writing = pool.submit(agent.call, "record_progress", run_id="r", note=note)
            assert not wait([writing], timeout=0.3).done
            assert pool.submit(world.run).result(timeout=20).progress.note != note
            other.rollback()
            ok(writing.result())
            assert world.run().progress.note == note


def test_the_live_runs_of_a_folder_are_all_found_however_many(world):
    for number in range(52):
        world.started(f"r{number}")
    assert len(world.do(lambda engine: engine.log.live_in(str(world.workspace)))) == 52
