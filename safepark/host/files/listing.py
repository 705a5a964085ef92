"""The work in a folder is what git tracks or would track, repository by repository."""

import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from safepark.host.files.git import Git, top_of
from safepark.host.files.spellings import Spellings

GITLINK = "160000"
_ENTRY = re.compile(r"(\d{6}) (\w+) (\d)\t([^\0]*)\0((?:  .*\n)*)")
_MODE_AND_PATH = re.compile(r"(\d{6}) \w+ \d\t([^\0]*)\0")
_GITLINK_ENTRY = re.compile(rf"{GITLINK} \w+ \d\t([^\0]*)\0")
# An editor keeps such a file beside one that it has open. It is no part of the work, ignored or not.
_OF_AN_EDITOR = re.compile(r"(?:^|/)(?:\.[^/]*sw[a-p](?<=\.sw.)|\.#[^/]+|#[^/]+#)$").search
_SPARSE_FOLDER = re.compile(r"040000 \w+ 0\t([^\0]*)\0")


@dataclass
class Part:
    """This is one repository, or the files outside any. Its paths are relative to `prefix`."""

    prefix: str
    git: Git | None
    untracked: list[str]
    index: str = ""
    trouble: str | None = None  # why git was of no help
    is_ignored: bool = False  # The repository around it ignores it.
    respelled: Collection[str] = ()  # These are tracked, and on disk only in another case or Unicode form.

    def entries(self) -> Iterator[tuple[str, ...]]:
        """Yield mode, object, stage and path; then, if asked for, the lines with what git has cached of the file."""
        return map(re.Match.groups, _ENTRY.finditer(self.index))

    def tracked(self) -> list[str]:
        """List them with the prefix. A path that is in conflict comes once for each stage."""
        entries = _MODE_AND_PATH.findall(self.index)
        return [self.prefix + path for mode, path in entries if mode != GITLINK and path not in self.respelled]

    def paths(self) -> Iterator[str]:
        yield from dict.fromkeys(self.tracked())
        yield from (self.prefix + path for path in self.untracked)


def survey(root: str) -> Iterator[Part]:
    """Yield what a seal of the folder covers."""

    def part_at(folder: str, prefix: str) -> Part:
        with suppress(OSError):  # a damaged index must not keep a run from parking
            part = _in_repository(folder, prefix, for_saving=False)
            if part:
                return part
        return _outside_repository(folder, prefix, honour_ignores=True)

    return _parts(root, "", part_at)


def survey_work(root: str, skip: str, with_git: Sequence[str]) -> Iterator[Part]:
    """Yield what is saved of a folder, but for `skip`. Ignore rules hold in any folder, but never hide a repository.

    `with_git` has the prefix of each folder within that has a `.git`.
    """

    def part_at(folder: str, prefix: str) -> Part:
        try:
            part = _in_repository(folder, prefix, for_saving=True)
        except OSError as error:
            return _in_unreadable_repository(folder, prefix, str(error))
        return part or _in_plain_folder(folder, prefix, top_of(folder) if prefix else None)

    def is_repository(prefix: str) -> bool:
        git = Git.containing(root + prefix)
        return git is not None and not git.prefix

    return _parts(root, skip, part_at, sorted(filter(is_repository, with_git), reverse=True))


def _parts(root: str, skip: str, part_at: Callable[[str, str], Part], others: Sequence[str] = ()) -> Iterator[Part]:
    pending, seen = [*((each, True) for each in others), ("", False)], set()
    while pending:
        prefix, is_ignored = pending.pop()
        if prefix in seen:
            continue
        seen.add(prefix)
        folder = os.path.join(root, prefix)
        part = part_at(folder, prefix)
        part.is_ignored = is_ignored
        if skip:
            left_out = os.path.relpath(skip, folder).replace(os.sep, "/") + "/"
        else:
            left_out = "\0"
        nested = [path for path in part.untracked if path.endswith("/")]
        nested += [f"{path}/" for path in dict.fromkeys(_GITLINK_ENTRY.findall(part.index))]
        pending += [
            (prefix + path, is_ignored)
            for path in nested
            if os.path.realpath(folder + path) == os.path.normpath(folder + path) and os.path.isdir(folder + path)
        ]
        part.untracked = [
            path
            for path in part.untracked
            if not (path.endswith("/") or path.startswith(left_out) or _OF_AN_EDITOR(path))
        ]
        yield part


def _in_repository(folder: str, prefix: str, for_saving: bool) -> Part | None:
    git = Git.opened(folder)
    if git is None or (prefix and git.prefix):
        return None
    if for_saving:
        git.keep_index_sparse()
    with git.reading_index() as reader:
        index = os.fsdecode(reader.list_files("--stage", *(["--debug"] if for_saving else [])))
        if git.prefix and reader.text("check-ignore", "--no-index", "."):  # such as dist/, ignored as a whole
            return None
        outside = _outside_the_cone(folder, index)
        others = reader.file_names("--others", "--exclude-standard", *_excluding(outside, git))
        return _as_spelt_on_disk(Part(prefix, git, others + outside, index), git)


def _as_spelt_on_disk(part: Part, git: Git) -> Part:
    """Where git ignores case, it takes `Button.tsx` for `button.tsx`. On macOS it also composes Unicode names."""
    ignores_case = git.text("config", "--type=bool", "core.ignorecase") == "true"
    if not ignores_case and part.index.isascii() and all(map(str.isascii, part.untracked)):
        return part
    folder, tracked = Spellings(git.folder, ignores_case), {path[len(part.prefix) :] for path in part.tracked()}
    found = {path: others for path in (*tracked, *part.untracked) if (others := folder.other_than(path))}
    gone = {path for path in found if not folder.has(path)}
    names = {*part.untracked, *(each for others in found.values() for each in others if not folder.is_folder(each))}
    return replace(part, untracked=sorted(names - gone - tracked), respelled=gone & tracked)


def _outside_the_cone(folder: str, index: str) -> list[str]:
    """Return folders of a sparse index that are on disk all the same. Git would expand it to look into them."""
    return [path for path in _SPARSE_FOLDER.findall(index) if os.path.isdir(folder + path)]


def _excluding(folders: list[str], git: Git) -> list[str]:
    return ["--exclude=/" + re.sub(r"[*?[\\]", r"\\\g<0>", git.prefix + each) for each in folders]


def _in_unreadable_repository(folder: str, prefix: str, trouble: str) -> Part:
    top = top_of(folder) or Path(folder)
    own_rules = top / ".git" / "info" / "exclude"
    part = _in_plain_folder(folder, prefix, top, *([f"--exclude-from={own_rules}"] if own_rules.is_file() else []))
    if not part.untracked:  # the whole folder is ignored there
        part = _in_plain_folder(folder, prefix)
    part.trouble = trouble
    return part


def _in_plain_folder(folder: str, prefix: str, top: Path | None = None, *more_rules: str) -> Part:
    try:
        with stand_in_repository(folder, str(top or folder)) as git:
            names = git.file_names("--others", "--exclude-standard", *more_rules)
            return _as_spelt_on_disk(Part(prefix, None, names), git)
    except OSError as error:
        part = _outside_repository(folder, prefix, honour_ignores=False)
        if any(path.endswith(".gitignore") for path in part.untracked):
            part.trouble = f"ignore rules need git: {error}"
        return part


@contextmanager
def stand_in_repository(folder: str, top: str) -> Iterator[Git]:
    """Yield an empty one, through which git reads the ignore rules of a folder that has none that it can open."""
    with tempfile.TemporaryDirectory() as empty:
        Git(empty).run("init", "--quiet", "--bare", "--template=")
        yield Git(folder, {"GIT_DIR": empty, "GIT_WORK_TREE": top})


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
        with suppress(OSError), stand_in_repository(folder, folder) as git:
            paths = git.names("ls-files", "-z", "--others", "--exclude-per-directory=.gitignore")
    return Part(prefix, None, paths)
