"""This module finds a project's own test command."""

import asyncio
import json
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence

from safepark.errors import Refusal
from safepark.gates.files import Reader
from safepark.gates.harness import recipes_of, scripts_of
from safepark.gates.pythons import BIN, environment_elsewhere, environments_in
from safepark.host.paths import prefix_in
from safepark.host.snapshots.compare import Snapshot
from safepark.remedies import Remedy
from safepark.text import command_line

_PYTHON_TEST = re.compile(r"(?:^|/)(?:test[^/]*|[^/]*_test)\.py$")
_INSTALLED = re.compile(r"(?:^|/)(?:node_modules|site-packages|testdata|fixtures)/")
_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn"}
_SAME_RUNNER = {"npm": "npm|node|jest|vitest", "pnpm": "pnpm|node|jest|vitest", "yarn": "yarn|node|jest|vitest"}


async def find_test_command(
    files: Snapshot, workspace: str, places: Sequence[str], environment: Mapping[str, str]
) -> list[str]:
    """`places` are the folders that may have the project's Python environment, the nearest first."""
    prefix, reader = prefix_in(files.root, workspace), Reader(files.contents)
    versions = {
        each.path.removeprefix(prefix): files.version(each)
        for each in files.manifest.entries()
        if each.path.startswith(prefix) and not each.path.startswith(files.apart) and not _INSTALLED.search(each.path)
    }

    def read(path: str) -> str:
        return reader.text(versions.get(path))

    python = await _python_of(workspace, places, environment)
    found = await asyncio.to_thread(_candidates, list(versions), read, python, environment)
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(f"`{command_line(each)}`" for each in found)
        message = f"This project has more than one test command: {choices}."
    else:
        message = f"No test command was found in {workspace}: not for Python, npm, cargo, go or make."
    raise Refusal("invalid_input", message, Remedy("name_the_test_command"))


def _candidates(
    paths: list[str], read: Callable[[str], str], python: str | None, environment: Mapping[str, str]
) -> list[list[str]]:
    found = [
        _for_python(paths, read, python, environment),
        _for_node(paths, read("package.json")),
        ["cargo", "test"] if "Cargo.toml" in paths else None,
        ["go", "test", "./..."] if "go.mod" in paths else None,
    ]
    commands = [each for each in found if each]
    recipe = recipes_of(read("GNUmakefile") or read("makefile") or read("Makefile"), ["test"])
    if not recipe.strip():
        return commands
    # A Makefile that starts the same runner knows the project's own way to do that.
    runners = ("pytest|unittest" if "-m" in each or each[0] == "pytest" else each[0] for each in commands)
    others = [each for each, runner in zip(commands, runners, strict=True) if not _starts(runner, recipe)]
    return [["make", "test"], *others]


def _starts(runner: str, recipe: str) -> bool:
    return re.search(rf"\b(?:{_SAME_RUNNER.get(runner, runner)})\b", recipe) is not None


def _for_node(paths: list[str], package_json: str) -> list[str] | None:
    script = str(scripts_of(package_json).get("test", ""))
    if not script or "no test specified" in script:
        return None
    manager = str(json.loads(package_json).get("packageManager", "")).partition("@")[0]
    managers = [manager] if manager in _SAME_RUNNER else [name for lock, name in _LOCKS.items() if lock in paths]
    return [(managers or ["npm"])[0], "test"]


async def _python_of(workspace: str, places: Sequence[str], environment: Mapping[str, str]) -> str | None:
    """Return the interpreter of the project's own environment, if it has one."""
    active, elsewhere = environment.get("VIRTUAL_ENV"), await environment_elsewhere(places, environment)
    folders = [*environments_in(places), *filter(None, [active, elsewhere])]
    if not folders:
        return None
    python = os.path.join(folders[0], BIN, "python")
    return os.path.relpath(python, workspace) if os.path.dirname(folders[0]) == workspace else python


def _for_python(
    paths: list[str], read: Callable[[str], str], python: str | None, environment: Mapping[str, str]
) -> list[str] | None:
    tests = sorted(filter(_PYTHON_TEST.search, paths), key=lambda path: (path.count("/"), path))
    settings = read("pyproject.toml") + read("setup.cfg") + read("tox.ini")
    wants_pytest = "pytest" in settings or any(path.endswith(("pytest.ini", "conftest.py")) for path in paths)
    tests = [path for path in tests[:20] if re.search(r"^\s*(?:async )?def test|TestCase\)", read(path), re.MULTILINE)]
    if not (tests or "pytest" in settings or "pytest.ini" in paths):
        return None
    search = environment.get("PATH")
    installed = None if python else shutil.which("pytest", path=search)
    python = python or ("python3" if shutil.which("python3", path=search) else "python")
    if not wants_pytest and all("unittest" in read(path) and "pytest" not in read(path) for path in tests):
        folder = os.path.dirname(tests[0])
        is_found = not folder or f"{folder}/__init__.py" in paths
        return [python, "-m", "unittest", "discover", *([] if is_found else ["-s", folder])]
    beside = installed and shutil.which(python, path=os.path.dirname(installed))
    if installed and beside is None:
        return ["pytest"]
    return [python if beside in (None, shutil.which(python, path=search)) else beside or python, "-m", "pytest"]
