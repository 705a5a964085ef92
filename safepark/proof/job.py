"""A proof is made once, in a process of its own, so that it outlives the call and the server that began it."""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from safepark import markers
from safepark.core.model.proof import Gate
from safepark.core.model.record import Record
from safepark.core.model.scene import Checkpoint
from safepark.engine import Engine, open_engine
from safepark.errors import Code, Refusal, as_refusal
from safepark.home import write_whole
from safepark.home.files import read_hint, write_file
from safepark.host.processes.commands import PausedLaunch, is_let_go, own_module
from safepark.host.processes.identity import is_alive
from safepark.proof.prove import Trial, run_trial
from safepark.remedies import Remedy, RemedyName

_BEGAN = "began.json"


class Began(NamedTuple):
    process: str
    at: float


class _Reported(NamedTuple):
    at: float


class _Order(Record):
    home: str
    run_id: str
    gate: Gate
    checkpoint: Checkpoint


class _Refused(Record):
    code: Code
    message: str
    remedy: tuple[RemedyName, dict[str, Any]]


class _Result(Record):
    trial: Trial | None = None
    refused: _Refused | None = None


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

    def start(self, engine: Engine, run_id: str, gate: Gate, checkpoint: Checkpoint) -> Began:
        for file in (self._began, self._ended, self._reported):
            file.unlink(missing_ok=True)
        command, log = own_module("safepark.proof", str(self._ended)), self.folder / "runner.log"
        # The marker makes it the run's job, which a park stops.
        environment = engine.workspace_environment | {markers.RUN: run_id}
        order = _Order(home=str(engine.home), run_id=run_id, gate=gate, checkpoint=checkpoint)
        with PausedLaunch(command, engine.home, log, environment, pauses_itself=True) as launch:
            began = Began(launch.process, time.time())
            write_file(self._began, began)
            launch.go(order.model_dump_json() + "\n")
        return began

    def began(self, asked_at: float) -> Began | None:
        """Return the execution that a call made at that time shares: any whose end had not yet been reported."""
        reported = read_hint(self._reported, _Reported)
        if self._reported.exists() and (reported is None or reported.at < asked_at):
            return None
        return read_hint(self._began, Began)

    def ended(self, began: Began) -> Trial | None:
        """Return what it has found, once it has ended."""
        if is_alive(began.process):
            return None
        result = _Result()
        with suppress(OSError, ValidationError):
            result = _Result.model_validate_json(self._ended.read_bytes())
        if refused := result.refused:
            raise Refusal(refused.code, refused.message, Remedy(refused.remedy[0], **refused.remedy[1]))
        if result.trial is None:
            raise Refusal("gate_failed", "The gate was interrupted.", Remedy("call_again"))
        return result.trial

    def mark_reported(self) -> None:
        if self._began.exists() and not self._reported.exists():
            write_file(self._reported, _Reported(time.time()))


async def _carry_out(order: _Order) -> _Result:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None
    signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))  # It then removes its copy.
    try:
        async with open_engine(order.home, watcher=False) as engine:
            run = await engine.log.load(order.run_id)
            return _Result(trial=await run_trial(engine, run, order.gate, order.checkpoint))
    except (Refusal, OSError) as error:
        refusal = as_refusal(error)
        remedy = refusal.remedy or Remedy("try_again_once_mended")
        return _Result(refused=_Refused(code=refusal.code, message=refusal.message, remedy=remedy.parts[0]))


def main() -> None:
    if not is_let_go():
        return
    with suppress(asyncio.CancelledError):
        result = asyncio.run(_carry_out(_Order.model_validate_json(sys.stdin.buffer.readline())))
        write_whole(sys.argv[1], result.model_dump_json().encode())
        os._exit(0)  # Its caller waits for this, and tearing down takes a while.
