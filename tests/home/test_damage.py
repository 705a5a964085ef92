"""A damaged file of the home gives no traceback, stalls nothing in silence, and lets no check pass."""

import io
import json
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from harness import SAFEPARK, TALK, ok, parking, until
from open_conversation import OpenConversation
from safepark.clients.command import AgentCommand
from safepark.home.notes import Hold, note_name, note_path, read_note
from safepark.host.inbox_address import inbox_address, note_address
from safepark.host.watcher_launch import running_watcher, write_record
from safepark.records.report import changes_of, report_of
from safepark.upkeep.gc import collect_garbage
from safepark_server.clients.doctor_checks import check_files
from safepark_server.hooks.entry import run_hook

DAMAGE = {
    "emptied": lambda whole: b"",
    "cut": lambda whole: whole[: len(whole) // 2],
    "another shape": lambda _: b"[[]]",
}
GATES = {"tests": {"command": ["true"], "protect": ["tests/**"]}}
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def spoil(file, damage=DAMAGE["emptied"]):
    file.write_bytes(damage(file.read_bytes()))


@pytest.fixture
def hook(world, monkeypatch, capsys):
    """It runs in this process, and fails the test if it has had to give up."""

    def send(name, session=TALK, **fields):
        event = {"hook_event_name": name, "session_id": session, "cwd": str(world.workspace), **fields}
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(event).encode())))
        capsys.readouterr()
        run_hook(["--client", "claude-code"])
        said = capsys.readouterr()
        assert said.err == ""
        return said.out

    return send


def shell(hook, session=TALK, command="make"):
    return hook("PreToolUse", session, tool_name="Bash", tool_input={"command": command})


def faults(world):
    async def found(engine):
        return " ".join([check.detail async for check in check_files(engine) if check.status == "FAULT"])

    return world.do(found)


@pytest.fixture
def parked(world):
    """A conversation has parked, and safepark has promised to wake it."""
    world.commit({"tests/one": "1"})
    world.write({"bin/claude": f"#!/bin/sh\ntouch {world.folder}/ran-$1\n"}, world.folder)
    (world.folder / "bin/claude").chmod(0o755)
    world.configure(gates=GATES, wake={"conversation": True})
    agent = OpenConversation(world)
    agent.id = agent.caller.conversation.id
    argv = [str(world.folder / "bin/claude"), "--disallowedTools", "Edit", "-p", "migrate"]
    origin = AgentCommand(argv, environment=world.env, conversation=agent.id)
    agent.caller = replace(agent.caller, workspace=str(world.workspace), origin=lambda: origin)
    ok(agent.call("start_run", run_id="r", objective="migrate"))
    ok(agent.call("seal_artifact", run_id="r", path=".", gate="tests"))
    assert ok(agent.call("park_run", **parking()))["wake"]["autonomous"]
    return agent


@pytest.mark.slow
@each_damage
def test_each_kind_of_file_can_be_damaged_without_a_traceback(world, parked, hook, damage):
    world.cli("run", "--id", "job", "--", SAFEPARK, "exec", "--", "true")
    world.end_processes()
    hook("SessionStart", parked.id), hook("UserPromptSubmit", parked.id, prompt="go on")
    world.engine.hold_conversation(world.run().model_copy(update={"attempt": 2}))
    shell(hook, parked.id, "docker run db"), hook("PermissionRequest", parked.id, tool_name="Bash")
    hook("PreToolUse", parked.id, agent_id="a", tool_name="mcp__safepark__park_run", tool_use_id="1")
    note_address(world.home, "inbox", "http://127.0.0.1:1"), write_record(world.home, "local", 1)
    spared = ("safepark.db", "config.toml", "keys", "locks", "logs")
    whole = {
        file: file.read_bytes()
        for file in world.home.rglob("*")
        if file.is_file() and not file.relative_to(world.home).parts[0].startswith(spared)
    }
    kinds = {
        file.suffix if file.parent.name == "conversations" else file.relative_to(world.home).parts[0] for file in whole
    }
    assert kinds >= {
        ".session",
        ".client",
        ".hold",
        ".lifted",
        ".starting",
        ".journal",
        ".shells",
        ".calls",
        ".containers",
    }
    assert kinds >= {
        "launches",
        "origins",
        "exits",
        "gates",
        "last-saves",
        "manifests",
        "snapshots",
        "seals",
    }

    async def read_everything(engine):
        run = await engine.log.load("r")
        await report_of(engine, run, (await changes_of(engine, run))[0])
        await collect_garbage(engine, timedelta(days=1), dry_run=True)
        await engine.checkpoints_of(run).save("round")
        return inbox_address(engine.home, engine.settings), running_watcher(engine.home, "local")

    for file in whole:
        for each, content in whole.items():
            each.write_bytes(damage(content) if each == file else content)
        world.do(read_everything), faults(world)
        assert "migrate" in world.read("brief") and parked.call("resume_run")["code"] == "condition_not_met"
        shell(hook, parked.id), hook("Stop", parked.id)


@pytest.mark.slow
@each_damage
@pytest.mark.parametrize("name", ["origins/r.json", "conversations/{}.session"])
def test_a_wake_that_could_lose_its_restrictions_needs_a_person_and_names_the_file(world, parked, name, damage):
    parked.die()
    spoil(file := world.home / name.format(parked.id), damage)
    assert f"{file} is damaged" in faults(world)
    world.signal(), world.later(seconds=2)
    assert f"{file} is damaged" in world.show()["needs"][0]["what"]
    assert not (world.folder / "ran---disallowedTools").exists() and "wake_sent" not in world.events()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["launches/r.json", "origins/r.json"])
def test_a_loop_that_cannot_be_started_again_after_a_power_cut_needs_a_person(world, name):
    world.spawn(
        [SAFEPARK, "run", "--id", "r", "--until-done", "--", "sh", "-c", "test -e a || { touch a; sleep 300; }"]
    )
    until((world.workspace / "a").exists)
    world.end_processes()
    spoil(world.home / name)
    (need,) = until(lambda: world.later(seconds=30) or world.show()["needs"])  # The dead watcher's lease must lapse.
    assert f"{name} is damaged" in need["what"]
    if name.startswith("launches"):
        assert f"{name} is damaged" in world.cli("retry", "r", status=1).stderr
    else:  # The person's shell stands in for the environment that was lost.
        world.cli("retry", "r")
        until(lambda: world.run().outcome == "succeeded")


@pytest.mark.parametrize("loss", ["emptied", "removed"])
@pytest.mark.parametrize("when", ["before the seal", "after the seal"])
def test_a_run_whose_baseline_is_lost_is_never_proven(world, loss, when):
    world.commit({"tests/one": "assert it"})
    world.configure(gates=GATES)
    agent = world.started()
    baseline = Path(world.engine.snapshots.path(world.run().beginning.manifest))
    world.write({"work": "1"})  # Or the next checkpoint would store the very same manifest again.
    for step in ("before the seal", "after the seal"):
        if step == when:
            spoil(baseline) if loss == "emptied" else baseline.unlink()
        if step == "before the seal":
            ok(agent.call("seal_artifact", run_id="r", path=".", gate="tests"))
    assert baseline.name in faults(world)
    finished = ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))
    assert finished["verdict"] == "not_proven" and "is missing or damaged" in finished["verdict_reason"]


def test_a_damaged_hold_holds_until_the_persons_next_prompt(world, parked, hook):
    spoil(world.home / "conversations" / f"{parked.id}.hold")
    assert f"{parked.id}.hold is damaged" in shell(hook, parked.id)
    hook("UserPromptSubmit", parked.id, prompt="go on")
    assert shell(hook, parked.id) == ""


def test_a_hold_stands_when_the_settings_cannot_be_read(world, parked, hook):
    (world.home / "config.toml").write_text("hold = [")
    assert "tools are held" in shell(hook, parked.id)


def test_a_hold_goes_with_the_resume(world, parked):
    world.signal()
    ok(parked.call("resume_run"))
    assert read_note(world.home, Hold, parked.id) is None


def test_a_park_whose_commit_fails_leaves_no_hold(world):
    agent = OpenConversation(world)
    ok(agent.call("start_run", run_id="r", objective="migrate"))
    refusing = "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT json_extract('[]', 'disk full'); END"
    world.do(lambda engine: engine.database.write(refusing))
    assert agent.call("park_run", **parking())["code"] == "store_unavailable"
    assert read_note(world.home, Hold, agent.caller.conversation.id) is None


def test_a_damaged_stall_needs_a_person(world):
    agent = OpenConversation(world)
    ok(agent.call("start_run", run_id="r", objective="migrate"))
    open(stall := note_path(world.home, "stall", agent.caller.conversation.id), "w").close()
    world.later(seconds=3)
    assert f"{stall} is damaged" in world.show()["needs"][0]["what"]


@pytest.mark.parametrize("kind", ["json", "ended"])
def test_a_job_whose_exit_is_damaged_is_not_taken_to_have_succeeded(world, kind):
    agent = world.started()
    job = world.spawn([SAFEPARK, "exec", "--run", "r", "--", "false"])
    assert job.wait() == 1
    until(lambda: not world.processes("keeper.py"))
    for file in world.home.glob(f"exits/*.{kind}"):
        spoil(file)
    condition = {"kind": "process", "target": job.pid}
    seen = ok(agent.call("register_waiter", operation="tests", condition=condition, on_wake="merge"))["observed"]
    assert seen["status"] == "ambiguous" and f".{kind} is damaged" in seen["detail"]


def test_keys_that_look_alike_have_notes_of_their_own():
    keys = ["a.b", "a_b", "a-b", "a~b", "A-b", "x" * 200, "x" * 201]
    assert len({note_name(key).casefold() for key in keys}) == len(keys)


def test_a_transcript_of_an_unknown_shape_is_pointed_out(world, capsys):
    agent = OpenConversation(world)
    ok(agent.call("start_run", run_id="r", objective="migrate"))
    entry = {"timestamp": (world.clock.now() + timedelta(seconds=1)).isoformat(), "kind": "renamed"}
    (world.folder / agent.caller.conversation.id).write_text(json.dumps(entry) + "\n")
    world.later(seconds=3)
    assert "claude-code's records cannot be read" in capsys.readouterr().err

    async def notes(engine):
        return [check.detail async for check in check_files(engine)]

    assert "KeyError: 'type'" in world.do(notes)[0]
