"""This module gives a worktree installed dependencies of its own, in which no path leads back to the person's."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from safepark import markers
from safepark.core.model.night import relocated
from safepark.gates.dependencies import EDITABLE, site_folders
from safepark.gates.pythons import BIN
from safepark.host.paths import is_inside

_SCRIPT_BYTES = 1 << 20
_PIPS_LAUNCHER = re.compile(r'#!.*\.exe"?\s+PK\x03\x04')
_ASK = """import json, site, sys, sysconfig
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
scripts = [sysconfig.get_path("scripts"), *([site.getuserbase() + "/bin"] if user else [])]
print(json.dumps([sys.prefix, user + site.getsitepackages(), scripts]))
"""


class Interpreter(NamedTuple):
    prefix: str
    sites: list[str]
    scripts: list[str]


def _run(*argv: str, cwd: str) -> str:
    done = subprocess.run(argv, cwd=cwd, env=markers.unmarked(), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(f"{argv[0]} has failed: {' '.join((done.stderr or done.stdout).split())[-300:]}")
    return done.stdout


def interpreter(python: str, folder: str) -> Interpreter:
    """A version manager's shim chooses by the folder."""
    prefix, sites, scripts = json.loads(_run(python, "-c", f"import sys; del sys.path[0]\n{_ASK}", cwd=folder))
    return Interpreter(prefix, *(list(filter(os.path.isdir, each)) for each in (sites, scripts)))


def lay_over(python: str, folder: str, target: str) -> None:
    """Make an environment that sees all of that interpreter's packages, and takes any new ones itself."""
    theirs = interpreter(python, folder)
    _run(python, "-I", "-m", "venv", "--without-pip", target, cwd=folder)
    own = Path(site_folders(target)[0])
    (own / "00-safepark.pth").write_text("".join(f"{each}\n" for each in theirs.sites), "utf-8")
    for site in map(Path, reversed(theirs.sites)):
        for file in (each for pattern in EDITABLE for each in site.glob(pattern)):
            content = file.read_bytes()
            if file.suffix == ".pth":  # A path in it starts at its own folder.
                lines = _text_of(file).splitlines()
                lines = [
                    os.path.normpath(site / each) if re.match(r"(?!import\s|#)\S", each) else each for each in lines
                ]
                content = ("\n".join(lines) + "\n").encode(errors="surrogateescape")
            (own / file.name).write_bytes(content)
    own_python = os.path.join(target, BIN, "python")
    for script in (each for scripts in theirs.scripts for each in Path(scripts).iterdir()):
        copy = Path(target, BIN, script.name)
        if not os.path.lexists(copy) and (body := _entry_point_in(script)):
            copy.write_bytes(os.fsencode(_shebang(own_python) + body))
            copy.chmod(0o755)


def _entry_point_in(script: Path) -> str | None:
    """Return a script that an installer has written for a package, without the lines that choose its interpreter."""
    if not (os.access(script, os.R_OK) and script.is_file() and script.stat().st_size < 2000):
        return None
    text = _text_of(script)
    first_lines = re.match(r"#!\S*python\S*\n|#!/bin/sh\n\'\'\'exec' .*\n' \'\'\'\n", text)
    return text[first_lines.end() :] if first_lines and "sys.exit(" in text else None


def _shebang(python: str) -> str:
    """The system takes neither a space nor a long path there."""
    if len(python) < 120 and " " not in python:
        return f"#!{python}\n"
    return f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n"


def copy_with_links(source: str, target: str, old_top: str, new_top: str) -> None:
    """Copy a file or a folder. A link into the old tree leads into the new one, and any other to where it did."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.islink(source):
        place = os.path.normpath(os.path.join(os.path.dirname(source), os.readlink(source)))
        if is_inside(place, [old_top]):
            place = os.path.relpath(os.path.join(new_top, os.path.relpath(place, old_top)), os.path.dirname(target))
        Path(target).unlink(missing_ok=True)
        os.symlink(place, target)
    elif os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
        for name in os.listdir(source):
            copy_with_links(os.path.join(source, name), os.path.join(target, name), old_top, new_top)
    elif os.path.isfile(source):
        Path(target).unlink(missing_ok=True)  # It may be a link, which the copy would follow.
        shutil.copy2(source, target)


def relocate(folder: str, moved: Mapping[str, str]) -> None:
    """An installer writes whole paths into scripts, and into what makes a package editable."""
    for file in _naming_paths(Path(folder)):
        if file.is_symlink() or not file.is_file() or file.stat().st_size > _SCRIPT_BYTES:
            continue
        old = _text_of(file)
        if ("\0" in old and file.suffix != ".exe") or (new := relocated(old, moved)) == old:
            continue
        mode = file.stat().st_mode
        file.unlink()  # An installer may have linked it to its cache.
        # Only pip's launchers take another path. Any other goes, since it would lead to the person's environment.
        if file.suffix != ".exe" or _PIPS_LAUNCHER.search(new):
            new = re.sub(r"\A#!(/.*/python[\d.]*)\n", lambda found: _shebang(found[1]), new)
            file.write_bytes(new.encode(errors="surrogateescape"))
            file.chmod(mode)


def _text_of(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape")


def _naming_paths(folder: Path) -> Iterator[Path]:
    for pattern in (f"{BIN}/*", ".bin/*", "pyvenv.cfg"):
        yield from folder.glob(pattern)
    for site in map(Path, site_folders(str(folder))):
        for pattern in (*EDITABLE, "*.dist-info/direct_url.json"):
            yield from site.glob(pattern)
