"""Starting a supervisor that outlives whoever starts it: for a wake, a retry, or a loop that has lost its own."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from safepark.host.processes.commands import PausedLaunch, own_module
from safepark.loop.launches import Launch

Duty = Literal["command", "loop", "wake_command", "conversation"]


class DetachedSupervisor(PausedLaunch):
    """Its launch goes by its standard input, which unlike its command line no other user can read."""

    def __init__(self, run_id: str, duty: Duty, launch: Launch, environment: Mapping[str, str], log: Path) -> None:
        super().__init__(own_module("safepark.supervision", run_id, duty), launch.folder, log, environment)
        self._launch = launch

    def __enter__(self) -> "DetachedSupervisor":
        return self

    def begin(self) -> None:
        self.go(json.dumps(asdict(self._launch)))


def run_log(home: Path, run_id: str) -> Path:
    return home / "logs" / f"run-{run_id}.log"


def wake_log(home: Path, run_id: str) -> Path:
    return home / "logs" / f"wake-{run_id}.log"
