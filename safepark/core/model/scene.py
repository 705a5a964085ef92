"""These records hold what the server saw of a scene, and of the work in it."""

from datetime import datetime
from typing import Literal

from safepark.core.model.record import Record
from safepark.text import within

Change = Literal["added", "modified", "removed"]
NO_WORKSPACE = "the run has no workspace, so no files were watched"
_LISTED = 100


class PortOrLock(Record):
    """This is a port or lock that a stopped process had."""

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
    is_running: bool | None = None  # Before format 3, only `ended` said that it had survived.

    @property
    def survived(self) -> bool:
        return self.ended == "still running" if self.is_running is None else self.is_running


class Disturbance(Record):
    """This is something that can still change the workspace."""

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
    kept_jobs: list[str] | None = None  # These are among the exceptions. Before format 3, only their words said so.

    @property
    def jobs_kept_running(self) -> list[str]:
        if self.kept_jobs is None:
            return [each for each in self.exceptions if "was kept running" in each]
        return self.kept_jobs


class FileChange(Record):
    path: str
    change: Change
    insertions: int | None = None
    deletions: int | None = None
    note: str | None = None  # what its lines do not tell, such as that it is binary

    def describe(self) -> str:
        counts = f"+{self.insertions} -{self.deletions}" if self.insertions or self.deletions else None
        return f"{self.change} {self.path}" + within(" (", "; ".join(filter(None, [counts, self.note])), ")")


class Commit(Record):
    id: str
    subject: str


class ChangeSummary(Record):
    """This is what has changed in a workspace since its run began.

    Each list is the first part of what its count says.
    """

    since: datetime
    # `files` were noted at the start. With a `commit` alone, older uncommitted work counts too. A `time` is a guess.
    basis: Literal["files", "commit", "time"]
    base: str | None = None
    head: str | None = None
    branch: str | None = None
    commits: list[Commit] = []
    commit_count: int = 0
    unpushed: int = 0  # as far as the repository knows
    commits_on_other_branches: int = 0  # made since, by this run or another
    moved_to: str | None = None  # the commit that its work now rests on, after a pull or a switch of branch
    files: list[FileChange] = []
    file_count: int = 0
    uncommitted: int = 0
    insertions: int = 0
    deletions: int = 0
    counts_older_lines: bool = False  # of files that already had uncommitted changes
    tests: list[FileChange] = []
    test_count: int = 0
    protected: list[str] = []  # changed or removed
    protected_key: str | None = None
    diff: str | None = None  # the digest of every file's change, with its lines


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
    tally: ChangeSummary | None = None  # the fold moves it to the run


class Moved(Record):
    was: str | None
    now: str | None


class Drift(Record):
    added: list[str] = []
    modified: list[str] = []
    removed: list[str] = []
    head: Moved | None = None
    branch: Moved | None = None
    workspace_missing: bool | None = None
    unknown: str | None = None  # why nothing could be compared
    omitted: int | None = None

    def shortened(self) -> "Drift":
        lists = {"added": self.added, "modified": self.modified, "removed": self.removed}
        omitted = sum(len(paths[_LISTED:]) for paths in lists.values())
        return self.model_copy(
            update={**{name: paths[:_LISTED] for name, paths in lists.items()}, "omitted": omitted or None}
        )
