"""What a repository holds beside its files and index: refs, stashes, settings, and an operation in progress."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from safepark.host.files.git import Git
from safepark.host.files.index import quoted
from safepark.host.files.manifest import Stash
from safepark.text import mask, name_some, shown

# With the reftable format these are refs, and otherwise files.
REF_LIKE = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "ORIG_HEAD")
_OF_A_WORKTREE = (
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "BISECT_*"),
    *("rebase-merge/**/*", "rebase-apply/*", "sequencer/*", "info/sparse-checkout"),
)
SHARED = ("info/exclude", "info/attributes", "shallow")
_NAMES_A_COMMIT = re.compile(rb"(?m)^(?:[a-z]+ (?:-[Cc] )?)?([0-9a-f]{7,64})\b")
# Only settings that name no program come back, so that restoring and looking around run nothing.
_RESTORED_SETTING = re.compile(
    r"core\.(autocrlf|eol|filemode|symlinks|sparsecheckout(cone)?)|index\.sparse|user\.(name|email)"
    r"|remote\..+\.(url|pushurl|fetch|promisor|partialclonefilter)|branch\..+\.(remote|merge)|submodule\..+\.(url|active)"
)
_SET_BY_GIT = re.compile(
    r"core\.(repositoryformatversion|bare|logallrefupdates|worktree|ignorecase|precomposeunicode)|(extensions|lfs)\..*"
)


def state_files(git: Git) -> dict[str, bytes]:
    places = [(Path(git.git_dir), (*REF_LIKE, *_OF_A_WORKTREE)), (Path(git.common_dir), SHARED)]
    files = {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for folder, patterns in places
        for pattern in patterns
        for file in folder.glob(pattern)
        if file.is_file()
    }
    if os.path.isdir(os.path.join(git.git_dir, "reftable")):
        files |= {name: f"{commit}\n".encode() for name in REF_LIKE if (commit := git.resolve(name))}
    return files


def commits_named_in(git: Git, files: dict[str, bytes]) -> list[str]:
    """Such as those that a rebase has yet to pick."""
    named = {found for name in files.keys() - SHARED for found in _NAMES_A_COMMIT.findall(files[name])}
    return git.present([f"{each.decode()}^{{commit}}" for each in sorted(named)])


def refs_of(git: Git) -> dict[str, str]:
    lines = os.fsdecode(git.run("for-each-ref", "--format=%(objectname) %(refname) %(symref)")).splitlines()
    rows = [line.split(" ") for line in lines]
    return {quoted(name): target for target, name, symbolic in rows if not symbolic and name != "refs/stash"}


def stashes_of(git: Git) -> list[Stash]:
    if not git.resolve("refs/stash"):
        return []
    entries = git.names("log", "-z", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "refs/stash", "--")
    return [Stash(commit=each.split()[0], message=shown(each.partition(" ")[2])) for each in reversed(entries)]


def settings_of(git: Git) -> tuple[list[tuple[str, str]], list[str]]:
    """The repository's own settings that are saved, and the names of those that are not."""
    words = git.names("config", "--list", "-z", "--show-scope")
    saved, others = [], []
    for scope, entry in zip(words[::2], words[1::2], strict=True):
        key, has_value, value = shown(entry).partition("\n")
        if scope not in ("local", "worktree") or _SET_BY_GIT.fullmatch(key):
            continue
        if not _RESTORED_SETTING.fullmatch(key):
            others.append(mask(key))
            continue
        if mask(value) != value:
            others.append(f"{key} (its credential)")
            value = re.sub(r"(?<=://)[^/@]*@|\?.*", "", value)
        saved.append((key, value if has_value else "true"))
    return saved, others


def left_out(git: Git, other_settings: list[str], has_own_versions: bool) -> Iterator[str]:
    if other_settings:
        yield f"the git settings {name_some(list(dict.fromkeys(other_settings)), 10)}"
    hooks = sorted(shown(each.name) for each in Path(git.common_dir).glob("hooks/*") if each.suffix != ".sample")
    if hooks:
        yield f"the git hooks {name_some(hooks)}"
    unused = [each.name for each in Path(git.git_dir).glob("modules/*") if _is_not_checked_out(each)]
    if unused:
        yield f"the commits of submodules that are not checked out: {name_some(list(map(shown, unused)))}"
    if has_own_versions and os.path.isdir(os.path.join(git.common_dir, "lfs", "objects")):
        yield "the LFS content of what is staged or unpushed, other than the files on disk"


def _is_not_checked_out(module: Path) -> bool:
    folder = Git(str(module)).text("config", "--file", "config", "core.worktree")
    return (module / "config").exists() and not (folder and (module / folder / ".git").exists())
