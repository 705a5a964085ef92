import json
import os
import pty
import subprocess
import sys
import zipfile

import pytest

from harness import ROOT, SAFEPARK, SIGNAL, ok, parking

pytestmark = pytest.mark.no_watcher


def test_the_list_leads_with_what_needs_a_person(world):
    ok(world.started("night-1").call("park_run", **parking()))
    world.started("night-2")
    header, first, _ = world.cli("list").stdout.splitlines()
    assert header.split() == ["RUN", "STATE", "AGE", "OBJECTIVE", "NEXT"] and first.endswith(
        "safepark signal night-1 go"
    )
    for options in (["--state", "parked"], ["--needs-me", "--workspace", "."]):
        assert [run["run_id"] for run in json.loads(world.cli("list", "--json", *options).stdout)["runs"]] == [
            "night-1"
        ]


def test_ids_can_be_shortened_and_completed(world):
    run_id = world.agent().call("start_run", objective="x")["run_id"]
    world.started("night-1"), world.started("night-2")
    assert json.loads(world.cli("show", run_id[4:9], "--json").stdout).keys() >= {
        "state",
        "attempt",
        "outcome",
        "verdict",
        "waiters",
    }
    assert "night-1, night-2" in world.cli("show", "ni", status=1).stderr
    assert json.loads(world.cli("show", "zz", "--json", status=1).stdout)["code"] == "not_found"
    completed = world.cli(_SAFEPARK_COMPLETE="complete_bash", COMP_WORDS="safepark show ni", COMP_CWORD="2")
    assert completed.stdout.split() == ["night-1", "night-2"]


def test_trace_follows_a_run_to_its_end(world):
    world.started()
    following = world.spawn([SAFEPARK, "trace", "r", "--follow"])
    assert "run_started" in following.stdout.readline()
    world.cli("park", "r", "--note", "freeze")
    world.cli("release", "r", answer="y")
    world.cli("abort", "r")
    assert [line.split()[4] for line in following.stdout][-3:] == ["released", "wake_recorded", "aborted"]
    assert len(json.loads(world.cli("trace", "r", "--json").stdout)["events"]) == world.run().seq


def test_a_fork_has_the_lineage_but_no_approvals_or_waiters(world):
    agent = world.started(mandate=["staging only"])
    ok(agent.call("record_progress", run_id="r", done=["first"]))
    world.decide(agent.call("request_approval", run_id="r", question="May I deploy?")["request_id"])
    ok(agent.call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    at = world.run().seq
    ok(agent.call("record_progress", run_id="r", done=["second"]))
    fork = world.cli("fork", "r", "--at", at).stdout.strip()
    brief = ok(world.agent().call("resume_run", run_id=fork))["brief"]
    assert all(fact in brief for fact in (f"r@{at}", "staging only", "- first"))
    assert not any(fact in brief for fact in ("second", "May I deploy", "merge"))
    world.cli("verify", "--log")


@pytest.mark.slow
@pytest.mark.watcher
def test_the_demo_runs_from_a_wheel_and_leaves_nothing_behind(world):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", world.folder],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(world.folder.glob("*.whl"))) as wheel:
        wheel.extractall(installed := world.folder / "installed")
    assert (installed / "safepark_server/web/templates/inbox.html").exists()
    told = world.cli("demo", PYTHONPATH=str(installed), CLAUDE_CODE_SESSION_ID="outer").stdout
    for fact in (
        "2 of 3 tasks landed on safepark/demo; 1 needs you.",
        "1. Add a discount to the total (proven",
        "demo-2 is active, in attempt 2",
        "(proven; 1 test fixed",
        "Is shipping taxed at 19% or at 7%?",
        "exited on SIGTERM",
        "git merge safepark/demo",
    ):
        assert fact in told
    assert world.processes() == [] and [path.name for path in world.home.iterdir()] == ["config.toml"]


def test_a_narrow_terminal_shows_every_column_and_marks_each_cut(world):
    for run_id in ("r" * 63, "short"):
        ok(world.agent().call("start_run", run_id=run_id, objective="migrate " * 20))
        ok(world.agent().call("park_run", **parking(run_id=run_id)))
    screen, terminal = pty.openpty()
    world.spawn([SAFEPARK, "list"], {"COLUMNS": "80", "NO_COLOR": "1"}, stdout=terminal).wait()
    header, *rows = os.read(screen, 10_000).decode().splitlines()
    os.close(screen), os.close(terminal)
    assert (
        "NEXT" in header
        and [("migrate" in row, "safepark signal" in row, "…" in row) for row in rows] == [(True,) * 3] * 2
    )
    assert "\x1b" not in world.cli("list", FORCE_COLOR="1").stdout + world.cli("show", "short", FORCE_COLOR="1").stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", ["list", "show r", "report r", "report r --markdown", "trace r", "--help"])
def test_output_under_a_code_page_that_lacks_a_character_still_prints(world, command):
    ok(world.agent().call("start_run", run_id="r", objective="移行 → done"))
    arguments, env = [SAFEPARK, *command.split()], world.env | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(arguments, env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and done.stdout
