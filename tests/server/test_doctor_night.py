"""`safepark doctor` tries what a night would need in the project, and `--help` leads to a night."""

import json
import re

import pytest

import projects
from safepark_server.cli.app import PANELS


def checks(world, **more):
    listed = json.loads(world.cli("doctor", "--json", **more).stdout)["checks"]
    return {each["subject"]: " ".join([each["status"], each["detail"], each["remedy"]]) for each in listed}


@pytest.mark.slow
def test_it_tries_the_projects_tests_in_the_sandbox_and_opens_no_run(world, sandbox):
    projects.set_up(world, "pytest")
    found = checks(world)
    assert found["sandbox"].startswith(f"ok {sandbox} ") and found["keep-awake"].startswith("note ")
    assert re.match(
        r"ok `.*pytest.*` runs on a clean copy.* 2 tests, 1 fails: tests/test_calc.py::test_add", found["gate"]
    )
    assert json.loads(world.cli("list", "--json").stdout)["runs"] == [] and not world.git("status", "--porcelain")


def test_a_gate_that_cannot_start_is_a_fault_with_its_fix(world):
    world.commit({"Makefile": "test:\n\tno-such-runner\n"})
    assert re.match("FAULT Gate tests cannot start: .*no-such-runner.* Install what", checks(world, status=1)["gate"])


def test_a_folder_with_no_tests_or_no_git_is_only_noted(world):
    assert checks(world)["gate"].startswith("note this folder is no git checkout")
    world.commit({"a": "1"})
    assert re.match('note No test command.*--gate "COMMAND"', checks(world)["gate"])


def test_the_help_opens_with_an_example_and_the_commands_of_a_night(world):
    shown = world.cli("--help").stdout
    listed = re.findall(r"(?m)^\S ([a-z]+)  ", shown)
    assert listed[:3] == ["night", "report", "inbox"] and len(listed) == sum(map(len, PANELS.values()))
    assert shown.index("safepark night TODO.md") < shown.index("A night and its morning")


@pytest.mark.parametrize(
    ("line", "status", "fix"),
    [
        ("night TODO.md", 2, "Put the client after `--`"),
        ("night TODO.md claude --allowedTools Bash", 2, "Put the client after `--`"),
        ("night TODO.md --deadline 7am -- true", 1, "07:00"),
        ("night TODO.md -- true", 1, "`git commit`"),
    ],
)
def test_a_newcomers_mistake_names_its_fix(world, line, status, fix):
    world.write({"TODO.md": "- [ ] one"}), world.git("init")
    assert fix in world.cli(*line.split(), status=status).stderr
