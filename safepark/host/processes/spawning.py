"""Where starting and ending a program differs between Windows and the other systems."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from safepark.host.processes.identity import BASE_EXECUTABLE

# A paused launch runs this. It waits for one byte on its input, and then becomes its command.
if sys.platform == "win32":
    # There, exec starts another process and exits. So a module of ours runs in this one, whose pid is on record.
    WHEN_TOLD = """import os, runpy, subprocess, sys
del sys.argv[0]
if os.read(0, 1):
    if sys.argv[1:3] != ["-P", "-m"]:
        from safepark.host.processes.spawning import start
        sys.exit(start(sys.argv, os.environ).wait())
    del sys.argv[:3]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""
    PAUSED = (sys.executable, "-P", "-c", WHEN_TOLD)
else:
    WHEN_TOLD = "import os, sys; os.read(0, 1) and os.execvp(sys.argv[1], sys.argv[1:])"
    PAUSED = (sys.executable, "-I", "-S", "-c", WHEN_TOLD)


def resolved(argv: Sequence[str], env: Mapping[str, str], cwd: str = "") -> list[str] | str:
    """The command as this system takes it. Windows runs a batch file, such as `npm`, only from a line for cmd."""
    if sys.platform != "win32":
        return list(argv)
    program = _find_program(argv[0], env, cwd) or argv[0]
    if program.lower().endswith((".cmd", ".bat")):
        return " ".join(map(_for_cmd, [program, *argv[1:]]))
    return [program, *argv[1:]]


def _find_program(name: str, env: Mapping[str, str], cwd: str) -> str | None:
    """Left to itself, Windows first looks in this process's folder, and reads a relative path from there too."""
    endings = env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").split(";")
    names = [name] if os.path.splitext(name)[1].upper() in endings else [name + ending for ending in endings]
    folders = [cwd] if os.path.dirname(name) else filter(None, env.get("PATH", "").split(os.pathsep))
    candidates = (os.path.abspath(os.path.join(folder, each)) for folder in folders for each in names)
    return next(filter(os.path.isfile, candidates), None)


def _for_cmd(word: str) -> str:
    """cmd cannot carry a line break. An empty expansion after each percent sign keeps it from naming a variable."""
    if re.fullmatch(r"[\w.:/\\@+-]+", word):
        return word
    word = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", re.sub(r"[\r\n]+", " ", word))
    return '"' + word.replace("%", "%%cd:~,%") + '"'


def start(argv: Sequence[str], env: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
    command = resolved(argv, env, str(options.get("cwd") or ""))
    return subprocess.Popen(command, env=env, shell=isinstance(command, str), **options)


def start_detached(argv: Sequence[str], env: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
    """Out of reach of what ends this process: its terminal, its group or its job."""
    if sys.platform != "win32":
        return start(argv, env, start_new_session=True, **options)
    if argv[0] == sys.executable and sys.executable != BASE_EXECUTABLE:  # whose pid would be the one on record
        argv, env = [BASE_EXECUTABLE, *argv[1:]], {**env, "__PYVENV_LAUNCHER__": sys.executable}
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with suppress(PermissionError):  # some jobs let nothing leave
        return start(argv, env, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
    return start(argv, env, creationflags=flags, **options)


def kill_group(pid: int) -> None:
    """A process that was started in a session of its own, and all that it has started.

    On Windows, those are found only while it still runs.
    """
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        return
    import psutil

    with suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in [leader, *leader.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
