"""This module starts and ends other programs. A command is always an argv, and never a line for a shell."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from safepark import markers
from safepark.clients.adapter import Client
from safepark.clients.command import AgentCommand
from safepark.home import private_folder, private_opener, write_whole
from safepark.host.processes.identity import BASE_EXECUTABLE, identify, is_alive, pid_of, unless_unreadable
from safepark.text import mask

OUTPUT_TAIL = 4000
_LOG_LIMIT = 1 << 20


# A paused launch runs this. It waits for one byte on its input, and then becomes its command.
if sys.platform == "win32":
    # There, exec starts another process and exits. So a module of ours runs in this one, whose pid is on record.
    WHEN_TOLD = """import os, runpy, subprocess, sys
del sys.argv[0]
if os.read(0, 1):
    if sys.argv[1:3] != ["-P", "-m"]:
        from safepark.host.processes.commands import start
        sys.exit(start(sys.argv, os.environ).wait())
    del sys.argv[:3]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""
    PAUSED = (sys.executable, "-P", "-c", WHEN_TOLD)
else:
    WHEN_TOLD = "import os, sys; os.read(0, 1) and os.execvp(sys.argv[1], sys.argv[1:])"
    PAUSED = (sys.executable, "-I", "-S", "-c", WHEN_TOLD)


def resolved(argv: Sequence[str], env: Mapping[str, str], cwd: str = "") -> list[str] | str:
    """Return the command as this system takes it.

    Windows runs a batch file, such as `npm`, only from a line for cmd.
    """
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
    """Start it out of reach of what ends this process: its terminal, its group or its job."""
    if sys.platform != "win32":
        return start(argv, env, start_new_session=True, **options)
    if argv[0] == sys.executable and sys.executable != BASE_EXECUTABLE:  # whose pid would be the one on record
        argv, env = [BASE_EXECUTABLE, *argv[1:]], {**env, "__PYVENV_LAUNCHER__": sys.executable}
    flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
    with suppress(PermissionError):  # some jobs let nothing leave
        return start(argv, env, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
    return start(argv, env, creationflags=flags, **options)


def kill_group(pid: int) -> None:
    """Kill a process that was started in a session of its own, and all that it has started.

    On Windows, those are found only while it still runs.
    """
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        return
    import psutil

    with unless_unreadable():
        leader = psutil.Process(pid)
        for process in [leader, *leader.children(recursive=True)]:
            with unless_unreadable():
                process.kill()


class Ended(NamedTuple):
    code: int | None
    output: str
    problem: str = ""  # why there is no exit code


def own_module(module: str, *arguments: str) -> list[str]:
    # -P keeps the working directory, which an agent may write, off the import path.
    return [sys.executable, "-P", "-m", module, *arguments]


async def run_bounded(
    argv: Sequence[str],
    cwd: str | Path,
    timeout: float,
    *,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    keep: int = OUTPUT_TAIL,
) -> Ended:
    """Run a command to its end or its time limit, keep the end of its output, and then `kill_group`."""
    loop, env = asyncio.get_running_loop(), markers.unmarked() if env is None else env
    command = resolved(argv, env, str(cwd))
    collect = partial(_Collector, 4 * keep)
    if isinstance(command, str):
        launch = partial(loop.subprocess_shell, collect, command)
    else:
        launch = partial(loop.subprocess_exec, collect, *command)
    try:
        transport, collector = await launch(
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        return Ended(None, "", f"could not be started: {error.strerror} ({error.filename})")
    try:
        pipe = transport.get_pipe_transport(0)
        if isinstance(pipe, asyncio.WriteTransport):
            pipe.write(stdin)
            pipe.close()
        await asyncio.wait([collector.exited], timeout=timeout)
        code = transport.get_returncode()
    finally:
        kill_group(transport.get_pid())
        await asyncio.wait([collector.drained], timeout=1)
        transport.close()
    output = mask(collector.tail.decode(errors="replace"))[-keep:]
    if code is None:
        return Ended(None, output, f"did not end within {timeout:g} s")
    return Ended(code, output)


class _Collector(asyncio.SubprocessProtocol):
    def __init__(self, keep: int) -> None:
        self._keep = keep
        self.tail = b""
        self.exited = asyncio.get_running_loop().create_future()
        self.drained = asyncio.get_running_loop().create_future()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self.tail = (self.tail + os.fsencode(data))[-self._keep :]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)


def detach(
    argv: Sequence[str], cwd: str | Path, log: Path, env: Mapping[str, str], stdin: int = subprocess.DEVNULL
) -> "subprocess.Popen[bytes]":
    """Start a process that outlives this one."""
    private_folder(log.parent)
    cap_log(log)
    with open(log, "ab", opener=private_opener) as output:
        process = start_detached(argv, env, cwd=cwd, stdin=stdin, stdout=output, stderr=output)
    threading.Thread(target=process.wait, daemon=True).start()
    return process


def cap_log(log: Path) -> None:
    """Its end moves to `NAME.1`. The file itself stays, since its writers have it open and append to it."""
    with suppress(FileNotFoundError):
        if log.stat().st_size > _LOG_LIMIT:
            with open(log, "r+b") as file:
                file.seek(max(0, os.fstat(file.fileno()).st_size - _LOG_LIMIT))
                end = file.read(2 * _LOG_LIMIT)
                file.truncate(0)
            write_whole(f"{log}.1", end[-_LOG_LIMIT:], durable=False)


def cap_logs(home: Path) -> None:
    for log in home.glob("logs/*.log"):
        with suppress(OSError):  # a full disk must not end the watcher
            cap_log(log)


class PausedLaunch:
    """This is a detached process that exists, so it can be recorded, but runs its command only after `go`.

    If this process dies first, the command never runs. So nothing starts that the log does not know of.
    A command that `pauses_itself` starts at once, and does nothing before `is_let_go`.
    """

    def __init__(
        self, argv: Sequence[str], cwd: str | Path, log: Path, env: Mapping[str, str], pauses_itself: bool = False
    ) -> None:
        reading, self._go_pipe = os.pipe()
        try:
            process = detach(argv if pauses_itself else [*PAUSED, *argv], cwd, log, env, reading)
        except OSError:
            os.close(self._go_pipe)
            raise
        finally:
            os.close(reading)
        self.process = identify(process.pid) or ""

    def __enter__(self) -> "PausedLaunch":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._go_pipe)

    def go(self, stdin: str = "") -> None:
        with suppress(BrokenPipeError):
            os.write(self._go_pipe, b"!" + stdin.encode())


def is_let_go() -> bool:
    """Wait for `PausedLaunch.go`. Returns False if the launch was given up."""
    return bool(os.read(0, 1))


async def is_shutting_down() -> bool:
    """Ask systemd, and the kernel of macOS. The answer is no where there is neither."""
    if (await run_bounded(["systemctl", "is-system-running"], "/", 2)).output.strip() == "stopping":
        return True
    sysctl = shutil.which("sysctl") or "/usr/sbin/sysctl"
    answer = (await run_bounded([sysctl, "-n", "kern.willshutdown"], "/", 2)).output.strip()
    return answer.isdecimal() and int(answer) != 0


def command_of(process: str | None) -> tuple[list[str], dict[str, str]]:
    """Return the command line and environment that it was started with, or nothing if it has gone."""
    import psutil

    with unless_unreadable():
        if process and is_alive(process):
            found = psutil.Process(pid_of(process))
            return found.cmdline(), found.environ()
    return [], {}


def observed_command(client: Client, conversation: str | None, process: str | None) -> AgentCommand:
    """Read it from the client's own process, since a client keeps some variables from its servers and hooks."""
    argv, environment = command_of(process)
    if client.split_command(argv) is None:
        argv, environment = [], dict(os.environ)
    return AgentCommand(argv, environment=markers.unmarked(environment=environment), conversation=conversation)
