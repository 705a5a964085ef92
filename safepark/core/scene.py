"""What the server saw of a scene."""

from typing import Literal

from safepark.core.record import Record

Change = Literal["added", "modified", "removed"]


class PortOrLock(Record):
    """A port or lock that a stopped process had."""

    name: str
    free: bool = False


class Seen(Record):
    pid: int
    command: str
    why: str
    container: str | None = None  # its name; `pid` is then that of its first process
    may_be_own: bool | None = None  # it has no tag, but began near the workspace during the run

    @property
    def label(self) -> str:
        return f"container {self.container}" if self.container else f"pid {self.pid}"


class Stopped(Seen):
    ended: str = ""
    ports: list[PortOrLock] = []
    locks: list[PortOrLock] = []
    mounts: list[str] | None = None

    @property
    def survived(self) -> bool:
        return self.ended == "still running"


class Disturbance(Record):
    """Something that can still change the workspace."""

    why: str
    pid: int | None = None
    command: str | None = None
    path: str | None = None
    container: str | None = None

    def describe(self) -> str:
        process = f"pid {self.pid} ({self.command}) " if self.pid else ""
        if self.container:
            process = f"container {self.container} ({self.command}) "
        return f"{process}{self.why} {self.path or ''}".strip()


class Scene(Record):
    verdict: Literal["clean", "not_clean", "unverified"]
    reason: str | None = None
    remaining: list[Disturbance] = []
    reported: list[Seen] = []  # near the workspace, not the run's to stop, and not writing
    exceptions: list[str] = []
    kept_processes: list[str] = []
    notes: list[str] = []
    quiet_seconds: float = 0
    files_watched: int = 0


class FileChange(Record):
    path: str
    change: Change
    insertions: int | None = None
    deletions: int | None = None


class SavedWork(Record):
    manifest: str
    head: str | None = None
    branch: str | None = None
    files: int = 0
    files_copied: int = 0
    changed: int = 0
    diffstat: list[FileChange] = []
    patch: str | None = None
    not_copied: list[str] = []  # what should have been saved, and could not be
    left_out: list[str] | None = None  # what is never saved, such as ignored files
    unlisted: int | None = None  # how many more those two lists would have
    commits: int | None = None  # that no remote had
    logs: list[str] = []
