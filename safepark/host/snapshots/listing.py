"""Which files make up the work in a folder: what git tracks or would track, repository by repository."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from safepark.host.snapshots.git import Git, GitError

GITLINK = "160000"
_ENTRY = re.compile(
    r"(\d{6}) (\w+) (\d)\t([^\0]*)\0"
    r"(?:  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*\n.*\n  size: (\d+)\tflags: (\w+)\n)?"
)
_GITLINK_ENTRY = re.compile(rf"{GITLINK} \w+ \d\t([^\0]*)\0")


@dataclass
class Part:
    """One repository, or the files outside any. Its paths are relative to `prefix`."""

    prefix: str
    git: Git | None
    untracked: list[str]
    index: str = ""

    def entries(self) -> Iterator[tuple[str, ...]]:
        """Mode, object, stage and path; then, if asked for, git's cached ctime, mtime, size and flags."""
        return (found.groups("0") for found in _ENTRY.finditer(self.index))

    def paths(self) -> Iterator[str]:
        tracked = dict.fromkeys(entry[3] for entry in self.entries() if entry[0] != GITLINK)
        return (self.prefix + path for paths in (tracked, self.untracked) for path in paths)


def survey(root: str, *, cached_stats: bool = False, honour_ignores: bool = False, skip: str = "") -> Iterator[Part]:
    """`honour_ignores` applies .gitignore files outside a repository too. `skip` is a folder to leave out."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        folder = os.path.join(root, prefix)
        part = _in_repository(folder, prefix, cached_stats) or _outside_repository(folder, prefix, honour_ignores)
        if skip:
            left_out = os.path.relpath(skip, folder).replace(os.sep, "/") + "/"
        else:
            left_out = "\0"
        nested = [path for path in part.untracked if path.endswith("/")]
        nested += [f"{path}/" for path in dict.fromkeys(_GITLINK_ENTRY.findall(part.index))]
        pending += [
            prefix + path
            for path in nested
            if os.path.realpath(folder + path) == folder + path[:-1] and os.path.isdir(folder + path)
        ]
        part.untracked = [path for path in part.untracked if not path.endswith("/") and not path.startswith(left_out)]
        yield part


def _in_repository(folder: str, prefix: str, cached_stats: bool) -> Part | None:
    git = Git.containing(folder)
    if git is None or (prefix and git.prefix):
        return None
    # A damaged index must not keep a run from parking: its files are then taken as a plain folder.
    with suppress(GitError), git.reading_index() as reader:
        index = os.fsdecode(reader.run("ls-files", "-z", "--stage", *(["--debug"] if cached_stats else [])))
        if not (git.prefix and reader.text("check-ignore", "--no-index", ".")):  # such as dist/, ignored as a whole
            return Part(prefix, git, reader.names("ls-files", "-z", "--others", "--exclude-standard"), index)
    return None


def _outside_repository(folder: str, prefix: str, honour_ignores: bool) -> Part:
    paths: list[str] = []
    for parent, folders, files in os.walk(folder):
        here = parent[len(folder) :].replace(os.sep, "/")
        if here:
            here += "/"
        if here and (".git" in folders or ".git" in files):
            paths.append(here)
            folders.clear()
            continue
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        paths += [here + name for name in files + links if name != ".git"]
        folders[:] = [name for name in folders if name != ".git"]
    if honour_ignores and any(path.endswith(".gitignore") for path in paths):
        with suppress(OSError), tempfile.TemporaryDirectory() as empty:
            Git(empty).run("init", "--quiet", "--bare", "--template=")
            git = Git(folder, {"GIT_DIR": empty, "GIT_WORK_TREE": folder})
            paths = git.names("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore")
    return Part(prefix, None, paths)
