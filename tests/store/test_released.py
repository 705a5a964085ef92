"""What each release stored still opens whole, and what it accepted is still accepted."""

import importlib
import json
import shutil
import subprocess
from operator import attrgetter

import pytest

from harness import ROOT, SAFEPARK, ok, until
from safepark.canonical import canonical
from safepark.core.log.events import EVENT_TYPES
from safepark.upkeep.audit import rebuild, verify_log
from safepark.upkeep.restore import restore_work
from safepark_tools import TOOLS
from safepark_tools.schema import input_schema
from stand_in import StandIn
from surface import accepts, parameters

each_release = pytest.mark.parametrize(
    "release", sorted((ROOT / "tests" / "released").iterdir()), ids=lambda path: path.name
)


@each_release
def test_its_store_opens_whole_and_goes_on(world, release):
    shutil.copytree(release / "home", world.home, dirs_exist_ok=True)
    runs = json.loads((release / "runs.json").read_text())
    assert {each["state"] for each in runs.values()} == {"active", "waiting", "stopping", "parked", "finished"}
    assert world.do(verify_log).problems == []
    for _ in ("as stored", "rebuilt"):
        for run_id, expected in runs.items():
            shown = world.show(run_id) | {"outcome": world.run(run_id).outcome}
            assert {name: shown[name] for name in expected} == expected
            assert len(world.read("trace", run_id)["events"]) == expected["events"]
            assert "migrate billing" in world.read("brief", run_id)
        assert world.do(rebuild).problems == []
    assert "POSSIBLY DONE" in world.read("brief", "active") and "May I deploy?" in world.read("park.md", "parked")

    world.do(restore_work, "parked", world.workspace)
    world.cli("verify", world.show("succeeded")["seals"][0]["id"], "--path", world.workspace)
    world.decide(world.show("parked")["requests"][0]["id"])
    assert (
        ok(world.agent().call("resume_run", run_id="parked", workspace=str(world.workspace)))["drift"]["modified"] == []
    )
    world.signal("waiting")
    assert ok(world.agent().call("resume_run", run_id="waiting"))["fired"][0]["status"] == "met"


def breaks(old, new, place):
    if new is None or old["type"] != new["type"]:
        yield f"{place} is gone or has another type"
        return
    if "enum" in new and not set(old.get("enum", [None])) <= set(new["enum"]):
        yield f"{place} lost a value"
    if not set(new.get("required", [])) <= set(old.get("required", [])):
        yield f"{place} requires more"
    if "items" in old:
        yield from breaks(old["items"], new["items"], place)
    for name, field in old.get("properties", {}).items():
        yield from breaks(field, new.get("properties", {}).get(name), f"{place}.{name}")


@each_release
def test_its_tool_calls_are_still_valid(release):
    now = {name: input_schema(tool.arguments) for name, tool in TOOLS.items()}
    pinned = json.loads((release / "tools.json").read_text())
    assert [problem for name, schema in pinned.items() for problem in breaks(schema, now.get(name), name)] == []


@pytest.mark.parametrize("pinned", sorted(ROOT.glob("tests/released/*/python.json")), ids=lambda path: path.parent.name)
def test_its_public_python_names_still_import_and_take_their_arguments(pinned):
    problems = []
    for module, names in json.loads(pinned.read_text()).items():
        for name, old in names.items():
            try:
                new = parameters(attrgetter(name)(importlib.import_module(module)))
            except AttributeError:
                problems.append(f"{module}.{name} is gone")
                continue
            if not accepts(old, new):
                problems.append(f"{module}.{name} took ({old}) and takes ({new})")
    assert problems == []


@each_release
def test_each_of_its_events_is_still_stored_in_the_same_form(release):
    for line in (release / "events.jsonl").read_text().splitlines():
        stored = json.loads(line)
        event = EVENT_TYPES[stored["type"]].model_validate(stored["data"])
        assert canonical(event.stored_data()) == canonical(stored["data"])


def test_every_type_of_event_has_a_stored_example():
    files = ROOT.glob("tests/released/*/events.jsonl")
    assert {json.loads(line)["type"] for file in files for line in file.read_text().splitlines()} == set(EVENT_TYPES)


@pytest.mark.slow
@pytest.mark.parametrize("stopped_by", ["a usage limit", "its last attempt"])
def test_a_loop_that_parked_under_the_second_release_goes_on(world, second_release, stopped_by):
    world.commit({"tests/one": "1"})
    gates = {"tests": {"command": ["test", "-e", "whole"], "protect": ["tests/**"]}}
    world.configure(gates=gates, wake={"retry_seconds": 1})
    first = {"a usage limit": [("fail", "rate_limit", 3600)], "its last attempt": [("shell", "touch half")]}
    agent = StandIn(world, first[stopped_by], [("shell", "touch whole")])
    line = ["run", "--id", "r", "--until-done", "--gate", "tests", "--max-attempts", "1", "--"]
    command = [SAFEPARK, *line, "claude", "--allowedTools", "Bash", "-p", "migrate"]
    old = world.spawn(command, {"PYTHONPATH": second_release}, stderr=subprocess.PIPE)
    assert any("is parked" in said for said in old.stderr)
    world.end_processes()
    origin = world.home / "origins/r.json"  # The upgrade has replaced the code that this variable stood for.
    origin.write_text(origin.read_text().replace(second_release, ""))

    world.cli("retry", "r")
    until(lambda: world.run().state == "finished")
    before, after = agent.launches
    assert (world.run().verdict, after["id"], after["arguments"][:2]) == (
        "proven",
        before["id"],
        before["arguments"][:2],
    )
    assert world.do(verify_log).problems == []
