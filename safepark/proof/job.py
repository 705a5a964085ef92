"""A proof is made once, in a process of its own, so that it outlives the call and the server that began it."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from safepark import markers
from safepark.core.model.proof import Gate, Trial
from safepark.core.model.record import Record
from safepark.core.model.scene import Checkpoint
from safepark.engine import Engine
from safepark.errors import Code, Refusal
from safepark.home.files import read_hint, write_file
from safepark.host.processes.commands import PausedLaunch, own_module
from safepark.host.processes.identity import is_alive
from safepark.remedies import Remedy, RemedyName

_BEGAN = "began.json"


class Began(NamedTuple):
    process: str
    at: float


class _Reported(NamedTuple):
    at: float


class Order(Record):
    home: str
    run_id: str
    gate: Gate
    checkpoint: Checkpoint


class Refused(Record):
    code: Code
    message: str
    remedy: tuple[RemedyName, dict[str, Any]]


class Result(Record):
    trial: Trial | None = None
    refused: Refused | None = None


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
        order = Order(home=str(engine.home), run_id=run_id, gate=gate, checkpoint=checkpoint)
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
        result = Result()
        with suppress(OSError, ValidationError):
            result = Result.model_validate_json(self._ended.read_bytes())
        if refused := result.refused:
            raise Refusal(refused.code, refused.message, Remedy(refused.remedy[0], **refused.remedy[1]))
        if result.trial is None:
            raise Refusal("gate_failed", "The gate was interrupted.", Remedy("call_again"))
        return result.trial

    def mark_reported(self) -> None:
        if self._began.exists() and not self._reported.exists():
            write_file(self._reported, _Reported(time.time()))
