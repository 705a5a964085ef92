"""This module finds a project's Python environment."""

import base64
import glob
import hashlib
import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from safepark.gates.privacy import home_of
from safepark.host.processes.commands import run_bounded

BIN = "Scripts" if os.name == "nt" else "bin"


def environments_in(folders: Sequence[str]) -> list[str]:
    """Return the Python environments at the top of those folders, the usual names first."""
    found = []
    for folder in folders:
        markers = glob.glob(os.path.join(glob.escape(folder), "*", "pyvenv.cfg"), include_hidden=True)
        found += sorted(map(os.path.dirname, markers), key=lambda each: (not each.endswith(os.sep + ".venv"), each))
    return found


async def environment_elsewhere(folders: Sequence[str], environment: Mapping[str, str]) -> str | None:
    """Return the one that Poetry or Pipenv keeps for a project that has no other.

    Both find it by the project's path, so they would miss it from a copy or a worktree.
    """
    if environment.get("VIRTUAL_ENV") or environments_in(folders):
        return None
    found: list[Path] = []
    for folder in map(Path, dict.fromkeys(folders)):
        if (folder / "poetry.lock").exists():
            found += await _of_poetry(folder, environment)
        if (folder / "Pipfile").exists():
            found += _of_pipenv(folder, environment)
    # A gate may read it, so a link to some other folder does not count.
    return next((str(each) for each in found if not each.is_symlink() and (each / "pyvenv.cfg").exists()), None)


async def _of_poetry(project: Path, environment: Mapping[str, str]) -> list[Path]:
    """Asked within the project, Poetry would run an interpreter that the agent can choose."""
    question = ["poetry", "--no-plugins", "config", "virtualenvs.path"]
    ended = await run_bounded(question, home_of(environment), 30, env=environment)
    if ended.code != 0:
        return []
    store = Path(ended.output.strip().rpartition("\n")[2]).expanduser()
    digest = hashlib.sha256(os.fsencode(os.path.normcase(project.resolve()))).digest()
    mark = base64.urlsafe_b64encode(digest).decode()[:8]
    version = "*"
    with suppress(OSError, tomllib.TOMLDecodeError):  # `poetry env use` notes its choice there.
        choices = tomllib.loads((store / "envs.toml").read_text("utf-8"))
        version = next((choice["minor"] for name, choice in choices.items() if name.endswith(mark)), version)
    return sorted(store.glob(f"*-{mark}-py{version}"), key=lambda each: -each.lstat().st_mtime)


def _of_pipenv(project: Path, environment: Mapping[str, str]) -> list[Path]:
    data = Path(environment.get("XDG_DATA_HOME") or home_of(environment) / ".local/share")
    usual = home_of(environment) / ".virtualenvs" if os.name == "nt" else data / "virtualenvs"
    notes = Path(environment.get("WORKON_HOME") or usual).expanduser().glob("*/.project")
    return sorted(each.parent for each in notes if Path(each.read_text(errors="replace").strip()) == project)
