"""A gate runs once, in a process of its own, so that it outlives the call and the server that began it."""

import asyncio
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from safepark import markers
from safepark.home.files import read_hint, write_file
from safepark.host.processes.commands import Ended, PausedLaunch, is_let_go, own_module, run_bounded
from safepark.host.processes.identity import is_alive

_BEGAN = "began.json"


class Began(NamedTuple):
    process: str
    at: float
    digest: str
    stamps: str  # a fingerprint of the artifact's timestamps


class _Result(NamedTuple):
    code: int | None
    output: str
    problem: str
    seconds: float


class _Reported(NamedTuple):
    at: float


def gate_process(folder: Path) -> str | None:
    began = read_hint(folder / _BEGAN, Began)
    return began.process if began else None


class GateJob:
    """A damaged file never counts as a pass: without its start the gate runs again, and without its end it fails."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._began = folder / _BEGAN
        self._ended = folder / "ended.json"
        self._reported = folder / "reported"
        self._runner: PausedLaunch | None = None

    @contextmanager
    def standing_by(self, environment: dict[str, str]) -> Iterator[PausedLaunch]:
        """Have the process ready for `start`. Its imports then take place while the artifact is being read."""
        if self._runner:
            yield self._runner
            return
        command, log = own_module(__name__, str(self._ended)), self.folder / "runner.log"
        with PausedLaunch(command, self.folder.parent.parent, log, environment, pauses_itself=True) as self._runner:
            try:
                yield self._runner
            finally:
                self._runner = None

    def start(
        self,
        argv: list[str],
        cwd: str,
        timeout: float,
        run_id: str,
        digest: str,
        stamps: str,
        environment: dict[str, str],
    ) -> Began:
        self.forget()
        with self.standing_by(environment) as launch:
            began = Began(launch.process, time.time(), digest, stamps)
            write_file(self._began, began)
            launch.go(json.dumps([argv, cwd, timeout, run_id]) + "\n")
        return began

    def began(self, asked_at: float) -> Began | None:
        """Return the execution that a call made at that time shares: any whose end had not yet been reported."""
        reported = read_hint(self._reported, _Reported)
        if self._reported.exists() and (reported is None or reported.at < asked_at):
            return None
        return read_hint(self._began, Began)

    def ended(self, began: Began) -> tuple[Ended, float] | None:
        """Return how it ended and how long it took, once it has."""
        alive = is_alive(began.process)
        result = read_hint(self._ended, _Result)
        if result:
            return Ended(result.code, result.output, result.problem), result.seconds
        if alive:
            return None
        return Ended(None, "", "was interrupted"), time.time() - began.at

    def mark_reported(self) -> None:
        if self._began.exists() and not self._reported.exists():
            write_file(self._reported, _Reported(time.time()))

    def forget(self) -> None:
        for file in (self._began, self._ended, self._reported):
            file.unlink(missing_ok=True)


def _run_gate(result_file: str) -> None:
    argv, cwd, timeout, run_id = json.loads(sys.stdin.readline())
    started = time.monotonic()
    # The marker makes the gate the run's job, which a park stops.
    ended = asyncio.run(run_bounded(argv, cwd, timeout, env=markers.unmarked() | {markers.RUN: run_id}))
    write_file(result_file, _Result(*ended, round(time.monotonic() - started, 3)))


if __name__ == "__main__" and is_let_go():
    _run_gate(sys.argv[1])
