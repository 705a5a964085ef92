"""These imitate on Linux what the sources of macOS, psutil and git say happens on a Mac."""

import os
import shutil
import subprocess
import unicodedata
from contextlib import suppress

import psutil
import pytest

from harness import SAFEPARK, alive, ok, parking, until
from lists import List, after, feature
from safepark.gates.files import remove_folder

DECOMPOSED = unicodedata.normalize("NFD", "caf\u00e9.txt")
RENAMES = [
    ("button.tsx", "Button.tsx"),
    ("src/button.tsx", "Src/button.tsx"),
    ("src/kept.log", "SRC/Kept.log"),
    ("caf\u00e9.txt", DECOMPOSED),
]
FAILING_PSUTIL = """
import psutil
def failing(real):
    def call(process, *arguments, **options):
        if process.name() == "odd":
            raise {error}
        return real(process, *arguments, **options)
    return call
for name in ("cmdline", "environ", "cwd", "open_files", "net_connections"):
    setattr(psutil.Process, name, failing(getattr(psutil.Process, name)))
"""
# Root may read everything, unless it lacks these.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def program(world, name, script):
    world.write({f"bin/{name}": f"#!/bin/bash\n{script}\n"}, world.folder)
    (world.folder / "bin" / name).chmod(0o755)
    os.environ["PATH"] = world.env["PATH"] = f"{world.folder}/bin:{world.env['PATH']}"


def as_on_a_mac(world):
    """Git ignores case there, and composes the names that it lists."""
    world.git("config", "core.ignorecase", "true")
    git = shutil.which("git")
    composing = f'{git} "$@" | sed "s/e\\xcc\\x81/\\xc3\\xa9/g"; exit "${{PIPESTATUS[0]}}"'
    program(world, "git", f'[[ " $* " == *" --others "* ]] || exec {git} "$@"\n{composing}')


def files_in(folder):
    found = (each.relative_to(folder) for each in folder.rglob("*") if each.is_file())
    return {str(each): (folder / each).read_text() for each in found if ".git" not in each.parts}


@pytest.mark.parametrize(("old", "new"), [*RENAMES, ("a.txt", f"new/{DECOMPOSED}")])
def test_a_file_that_git_spells_otherwise_is_saved_and_undone(world, old, new):
    world.commit({old: "as committed"})
    world.commit({".gitignore": "*.log\n"})
    as_on_a_mac(world)
    before, agent = files_in(world.workspace), world.started()
    os.renames(world.workspace / old, world.workspace / new)
    world.write({new: "edited"})
    ok(agent.call("park_run", **parking()))
    world.cli("restore", "r", "--into", world.folder / "back")
    assert files_in(world.folder / "back") == {".gitignore": "*.log\n", new: "edited"}
    world.cli("undo", "r", "--yes")
    assert files_in(world.workspace) == before


@pytest.mark.slow
def test_a_night_commits_a_new_spelling_and_binds_its_seal(world):
    tasks = List(world, {"parts/button.txt": "old"})
    tasks.scripted({"Rename": f"mv parts Parts; mv Parts/button.txt Parts/Button.txt; {feature('one')}"})
    as_on_a_mac(world)
    tasks.night()
    assert {"Parts/Button.txt"} == {
        each for each in world.git("ls-tree", "-r", "--name-only", "safepark/n").split() if "utton" in each
    }
    assert tasks.outcomes() == ["proven"] and "seal_bound" in world.events("n-1")


@pytest.mark.slow
@pytest.mark.parametrize("error", ["SystemError('returned a result with an exception set')", "OSError(0, 'Undefined')"])
def test_a_process_that_psutil_fails_on_is_unreadable_and_no_more(world, error):
    world.configure(process_backend="psutil")
    world.write({"site/sitecustomize.py": FAILING_PSUTIL.format(error=error)}, world.folder)
    shutil.copy(shutil.which("sleep"), odd := world.folder / "odd")
    stranger = world.spawn([odd, "300"])
    script = f"{odd} 300 >/dev/null 2>&1 & echo $! > ../own; touch made"
    line = ["run", "--id", "r", "--until-done", "--", "sh", "-c", script]
    world.cli(*line, PYTHONPATH=str(world.folder / "site"))
    assert (world.run().outcome, alive(stranger.pid)) == ("succeeded", True)
    assert not alive(int((world.folder / "own").read_text()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "redirection",
    ["> night.log 2>&1", "2>> night.log", "2>&1 | tee night.log", "2>&1 | grep --line-buffered . > night.log"],
)
def test_without_descriptors_a_loops_own_log_is_still_no_progress(world, redirection):
    world.configure(process_backend="psutil")
    world.commit({"a": "1"})
    line = [
        SAFEPARK,
        "run",
        "--id",
        "r",
        "--until-done",
        "--max-attempts",
        "5",
        "--gate",
        "test -e whole",
        "--",
        "date",
    ]
    world.spawn(["sh", "-c", f'"$@" {redirection}', "sh", *line], stdout=subprocess.DEVNULL).wait()
    assert (world.run().loop.rounds, world.run().outputs) == (3, [str(world.workspace / "night.log")])


@pytest.mark.slow
@pytest.mark.skipif(not UNPRIVILEGED, reason="only root has more rights than its own watcher")
def test_a_watcher_that_may_not_read_a_project_says_so_and_wakes_nothing_there(world):
    world.configure(wake={"command": ["touch", str(world.folder / "woken")]})
    world.commit({"a": "1"})
    world.spawn([*UNPRIVILEGED, SAFEPARK, "watcher"], cwd="/")
    until(lambda: list(world.home.glob("watcher-*.json")))
    ok(world.started().call("park_run", **parking()))
    world.workspace.chmod(0o100)
    assert f"FAULT watcher: it cannot read {world.workspace}" in world.cli("doctor", status=1).stdout
    world.signal()
    (need,) = until(lambda: world.run().wake and world.run().wake.abandoned and world.show()["needs"])
    assert "its workspace cannot be read: Permission denied" in need["what"] and not (world.folder / "woken").exists()
    world.workspace.chmod(0o700)
    assert "FAULT" not in world.cli("doctor").stdout


def test_removing_a_gates_copy_never_follows_a_link_out_of_it(world):
    world.write({"objects/ab/cd": "the person's"})
    (link := world.folder / "lent").symlink_to(world.workspace / "objects")
    remove_folder(link)
    assert not link.is_symlink() and (world.workspace / "objects/ab/cd").exists()


@pytest.mark.slow
def test_a_folder_that_cannot_be_read_fails_no_report(world):
    world.configure(gates={"tests": {"command": ["test", "-e", "whole"], "protect": ["a"]}})
    world.commit({"a": "1"})
    world.cli("run", "--id", "r", "--until-done", "--gate", "tests", "--", "touch", "whole")
    ok(world.started("parked").call("park_run", **parking()))
    world.started("active")
    world.workspace.chmod(0o100)

    def said(*line):
        process = world.spawn([*UNPRIVILEGED, SAFEPARK, *line], stderr=subprocess.STDOUT)
        return process.communicate()[0], process.returncode

    reports = [said(*line.split()) for line in ("report", "report r", "report parked", "report active", "show parked")]
    assert [code for _, code in reports] == [0] * 5, reports
    assert "its folder cannot be read" in reports[1][0] and "FAULT gate tests" in said("doctor")[0]


@pytest.mark.slow
def test_a_night_goes_on_after_a_shutdown_that_signals_all_at_once(world):
    program(world, "sysctl", 'test -e "$HOME/../restarted" || echo 1')
    tasks = List(world).scripted({"One": f"{after('restarted')}; {feature('one')}", "Two": feature("two")})
    supervisor = tasks.start()
    until(lambda: tasks.launches)
    for process in world.processes():
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    supervisor.wait(), world.end_processes()
    (world.folder / "restarted").touch()
    world.cli("list")
    tasks.reaches("finished")
    assert tasks.outcomes() == ["proven", "proven"]
