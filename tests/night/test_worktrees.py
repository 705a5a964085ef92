"""A night never touches the person's checkout, and its worktrees work as that does."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import projects
from lists import BRANCH, FIX, List, feature

pytestmark = pytest.mark.slow
SRC = {
    "src/pkg/__init__.py": "VALUE = 1\n",
    "tests/test_pkg.py": "import pkg\n\n\ndef test_value():\n    assert pkg.VALUE == 2\n",
}


def wheel_in(folder):
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: fetched\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\n",
        "RECORD": "fetched.py,sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU,0\n",
    }
    with zipfile.ZipFile(path := folder / "fetched-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("fetched.py", "")
        for name, content in about.items():
            wheel.writestr(f"fetched-1.dist-info/{name}", content)
    return path


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and ".git" not in each.relative_to(folder).parts)
    return {each: each.read_bytes() for each in files if each.suffix != ".pyc"}


def test_the_checkout_stays_as_it_is_with_its_index_stash_and_hooks(todo, world):
    todo.scripted({"Fix add": f"test ! -e draft.py && grep -q secret local.env && {FIX}; echo mine > local.env"})
    world.write({"calc.py": "stashed"}), world.git("stash")
    world.write({"calc.py": "staged"}), world.git("add", "calc.py")
    world.write({"calc.py": "typed", "draft.py": "new", "local.env": "secret"})
    for hook in ("post-checkout", "pre-commit", "reference-transaction"):
        world.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {world.workspace}/hooked\n"})
        (world.workspace / ".git/hooks" / hook).chmod(0o755)

    def state():
        asked = ("status --short --branch", "diff --cached", "stash list", "rev-parse HEAD", "config --local --list")
        return contents(world.workspace), [world.git(*each.split()) for each in asked]

    before = state()
    assert "left behind: calc.py, draft.py." in todo.night().stderr
    assert (state(), todo.outcomes(), todo.changed()) == (before, ["proven"], ["TODO.md", "calc.py"])


@pytest.mark.parametrize("place", ["inside", "active inside", "active outside"])
def test_an_editable_install_leads_to_the_worktree_and_an_install_stays_there(todo, world, place):
    world.commit(SRC)
    site, environment = projects.own_environment(world), world.workspace / ".venv"
    if place.endswith("outside"):
        site = world.folder / "env" / site.relative_to(environment)
        environment = environment.rename(world.folder / "env")
    (site / "pkg.pth").write_text(f"{world.workspace}/src\n")
    script = f"#!{environment}/bin/python\nimport sys, pytest\nsys.exit(pytest.main())\n"
    world.write({"bin/pytest": script}, environment), (environment / "bin/pytest").chmod(0o755)
    if place.startswith("active"):
        world.env |= {"VIRTUAL_ENV": str(environment), "PATH": f"{environment}/bin:{world.env['PATH']}"}
    # The checkout's own comes next on the PATH, so a worktree without one would change it.
    enter = "" if place.startswith("active") else f'PATH="$PWD/.venv/bin:{environment}/bin:$PATH"; '
    tasks = {
        "Fix test_value": f"{enter}echo 'VALUE = 2' > src/pkg/__init__.py; pytest tests/test_pkg.py > $HOME/own; "
        f'{sys.executable} -m pip --python "$(command -v python)" install -q --no-index {wheel_in(world.folder)}',
        "Add one": f"echo 'import fetched' > one.py; {feature('one')}",
    }
    before = contents(environment)
    todo.scripted(tasks).night()
    assert "1 passed" in (world.user_home / "own").read_text()
    assert (todo.outcomes(), contents(environment)) == (["proven"] * 2, before)
    assert todo.report()["tasks"][0]["size"] == "2 files changed (+2 -2)"


def test_node_modules_work_there_and_a_workspace_package_is_the_worktrees(world, program):
    program("npm"), program("jest")
    test = 'test("is two", () => { expect(require("inner")).toBe(2); });\n'
    todo = List(world, {"packages/inner/index.js": "module.exports = 1;\n", "inner.test.js": test}, "jest")
    (world.workspace / "node_modules/inner").symlink_to("../packages/inner")
    work = "echo 'module.exports = 2;' > packages/inner/index.js; echo >> node_modules/jest/README.md"
    before = (world.workspace / "node_modules/jest/README.md").read_bytes()
    todo.scripted({"Make inner two": f"{work}; npm test inner 2> $HOME/own"}).night()
    assert "1 passed" in (world.user_home / "own").read_text() and todo.outcomes() == ["proven"]
    assert (world.workspace / "node_modules/jest/README.md").read_bytes() == before


def test_the_agents_uncommitted_settings_come_along_and_are_not_committed(todo, world):
    todo.scripted({"Fix add": f"grep -q deny .claude/settings.local.json && {FIX}; git add -A"})
    world.write({".claude/settings.local.json": '{"permissions": {"deny": ["WebFetch"]}}'})
    assert "come along" in todo.night().stderr
    assert (todo.outcomes(), todo.changed()) == (["proven"], ["TODO.md", "calc.py"])


def test_what_was_only_lent_is_neither_committed_nor_thrown_away(todo, world):
    tasks = {
        "Add one": f"{feature('one')}; echo More. >> CLAUDE.md",
        "Fix add": [f"{FIX}; rm .gitignore", "git checkout main .gitignore"],
    }
    todo.scripted(tasks | {"Add two": feature("two")}), world.write({"CLAUDE.md": "Mine.\n", "local.env": "secret"})
    said = todo.night(status=75).stdout
    assert "no commit can hold that: CLAUDE.md" in said and "your checkout ignores: local.env" in said
    assert (world.home / "worktrees/n/1/project/CLAUDE.md").read_text() == "Mine.\nMore.\n"
    world.cli("retry", "n-2", "--note", "Keep .gitignore.")
    assert todo.reaches("finished", "n-2").verdict == "proven"
    assert "local.env" not in world.git("log", "--all", "--name-only")


def test_a_task_that_comes_back_gets_what_another_has_installed_meanwhile(todo, world):
    projects.own_environment(world)
    install = f"{sys.executable} -m pip --python .venv/bin/python install -q --no-index {wheel_in(world.folder)}"
    tasks = {
        "Fix add": ["touch half; exit 3", f"rm half; {FIX}"],
        "Add one": f"{install}; echo 'import fetched' > one.py; {feature('one')}",
    }
    todo.scripted(tasks).night("--max-attempts", "1", status=75), world.cli("retry", "n-1")
    assert todo.reaches("finished").verdict == "proven"


def test_it_can_begin_in_a_subfolder_with_a_list_that_git_does_not_track(world):
    files = {f"api/{path}": content for path, content in projects.PROJECTS["pytest"].files.items()}
    todo = List(world, files).scripted({"Fix add": FIX})
    world.write({"api/mine.md": "- [ ] Fix add\n"})
    todo.night(tasks="mine.md", cwd=world.workspace / "api")
    assert (todo.outcomes(), todo.changed()) == (["proven"], ["api/calc.py"])
    assert (world.workspace / "api/mine.md").read_text() == "- [ ] Fix add\n"


def test_a_submodule_is_there_and_work_inside_it_is_kept_for_the_person(todo, world):
    (library := world.folder / "library").mkdir()
    world.commit({"seven.txt": "7"}, library), world.git("submodule", "add", library, "library")
    tasks = {"Fix add": f"grep -q 7 library/seven.txt && {FIX}", "Make it eight": "printf 8 > library/seven.txt"}
    said = todo.scripted(tasks).night(status=75).stdout
    assert todo.outcomes() == ["proven", "parked"] and "in a submodule" in said
    world.cli("abort", "n", answer="y")
    assert (world.home / "worktrees/n/2/project/library/seven.txt").read_text() == "8"
    assert (world.workspace / "library/seven.txt").read_text() == "7"


def test_modes_links_deletions_and_odd_names_land_as_they_were_proven(todo, world):
    world.commit({"old": "x", "tool": "y"})
    work = f"{FIX}; rm old; chmod +x tool; ln -s tool link; echo > 'a b*é'; echo > ./-n"
    todo.scripted({"Fix add": work}).night()
    world.git("merge", BRANCH)
    assert {"a b*é", "-n"} < set(os.listdir(world.workspace)) and not (world.workspace / "old").exists()
    assert os.access(world.workspace / "tool", os.X_OK) and os.readlink(world.workspace / "link") == "tool"


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("git config --global user.useConfigOnly true; git config --global --unset user.email", "No task could be"),
        ("git branch safepark/n", "there is already a branch safepark/n"),
        ("git branch safepark", "leaves no room"),
        ("git rm -rq tests pyproject.toml; git commit -qm bare", "test"),
    ],
)
def test_what_would_fail_at_night_is_refused_in_the_evening(todo, world, mishap, words):
    todo.scripted({"Fix add": FIX})
    subprocess.run(mishap, shell=True, cwd=world.workspace, check=True)
    done = todo.night(status=None)
    assert done.returncode in (1, 2) and words in done.stderr
    assert (todo.launches, todo.worktrees, world.do(lambda engine: engine.log.runs())) == ([], [], [])


def test_a_gate_that_needs_a_folder_beside_the_checkout_is_refused_and_another_is_not(todo, world):
    world.write({"common/rules.mk": "", "docs/index": ""}, world.folder)
    world.commit({"Makefile": "include ../common/rules.mk\ncheck:\n\tcp ../docs/index ."})
    todo.scripted({"Fix add": FIX})
    said = todo.night("--gate", "make check", status=1).stderr
    assert "needs ../common/rules.mk, which is beside your checkout" in said and not todo.launches
    todo.night()
    assert todo.outcomes() == ["proven"]


@pytest.mark.parametrize("manager", ["poetry", "pipenv"])
def test_an_environment_kept_by_the_projects_path_serves_a_copy_and_a_worktree(world, sandbox, program, manager):
    world.write({"bin/.keep": ""}, world.user_home), (world.user_home / "bin" / manager).symlink_to(program(manager))
    world.env["PATH"] += f":{world.user_home}/bin"
    files = {"pyproject.toml": "[tool.poetry]\npackage-mode = false\n", "poetry.lock": ""}
    files = files if manager == "poetry" else {"Pipfile": ""}
    files |= {"Makefile": f"test:\n\t{manager} run python -m pytest\n", "tests/conftest.py": "import installed\n"}
    todo = List(world, files)
    ask = [manager, "run", "python", "-c", "import site; print(site.getsitepackages()[0])"]
    site = subprocess.check_output(ask, cwd=world.workspace, env=world.env, text=True).strip()
    world.write({"installed.py": "", "pytest.pth": os.path.dirname(pytest.__path__[0])}, Path(site))
    todo.scripted({"Fix add": FIX}).night()
    assert todo.outcomes() == ["proven"]
    assert "(succeeded, proven)" in world.cli("run", "--until-done", "--gate", "tests", "--", "sh", "-c", FIX).stderr
