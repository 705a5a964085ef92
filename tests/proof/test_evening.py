"""Before the first launch, the gate is found and tried."""

import socket
import sys

import pytest

from projects import NODE_MODULES, PROJECTS, own_environment, package, set_up

pytestmark = [pytest.mark.no_watcher, pytest.mark.slow]
PYTEST = PROJECTS["pytest"]


def evening(world, *options, status=75, **env):
    """The agent gives up at once. Returns what the person was told."""
    line = ["run", "--until-done", "--max-attempts", "1", *(options or ["--gate", "tests"])]
    said = world.cli(*line, "--", "sh", "-c", "touch ../launched; exit 1", status=status, **env).stderr
    assert (world.folder / "launched").exists() == (status == 75)
    return said


def test_the_person_is_told_which_command_it_is_and_what_the_night_starts_from(world):
    set_up(world, "pytest"), own_environment(world)
    said = evening(world)
    assert "the project's own test command, `.venv/bin/python -m pytest`" in said
    assert f"2 tests, 1 fails: {PYTEST.failing}." in said


@pytest.mark.parametrize(("lock", "manager"), [("pnpm-lock.yaml", "pnpm"), ("yarn.lock", "yarn")])
def test_a_node_project_is_tested_by_its_own_package_manager(world, program, lock, manager):
    program(manager), set_up(world, "node", {lock: ""})
    said = evening(world, PATH=f"{NODE_MODULES}/.bin:{world.env['PATH']}")
    assert f"`{manager} test`" in said and "2 tests, 1 fails" in said


def test_a_makefile_that_starts_the_runner_is_taken_and_still_gives_names(world):
    set_up(world, "pytest", {"Makefile": "test:\n\tpython3 -m pytest -q\n"})
    said = evening(world)
    assert "`make test`" in said and "2 tests, 1 fails" in said


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"a": "1"}, "No test command was found"),
        ({"package.json": package('echo "Error: no test specified" && exit 1')}, "No test command was found"),
        ({"package.json": package("jest"), "go.mod": ""}, "`npm test` or `go test ./...`"),
    ],
)
def test_where_that_is_not_clear_it_asks_for_the_command(world, files, told):
    world.commit(files)
    said = evening(world, status=1)
    assert told in said and '--gate "' in said


@pytest.mark.parametrize(
    ("gate", "told"),
    [
        ("pytets -q", "there is no program pytets"),
        ("tets", "no gate and no program named tets"),
        ("python3 -m pytest --fast", "unrecognized arguments: --fast"),
        ("cd . && pytets", "not found"),
        ("./check.sh", "cannot start"),
        ("pytest 'a", "no closing quotation"),
    ],
)
def test_a_gate_that_cannot_start_is_refused(world, gate, told):
    set_up(world, "pytest")
    assert told in evening(world, "--gate", gate, status=1)
    assert "No runs" in world.cli("list").stdout


@pytest.mark.parametrize(
    ("needs", "mended_by"),
    [
        ("socket.create_connection(('127.0.0.1', {port}))", "--network"),
        ("os.environ['BILLING_URL']", 'pass_env = ["BILLING_URL"]'),
        ("user = open(os.path.expanduser('~/.npmrc')).read()[0]", 'readable = ["{home}/.npmrc"]'),
        ("open('.env')", "readable = ["),
        ("open(os.path.expanduser('~/state'), 'w')", "sandbox = false"),
    ],
)
def test_a_gate_that_fails_only_in_the_sandbox_is_refused_with_what_mends_it(world, sandbox, needs, mended_by):
    port = world.cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    test = f"import os, socket\n\n\ndef test_it():\n    {needs.format(port=port)}\n"
    set_up(world, "pytest", {"tests/test_needs.py": test, ".gitignore": ".env\n"})
    world.write({".npmrc": "token"}, world.user_home), world.write({".env": "A=1"})
    said = evening(world, status=1, BILLING_URL="here")
    assert "tests/test_needs.py::test_it" in said and mended_by.format(home=world.user_home) in said
    assert not (world.user_home / "state").exists()
    if mended_by == "--network":
        assert "3 tests, 1 fails" in evening(world, "--gate", "tests", "--network")


def test_the_agent_is_told_the_gate_and_the_way_out_with_its_first_prompt(world):
    world.commit({"a": "1"})
    line = ["run", "--until-done", "--max-attempts", "1", "--gate", f"{sys.executable} -V"]
    world.cli(*line, "--", "sh", "-c", "cat > ../given; exit 1", stdin="THE TASK", status=75)
    given = (world.folder / "given").read_text()
    assert given.startswith("THE TASK\n\n") and f"`{sys.executable} -V`" in given
    assert "original tests are run too, by name" in given and "That is a good ending." in given
