"""These records hold what the server saw of a scene, and of the work in it."""

from datetime import datetime
from typing import Literal

from safepark.core.model.record import Record
from safepark.text import within

Change = Literal["added", "modified", "removed", "renamed"]
Occasion = Literal["start", "round", "wait", "park", "interruption", "end", "resume", "undo"]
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
    was: str | None = None  # This is its path before a rename.

    def describe(self) -> str:
        counts = f"+{self.insertions} -{self.deletions}" if self.insertions or self.deletions else None
        return f"{self.change} {within('', self.was, ' to ')}{self.path}" + within(
            " (", "; ".join(filter(None, [counts, self.note])), ")"
        )


class Commit(Record):
    id: str
    subject: str
    repository: str | None = None  # This is the path of a nested one.


class ChangeSummary(Record):
    """This is what has changed in a workspace since its run began.

    Each list is the first part of what its count says. Those that may be None came with format 3.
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
    dropped_commits: int | None = None  # The start had these, and no branch, tag or remote has them now.
    files: list[FileChange] = []  # These differ from the start, on disk or in the last commit.
    file_count: int = 0
    committed: list[FileChange] | None = None  # This is what a merge would bring.
    committed_count: int | None = None
    only_in_history: list[str] | None = None  # One of its commits changed these, and another took that back.
    not_committed: list[FileChange] | None = None
    uncommitted: int = 0
    discarded: list[str] | None = None  # These had uncommitted changes at the start, of which nothing is left.
    discarded_count: int | None = None
    discarded_later: list[str] | None = None  # These were changed while its agent was stopped, and nothing is left.
    discarded_later_count: int | None = None
    not_as_judged: list[str] | None = (
        None  # In these, the last commit differs from the state that the verdict is about.
    )
    not_as_judged_count: int | None = None
    lacks_only_older_changes: bool | None = None  # All of those were uncommitted at the start.
    has_stashed: bool | None = None
    with_credentials: list[str] | None = None  # It has added what seems to be one to each of these files.
    other_branches: list[str] | None = None  # It has moved or made these too.
    insertions: int = 0
    deletions: int = 0
    uncompared: int | None = None  # This many files were too large to compare, so their lines are not among those.
    counts_older_lines: bool = False  # of files that already had uncommitted changes
    tests: list[FileChange] = []
    test_count: int = 0
    protected: list[str] = []
    protected_key: str | None = None
    diff: str | None = None  # the digest of every file's change, with its lines


class Checkpoint(Record):
    """This names one state of the work. Before format 3, there was no occasion."""

    manifest: str
    head: str | None = None
    branch: str | None = None
    occasion: Occasion | None = None
    within: str | None = None  # This is the workspace's path, where the folder above it was saved.
    folder: str | None = None  # This tells that folder from another in its place.

    def in_brief(self) -> "Checkpoint":
        return Checkpoint(**self.model_dump(include=set(Checkpoint.model_fields)))


class Pause(Record):
    """The work has changed while the run's agent was stopped."""

    left: Checkpoint
    found: Checkpoint


class SavedWork(Checkpoint):
    differs: int | None = None  # This many files differ from the checkpoint before.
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

    def describe(self, most: int = _LISTED) -> list[str]:
        moves = (("HEAD", self.head), ("The branch", self.branch))
        lists = (("Modified", self.modified), ("Removed", self.removed), ("Added", self.added))
        return [
            *(f"{name} moved from {moved.was} to {moved.now}" for name, moved in moves if moved),
            *(f"{label} ({len(paths)}): {', '.join(paths[:most])}" for label, paths in lists if paths),
        ]

    def shortened(self, most: int = _LISTED) -> "Drift":
        lists = {"added": self.added, "modified": self.modified, "removed": self.removed}
        omitted = sum(len(paths[most:]) for paths in lists.values())
        return self.model_copy(
            update={**{name: paths[:most] for name, paths in lists.items()}, "omitted": omitted or None}
        )
