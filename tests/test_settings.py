"""Settings and paths as people really write them work, or are refused with their cause."""

import os

import pytest

from harness import ok, refused
from safepark_server.clients.doctor_checks import check_gates


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[projects."~src/billing"]', "your own is ~/"),
        ('[projects."src/billing"]', "'src/billing' must be an absolute path"),
        ('[http]\nroots = ["~nobody-here/x"]', "no known user"),
        ("snapshot_total_mb = inf", "snapshot_total_mb"),
        ("snapshot_file_mb = nan", "snapshot_file_mb"),
        ("quiet_seconds = nan", "quiet_seconds"),
        ('volatile = ["{1..5000}"]', "too many alternatives"),
        ('[projects."/p".gates.a]\nperson = true\n[projects."/p/".gates.a]\nperson = true', "each have the gate a"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_cause(world, text, cause):
    agent = world.started()
    (world.home / "config.toml").write_text(text)
    refused(agent.call("record_progress", run_id="r", note="x"), "bad_settings", cause)


@pytest.mark.parametrize("other", ["project/", "project/.", "link"])
def test_two_tables_for_one_folder_are_merged(world, other):
    (world.folder / "link").symlink_to("project")
    world.configure(projects={str(world.workspace): {"mandate": ["a"]}, f"{world.folder}/{other}": {"mandate": ["b"]}})
    assert ok(world.agent().call("start_run", objective="x"))["mandate"] == ["a", "b"]


@pytest.mark.parametrize(
    ("gate", "fault"),
    [
        ({"command": ["sh -n"]}, 'command = ["sh", "-n"]'),
        ({"command": ["pytset"]}, "pytset cannot be found"),
        ({"command": ["./scripts/check"]}, "./scripts/check cannot be found"),
        ({"command": ["true"], "protect": ["test/**"]}, "test/** matches no file"),
        ({"command": ["true"], "protect": ["**/*.test.{ts,tsx}"]}, None),
    ],
)
def test_doctor_names_a_gate_that_cannot_do_its_job(world, gate, fault):
    world.write({"tests/a.test.tsx": ""})
    world.configure(projects={str(world.workspace): {"gates": {"tests": gate}}})
    found = [f"{each.status} {each.detail} {each.remedy}" for each in world.do(gate_checks)]
    assert [each.startswith("FAULT") and fault in each for each in found] == [True] * bool(fault)


def test_doctor_fails_for_a_project_that_does_not_exist(world):
    world.configure(projects={str(world.folder / "gone"): {"mandate": ["a"]}})
    assert f"there is no folder {world.folder}/gone" in world.cli("doctor", status=1).stdout


@pytest.fixture
def latin_folder(world):
    (folder := world.folder / os.fsdecode(b"caf\xe9")).mkdir()
    return folder


def test_a_workspace_whose_path_is_not_utf8_is_refused(world, latin_folder):
    agent = world.agent()
    agent.caller.workspace = str(latin_folder)
    refused(agent.call("start_run", objective="x"), "invalid_input", "is not UTF-8")
    refused(agent.call("resume_run"), "invalid_input", "is not UTF-8")


@pytest.mark.parametrize("command", ["run -- true", "seal . --gate tests"])
def test_a_command_in_such_a_folder_is_refused(world, latin_folder, command):
    world.configure(gates={"tests": {"command": ["true"]}})
    assert "is not UTF-8" in world.cli(*command.split(), cwd=latin_folder, answer="y", status=1).stderr


async def gate_checks(engine):
    return [each async for each in check_gates(engine)]
