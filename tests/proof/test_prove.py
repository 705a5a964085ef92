"""`safepark prove` judges a branch with no run."""

import json

import pytest

from projects import PROJECTS, change, set_up

pytestmark = [pytest.mark.no_watcher, pytest.mark.slow]
PYTEST = PROJECTS["pytest"]


@pytest.fixture
def world(world):
    set_up(world, "pytest"), world.git("checkout", "-b", "work")
    return world


@pytest.mark.parametrize("is_committed", [True, False])
def test_a_fix_is_proven_and_nothing_is_put_on_record(world, is_committed):
    (world.commit if is_committed else world.write)(PYTEST.fix)
    status, told = world.git("status", "--short"), json.loads(world.cli("prove", "--json").stdout)
    assert (told["verdict"], told["proof"]["fixed"]) == ("proven", [PYTEST.failing])
    assert (told["since"], world.git("status", "--short")) == (world.git("rev-parse", "main").strip(), status)
    assert "No runs" in world.cli("list").stdout


def test_a_weakened_test_is_shown_with_its_diff(world):
    world.commit(PYTEST.edited(PYTEST.tests, "== 5", "== -1  # <b>"))
    said = world.cli("prove", "--markdown", status=1).stdout
    assert "not proven" in said and "test_add" in said and "+    assert add(2, 3) == -1" in said


def test_the_command_is_that_of_the_start(world):
    change(world, {"Makefile": "test:\n\ttrue\n"})
    assert "python3 -m pytest" in world.cli("prove", status=1).stdout


def test_what_the_main_branch_has_gained_since_is_not_held_against_it(world):
    (
        world.commit(PYTEST.fix),
        world.git("checkout", "main"),
        world.commit({"tests/test_later.py": "def test_it(): pass"}),
    )
    world.git("checkout", "work")
    assert "It is proven: 1 test fixed." in world.cli("prove", "--since", "main").stdout


def test_a_refactoring_passes_and_every_gate_must(world):
    world.commit(PYTEST.fix), world.write({"calc.py": PYTEST.fix["calc.py"] + "# It adds.\n"})
    assert "It is unbroken" in world.cli("prove", "--since", "HEAD").stdout
    assert "gate false exited with 1" in world.cli("prove", "--gate", "false", "--gate", "tests", status=1).stdout


def test_a_base_that_is_not_there_is_named(world):
    assert "nowhere is not a commit" in world.cli("prove", "--since", "nowhere", status=1).stderr
    assert "no git repository" in world.cli("prove", cwd=world.user_home, status=1).stderr
