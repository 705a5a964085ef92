"""Some paths may change without spoiling a park. Each one that matters is listed in the record."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence

from safepark.clients import CLIENTS
from safepark.core.model.reports import KeptJob
from safepark.errors import invalid
from safepark.host.files.globs import covers, matcher, relative_pattern

OWN_FILE = "a client's or editor's own file"
# What clients, editors and file browsers write just by being open.
EVERYDAY = (
    *(folder for client in CLIENTS.values() for folder in client.own_folders),
    *(".idea", ".vs", ".zed", ".cache/clangd"),
    *(".*.sw?", ".#*", "#*#", ".DS_Store", ".git/FETCH_HEAD", ".git/fsmonitor--daemon*"),
    *("FETCH_HEAD", "maintenance.lock"),  # a fetch that finds nothing, also in a submodule or a worktree
)
# Some clients keep worktrees in their own folder, and those are work.
_WORKTREE = re.compile(r"(?:^|.*/)\.(?!git/)[^/]+/worktrees(?:/[^/]+)?(?:/|$)")
_UNRELATED_PATHS = ("~", "q/z")  # Only a pattern for everything covers both.


class Exemptions:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._reasons: dict[str, str] = {}
        self.used: dict[str, str] = {}

    def add(self, patterns: Iterable[str], reason: str, *, always_listed: bool = False) -> None:
        for pattern in patterns:
            pattern = relative_pattern(pattern, self._workspace)
            self._reasons.setdefault(pattern, reason)
            if always_listed:
                self.used.setdefault(_as_listed(pattern), reason)

    def cover(self, path: str) -> bool:
        within_worktree = _WORKTREE.sub("", path)
        for pattern, reason in self._reasons.items():
            if covers(pattern, within_worktree if reason == OWN_FILE else path):
                self.used.setdefault(_as_listed(pattern), reason)
                return True
        return False


def _as_listed(pattern: str) -> str:
    return posixpath.normpath(pattern).removesuffix("/**")


def check_kept_jobs(jobs: Sequence[KeptJob], workspace: str | None) -> None:
    for job in jobs:
        if job.pid is None and not job.container and len(job.command or "") < 3:
            raise invalid(
                "keep_running", "each job needs its `pid` or `container`, or at least three characters of its `command`"
            )
        for pattern in job.writes:
            covers_it = matcher(relative_pattern(pattern, workspace or os.sep))
            if not pattern.strip("*?./") or all(map(covers_it, _UNRELATED_PATHS)):
                raise invalid(
                    "keep_running", f"writes={pattern!r} would exempt the whole workspace; name what it writes"
                )
