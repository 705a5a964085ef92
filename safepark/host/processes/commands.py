"""Starting other programs: always an argv, never a shell."""

import asyncio
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from safepark import markers
from safepark.home import private_folder, private_opener, write_whole
from safepark.host.processes.identity import identify
from safepark.host.processes.spawning import PAUSED, kill_group, resolved, start_detached
from safepark.text import mask

OUTPUT_TAIL = 4000
_LOG_LIMIT = 1 << 20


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
    """A detached process that exists, so it can be recorded, but runs its command only after `go`.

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
    """Waits for `PausedLaunch.go`. False if the launch was given up."""
    return bool(os.read(0, 1))
