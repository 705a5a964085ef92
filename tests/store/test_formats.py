"""Processes of different releases on one store."""

import pytest

from harness import PERSON, SIGNAL, ok, parking, refused, until
from safepark import __version__
from safepark.canonical import fingerprint
from safepark.control.operate import abort_run
from safepark.core.log.events import EVENT_TYPES
from safepark.core.model.run import Run
from safepark.core.rules.kinds import KINDS
from safepark.host.watcher_launch import running_watcher
from safepark.store import format as store_format
from safepark.upkeep.audit import rebuild, verify_log


def sql(world, statement, *arguments):
    return [tuple(row) for row in world.do(lambda engine: engine.database.write(statement, *arguments))]


def stored(world, run_id="r"):
    return [sorted(sql(world, f"SELECT * FROM {table} WHERE run_id = ?", run_id)) for table in ("runs", "events")]


@pytest.mark.slow
def test_a_server_of_the_first_release_cannot_add_to_what_this_one_wrote(either, first_release):
    old = either.server(PYTHONPATH=first_release)
    assert old.server["serverInfo"]["version"] == "0.1.0"
    for run_id in ("r", "untouched"):
        ok(old.call("start_run", run_id=run_id, objective="x"))
    either.signal()
    before = stored(either)
    refused(old.call("record_progress", run_id="r", note="late"), "store_unavailable", "a newer safepark", "restart")
    assert stored(either) == before
    ok(old.call("record_progress", run_id="untouched", note="still mine"))
    assert either.do(verify_log).problems == []
    assert "newer safepark" in either.cli("list", status=1, PYTHONPATH=first_release).stderr


@pytest.mark.slow
def test_the_first_releases_watcher_is_replaced_and_its_run_wakes_once(world, first_release):
    world.configure(wake={"command": ["sh", "-c", "echo once >> ../wakes; exec sleep 300"]})
    old = world.server(PYTHONPATH=first_release)
    blocker = {"cause": "environment", "summary": 'login(password="hunter2", user="me") fails'}
    run_id = ok(old.call("park_run", **parking(objective="x", blocker=blocker)))["run_id"]
    assert until(lambda: running_watcher(world.home, "local")).version == "0.1.0"
    world.cli("signal", run_id, "go")
    assert until((world.folder / "wakes").exists) and running_watcher(world.home, "local").version == __version__
    ok(world.agent().call("resume_run"))
    assert (world.folder / "wakes").read_text() == "once\n"
    world.cli("verify", "--log")


@pytest.mark.slow
@pytest.mark.parametrize(
    "from_the_future",
    [
        "format = format + 1",
        """projection = replace(projection, '"objective":', '"owner_team":"p","objective":')""",
        """projection = replace(projection, '"on_wake":', '"colour":"red","on_wake":')""",
        """projection = replace(projection, '"kind":"signal"', '"kind":"container"')""",
    ],
)
def test_a_run_from_a_newer_release_is_refused_alone_and_never_rewritten(either, from_the_future):
    agent = either.started()
    ok(agent.call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    other = either.started("other")
    sql(either, f"UPDATE runs SET {from_the_future} WHERE run_id = 'r'")
    before = stored(either)

    refused(agent.call("record_progress", run_id="r", note="x"), "store_unusable", "Upgrade", "Run r ")
    refused(either.agent().call("resume_run"), "store_unusable", "Upgrade")
    listed = ok(agent.call("list_runs"))
    assert ([each["run_id"] for each in listed["runs"]], listed["needs_upgrade"]) == (["other"], ["r"])
    assert either.read("safepark://inbox")["needs_upgrade"] == ["r"]
    ok(other.call("park_run", **parking()))
    either.later(days=2)
    for audit in (either.do(verify_log), either.do(rebuild)):
        (problem,) = audit.problems
        assert "needs an upgrade" in problem
    assert stored(either) == before


def test_gc_drops_nothing_while_a_newer_run_may_share_the_content(world):
    world.write({"shared": "by both"})
    for run_id in ("r", "newer"):
        ok(world.started(run_id).call("park_run", **parking(run_id=run_id)))
    world.do(abort_run, "r", PERSON)
    sql(world, "UPDATE runs SET format = 99 WHERE run_id = 'newer'")
    before = sorted((world.home / "snapshots").rglob("*"))
    assert "Upgrade" in world.cli("gc", "--older-than", "0", status=1).stderr
    assert sorted((world.home / "snapshots").rglob("*")) == before
    assert "newer" in world.cli("list").stderr


@pytest.mark.parametrize("damage", ["substr(projection, 1, 50)", "replace(projection, 'active', 'actve')"])
def test_a_damaged_projection_is_not_taken_for_a_newer_one(world, damage):
    world.started()
    sql(world, f"UPDATE runs SET projection = {damage}")
    refused(world.agent().call("resume_run", run_id="r"), "store_unusable", "damaged", "rebuild")
    assert world.do(rebuild).problems == [] and world.run().state == "active"


def test_the_format_is_raised_whenever_what_is_stored_changes():
    def shape(schema):
        if isinstance(schema, dict):
            return {key: shape(value) for key, value in schema.items() if key not in ("title", "description")}
        return schema

    models = [Run, *EVENT_TYPES.values()]
    digest = fingerprint(sorted(EVENT_TYPES), sorted(KINDS), [shape(each.model_json_schema()) for each in models])
    assert (store_format.FORMAT, digest[:12]) == (3, "8add405a3fb1"), (
        "raise FORMAT if this one is released, and pin anew"
    )


def test_a_newer_runs_denial_still_stands_for_its_neighbours(world):
    world.decide(
        world.started("newer").call("request_approval", run_id="newer", question="Drop it?")["request_id"], "denied"
    )
    sql(world, "UPDATE runs SET format = 99")
    sql(world, """UPDATE requests SET projection = replace(projection, '"kind":"mandate"', '"kind":"question"')""")
    assert "denied: Drop it?" in ok(world.agent().call("start_run", objective="x"))["standing_requests"][0]
