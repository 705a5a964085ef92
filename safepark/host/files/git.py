"""A repository is read without being disturbed: by plumbing only, and with none of its hooks, filters or fsmonitor."""

import io
import math
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from safepark import markers

_INERT = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "core.untrackedCache=false", "gc.auto=0")
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
_TIME_LIMIT = 600


class GitError(OSError):
    pass


def git_environment() -> dict[str, str]:
    environment = {name: value for name, value in markers.unmarked().items() if name not in _LOCATING}
    # No protocol: a partial clone would otherwise fetch, through whatever command its configuration names.
    quiet = {
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_LAZY_FETCH": "1",
        "GIT_ALLOW_PROTOCOL": "none",
    }
    return environment | quiet


def top_of(folder: str) -> Path | None:
    """Return the nearest folder with a `.git`, whether or not git can read that."""
    return next((each for each in (Path(folder), *Path(folder).parents) if _has_a_repository(each)), None)


def _has_a_repository(folder: Path) -> bool:
    """A sandbox can leave an empty `.git` behind, in a folder that it made writable."""
    try:
        return any((folder / ".git").iterdir())
    except OSError:
        return (folder / ".git").exists()


def _contents(batch_output: bytes) -> Iterator[bytes | None]:
    """Each object is its size on a line, its bytes and a newline; or one line that says it is missing."""
    stream = io.BytesIO(batch_output)
    for header in stream:
        if header.strip().isdigit():
            yield stream.read(int(header))
            stream.readline()
        else:
            yield None


class Git:
    def __init__(self, folder: str, environment: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self._environment = git_environment() | dict(environment or {})
        self.git_dir = self.common_dir = self.prefix = ""
        self.algorithm = "sha1"
        self.has_sparse_index = False
        self._settings = list(_INERT)

    @classmethod
    def containing(cls, folder: str) -> "Git | None":
        """Return the repository whose work tree holds the folder."""
        try:
            return cls.opened(folder)
        except OSError:
            return None

    @classmethod
    def opened(cls, folder: str) -> "Git | None":
        """Unlike `containing`, this raises for a repository that git cannot open, with git's reason."""
        if top_of(folder) is None:
            return None
        git = cls(folder)
        questions = ("--show-object-format", "--absolute-git-dir", "--git-common-dir", "--show-prefix")
        inside, *answers = os.fsdecode(git.run("rev-parse", "--is-inside-work-tree", *questions)).split("\n")
        if inside != "true":
            return None
        git.algorithm, git.git_dir, common_dir, git.prefix = answers[:4]
        git.common_dir = os.path.realpath(os.path.join(folder, common_dir))
        return git

    def run(self, *arguments: str, stdin: bytes = b"", good_codes: Sequence[int] = (0,)) -> bytes:
        try:
            done = subprocess.run(
                self._argv(arguments),
                cwd=self.folder,
                env=self._environment,
                input=stdin,
                capture_output=True,
                timeout=_TIME_LIMIT,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git {arguments[0]} took more than {_TIME_LIMIT} s in {self.folder}") from None
        if done.returncode not in good_codes:
            raise self._failure(arguments, done.stderr)
        return done.stdout

    def stream(self, *arguments: str, source: IO[bytes], into: IO[bytes], most: float = math.inf) -> bool:
        """This is for packs, which need not fit in memory.

        Returns False if git was stopped for writing more than `most`.
        """
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                self._argv(arguments),
                cwd=self.folder,
                env=self._environment,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=errors,
            ) as process,
        ):
            assert process.stdout is not None
            while chunk := process.stdout.read(1 << 20):
                most -= into.write(chunk)
                if most < 0:
                    process.kill()
                    return False
            if process.wait():
                errors.seek(0)
                raise self._failure(arguments, errors.read())
        return True

    def _argv(self, arguments: Sequence[str]) -> list[str]:
        return ["git", *(word for setting in self._settings for word in ("-c", setting)), *arguments]

    def _failure(self, arguments: Sequence[str], said: bytes) -> GitError:
        return GitError(
            f"git {arguments[0]} failed in {self.folder}: {' '.join(said.decode(errors='replace').split())[:300]}"
        )

    def text(self, *arguments: str) -> str | None:
        """Return the answer to a question, or None where git has none."""
        try:
            return os.fsdecode(self.run(*arguments)).removesuffix("\n")
        except OSError:
            return None

    def names(self, *arguments: str) -> list[str]:
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    def resolve(self, revision: str) -> str | None:
        return self.text("rev-parse", "--quiet", "--verify", "--end-of-options", revision)

    def branch(self) -> str | None:
        return (self.text("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/") or None

    def empty_tree(self) -> str:
        return self.run("hash-object", "-t", "tree", "--stdin").decode().strip()

    def present(self, revisions: Sequence[str]) -> list[str]:
        """Return the full ids of those that name an object."""
        if not revisions:
            return []
        lines = self.run("cat-file", "--batch-check=%(objectname)", "--buffer", stdin="\n".join(revisions).encode())
        return [line for line in lines.decode().splitlines() if " " not in line]

    def alternates(self) -> list[str]:
        """Return the folders whose objects it borrows, as after `git clone --reference`."""
        if not Path(self.common_dir, "objects/info/alternates").exists():
            return []
        lines = (self.text("-c", "core.quotePath=false", "count-objects", "-v") or "").split("\n")
        return [line.removeprefix("alternate: ") for line in lines if line.startswith("alternate: ")]

    def worktrees(self) -> dict[str, str]:
        """Return the folder of each linked worktree, by its own git folder."""
        pointers = Path(self.common_dir).glob("worktrees/*/gitdir")
        return {
            str(each.parent): os.path.dirname(
                os.path.realpath(each.parent / os.fsdecode(each.read_bytes()).rstrip("\n"))
            )
            for each in pointers
        }

    def keep_index_sparse(self) -> None:
        """Expanding a sparse index renews the times of git's objects. Its folders then stand for their files."""
        if self.text("config", "--type=bool", "index.sparse") == "true":
            self.has_sparse_index = True
            self._settings.append("sparse.expectFilesOutsideOfPatterns=true")

    def durably(self) -> "Git":
        """The log will name what it writes, so that must outlast a power cut."""
        self._settings.append("core.fsync=loose-object,reference")
        return self

    def minding_case(self) -> "Git":
        """Otherwise it may keep the old spelling of a file or folder that has been renamed."""
        self._settings.append("core.ignorecase=false")
        return self

    def list_files(self, *arguments: str) -> bytes:
        return self.run("ls-files", "-z", *(["--sparse"] if self.has_sparse_index else []), *arguments)

    def file_names(self, *arguments: str) -> list[str]:
        return os.fsdecode(self.list_files(*arguments)).split("\0")[:-1]

    def sizes(self, object_ids: Sequence[str]) -> list[int]:
        """Return their sizes, with -1 for an object that is missing."""
        if not object_ids:
            return []
        lines = self.run("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin="\n".join(object_ids).encode())
        return [int(line) if line.isdigit() else -1 for line in lines.splitlines()]

    def blobs(self, object_ids: Sequence[str]) -> Iterator[bytes | None]:
        """Yield their raw content, in order; read in bounded loads."""
        load: list[str] = []
        weight = 0
        for index, (object_id, size) in enumerate(zip(object_ids, self.sizes(object_ids), strict=True), 1):
            load.append(object_id)
            weight += size
            if weight > 32 << 20 or index == len(object_ids):
                yield from _contents(self.run("cat-file", "--batch=%(objectsize)", stdin="\n".join(load).encode()))
                load, weight = [], 0

    @contextmanager
    def reading_index(self) -> Iterator["Git"]:
        """Reading a split index renews its shared part's timestamp, so git is given a copy of such an index."""
        shared = list(Path(self.git_dir).glob("sharedindex.*"))
        if not shared:
            yield self
            return
        with tempfile.TemporaryDirectory() as stand_in:
            for file in (*shared, Path(self.git_dir, "index"), Path(self.git_dir, "HEAD")):
                shutil.copy2(file, stand_in)
            Path(stand_in, "commondir").write_bytes(os.fsencode(self.common_dir))
            top = os.path.normpath(os.path.join(self.folder, *[".."] * self.prefix.count("/")))
            yield Git(self.folder, {"GIT_DIR": stand_in, "GIT_WORK_TREE": top})
