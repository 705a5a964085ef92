"""These files say how the jobs of `safepark exec` ended, for whoever awaits one by its pid.

A note names the job's processes. Its keeper, which outlives them, writes the ending beside the note.
"""

from pathlib import Path
from typing import NamedTuple

from safepark.home import write_whole
from safepark.home.files import DamagedFile, read_file, read_hint, write_file

FOLDER = "exits"


class Ending(NamedTuple):
    code: int  # It is negative for a signal.
    output: str


class ExitNote(NamedTuple):
    run_id: str
    launcher: str
    job: str | None = None
    keeper: str | None = None

    @property
    def processes(self) -> list[str]:
        return list(filter(None, (self.launcher, self.job, self.keeper)))

    def keep(self, home: Path, job: str | None = None, keeper: str | None = None) -> None:
        """Write it under both pids that an agent may know the job by."""
        for process in filter(None, (self.launcher, job)):
            write_file(_note_file(home, process), self._replace(job=job, keeper=keeper)._asdict())

    def ending_file(self, home: Path) -> Path:
        return _note_file(home, self.launcher).with_suffix(".ended")

    def ending(self, home: Path) -> Ending | None:
        """Raises `DamagedFile`."""
        try:
            code, output = self.ending_file(home).read_bytes().decode(errors="replace").split("\n", 1)
            return Ending(int(code), output)
        except FileNotFoundError:
            return None
        except ValueError:
            raise DamagedFile(self.ending_file(home)) from None

    def end(self, home: Path, ending: Ending) -> None:
        """Write the ending of a job that had no keeper to do it."""
        if not self.ending_file(home).exists():
            write_whole(self.ending_file(home), f"{ending.code}\n{ending.output}".encode())


def exit_note(home: Path, process: str) -> ExitNote | None:
    """Raises `DamagedFile`."""
    return read_file(_note_file(home, process), ExitNote)


def jobs_with_pid(home: Path, run_id: str, boot: str, pid: int) -> list[str]:
    """List the run's jobs that had this pid. One whose note is damaged may have been the run's."""
    jobs = []
    for file in (home / FOLDER).glob(f"{boot}_{pid}_*.json"):
        note = read_hint(file, ExitNote)
        if note is None or note.run_id == run_id:
            jobs.append(file.stem.replace("_", "/"))
    return jobs


def _note_file(home: Path, process: str) -> Path:
    return home / FOLDER / f"{process.replace('/', '_')}.json"
