"""A job is a command under the keeper, seen from the process that started it and passes its signals on."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from safepark import markers
from safepark.host.processes.commands import start
from safepark.host.processes.identity import identify, is_alive, signal_process

_STOPS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_HEARD = (*_STOPS, "SIGUSR1", "SIGUSR2")
_listeners: list[Callable[[int], None]] = []
_KEEPER = str(Path(__file__).parents[2] / "supervision" / "keeper.py")
LOG = "SAFEPARK_LOG"  # among a job's variables, this has the keeper fill `output` and that file
ENDING = "SAFEPARK_ENDING"  # and this has it write how the job ended to that file


def is_stop(number: int) -> bool:
    return signal.Signals(number).name in _STOPS


@contextmanager
def hearing_signals(listener: Callable[[int], None]) -> Iterator[None]:
    """One that is ignored, as under nohup, stays so."""
    loop = asyncio.get_running_loop()
    numbers = []
    if not _listeners and os.name == "posix":
        numbers = [signal.Signals[name] for name in _HEARD if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN]
    for number in numbers:
        loop.add_signal_handler(number, _tell, number)
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
        for number in numbers:
            loop.remove_signal_handler(number)


def _tell(number: int) -> None:
    for listener in _listeners:
        listener(number)


class Job:
    def __init__(
        self,
        home: Path,
        run_id: str,
        argv: Sequence[str],
        extra: Mapping[str, str] | None = None,
        stdin: IO[bytes] | None = None,
        folder: str | None = None,
        is_quiet: bool = False,
    ) -> None:
        self._shown = subprocess.DEVNULL if is_quiet else None
        self._folder = folder
        self._stdin = stdin
        self._argv = argv
        self._tag = markers.limit_tag(str(home), run_id)
        self._environment = {**os.environ, markers.RUN: run_id, **(extra or {})}
        if folder and os.path.realpath(os.environ.get("PWD", "")) != os.path.realpath(folder):
            self._environment["PWD"] = folder
        self._process: str | None = None
        self._early_signals: list[int] = []
        self.created_at = time.time()
        self.output = ""

    async def run(self, once_started: Callable[[str | None, str | None], None] | None = None) -> int | None:
        """Return its exit code, negative for a signal; None if its keeper died and took that knowledge with it.

        `once_started` is given the job's process and its keeper's.
        """
        if sys.platform == "win32":
            return await self._run_with_no_keeper(once_started)
        reading, writing = os.pipe()
        reports = asyncio.StreamReader()
        with hearing_signals(self._pass_on), open(reading, "rb") as pipe:
            try:
                command = [sys.executable, "-I", "-S", _KEEPER, str(writing), str(self._tag), *self._argv]
                keeper = subprocess.Popen(
                    command,
                    cwd=self._folder,
                    env=self._environment,
                    stdin=self._stdin,
                    stdout=self._shown,
                    stderr=self._shown,
                    pass_fds=[writing],
                )
            finally:
                os.close(writing)
            threading.Thread(target=keeper.wait, daemon=True).start()
            loop = asyncio.get_running_loop()
            transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reports), pipe)
            try:
                self._process = identify(int(await reports.readline() or 0))
                if once_started:
                    once_started(self._process, identify(keeper.pid))
                for number in self._early_signals:
                    self._pass_on(number)
                status = await reports.readline()
                if status:
                    self.output = (await reports.read()).decode(errors="replace")
                    return int(status)
                while is_alive(self._process):
                    await asyncio.sleep(0.1)
                return None
            finally:
                transport.close()

    async def _run_with_no_keeper(self, once_started: Callable[[str | None, str | None], None] | None) -> int:
        try:
            job = start(self._argv, self._environment, cwd=self._folder, stdin=self._stdin)
        except OSError as error:
            print(f"safepark: {self._argv[0]}: {error.strerror}", file=sys.stderr)
            return 127 if isinstance(error, FileNotFoundError) else 126
        self._process = identify(job.pid)
        if once_started:
            once_started(self._process, None)
        return await asyncio.to_thread(job.wait)

    def kill(self) -> None:
        if self._process:
            signal_process(self._process, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _pass_on(self, number: int) -> None:
        if self._process is None:
            self._early_signals.append(number)
        elif not _came_from_the_terminal(number):  # which has told the job too
            signal_process(self._process, number)


def _came_from_the_terminal(number: int) -> bool:
    if sys.platform != "win32" and number in (signal.SIGINT, signal.SIGQUIT):
        for descriptor in (0, 1, 2):
            with suppress(OSError):
                return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def shell_status(code: int | None) -> int:
    if code is None:
        return 125
    if code < 0:
        return 128 - code
    return code
