"""How the jobs of `safepark exec` ended, for whoever awaits one by its pid.

A note names the job's processes. Its keeper, which outlives them, writes the ending beside the note.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from safepark.home import write_whole
from safepark.host.processes.identity import boot_id, identify, is_alive, start_of

FOLDER = "exits"


class Ending(NamedTuple):
    code: int  # negative for a signal
    output: str


@dataclass(frozen=True)
class ExitNote:
    run_id: str
    launcher: str
    job: str | None = None
    keeper: str | None = None

    @staticmethod
    def of_this_process(run_id: str) -> "ExitNote":
        return ExitNote(run_id, identify(os.getpid()) or "")

    @property
    def is_under_way(self) -> bool:
        return any(map(is_alive, (self.launcher, self.job, self.keeper)))

    def ending_file(self, home: Path) -> Path:
        return _note_file(home, self.launcher).with_suffix(".ended")

    def ending(self, home: Path) -> Ending | None:
        try:
            code, _, output = self.ending_file(home).read_bytes().decode(errors="replace").partition("\n")
            return Ending(int(code), output)
        except (FileNotFoundError, ValueError):
            return None

    def keep(self, home: Path, job: str | None = None, keeper: str | None = None) -> None:
        """Under both pids that an agent may know the job by."""
        content = json.dumps(asdict(replace(self, job=job, keeper=keeper))).encode()
        for process in filter(None, (self.launcher, job)):
            write_whole(_note_file(home, process), content, durable=False)

    def end(self, home: Path, ending: Ending) -> None:
        """For a job that had no keeper to do it."""
        if self.ending(home) is None:
            write_whole(self.ending_file(home), f"{ending.code}\n{ending.output}".encode(), durable=False)


def note_of(home: Path, process: str) -> ExitNote | None:
    with suppress(FileNotFoundError, ValueError):
        return ExitNote(**json.loads(_note_file(home, process).read_bytes()))
    return None


def ended_job(home: Path, run_id: str, pid: int) -> str | None:
    """The run's latest job that had this pid."""
    processes = [file.stem.replace("_", "/") for file in (home / FOLDER).glob(f"{boot_id()}_{pid}_*.json")]
    own = [each for each in processes if (note := note_of(home, each)) and note.run_id == run_id]
    return max(own, key=start_of, default=None)


def _note_file(home: Path, process: str) -> Path:
    return home / FOLDER / f"{process.replace('/', '_')}.json"
