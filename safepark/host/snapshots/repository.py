"""This module saves a repository: its index, refs, stashes and settings, and the commits that no remote has."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from safepark.canonical import fingerprint
from safepark.host.files.git import Git, GitError
from safepark.host.files.index import quoted, read_index
from safepark.host.files.listing import GITLINK, Part
from safepark.host.files.manifest import History, Repository, Stash
from safepark.store.content import Batch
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
_PIECE_BYTES = 8 << 20
_MOST_PACKS = 500
_DEFAULT_BRANCHES = [f"refs/remotes/origin/{name}" for name in ("HEAD", "main", "master")]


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
    """Find commits such as those that a rebase has yet to pick."""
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
    """Return the repository's own settings that are saved, and the names of those that are not."""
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


def state_left_out(git: Git, other_settings: list[str], has_own_versions: bool) -> Iterator[str]:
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


class Packer:
    def __init__(self, git: Git, pushed: Sequence[str], batch: Batch, earlier: History | None) -> None:
        self._git = git
        self._pushed = sorted(set(pushed))
        self._batch = batch
        self.history = History(remotes=fingerprint(self._pushed))
        # Packs that rest on other remote branches may need commits that no remote has any more.
        usable = earlier and earlier.remotes == self.history.remotes and len(earlier.packs) < _MOST_PACKS
        if earlier and usable and all(batch.has_whole(piece) for pack in earlier.packs for piece in pack):
            self.history = earlier.model_copy(deep=True)

    def add(self, tips: Sequence[str], room: int, base: Sequence[str]) -> int:
        """`base` is what a clone will have. Returns the bytes that it took. Raises GitError if they cannot be saved."""
        new = sorted({*tips} - {*self.history.tips, *base})
        if not new:
            return 0
        known = [*base, *self._git.present(self.history.tips)]
        with tempfile.TemporaryFile() as wanted, tempfile.TemporaryFile() as pack:
            wanted.write("".join(f"{line}\n" for line in (*new, "--not", *known)).encode())
            wanted.seek(0)
            packing = (
                "pack-objects",
                "--revs",
                "--stdout",
                "--quiet",
                "--delta-base-offset",
                "--missing=allow-promisor",
            )
            if not self._git.stream(*packing, source=wanted, into=pack, most=room):
                raise GitError("they are past snapshot_total_mb")
            size = pack.tell()
            pack.seek(8)
            if int.from_bytes(pack.read(4)):  # its number of objects
                pack.seek(0)
                self.history.packs.append(
                    [self._batch.add(each) for each in iter(lambda: pack.read(_PIECE_BYTES), b"")]
                )
        self.history.tips += new
        return size

    def count(self, tips: Sequence[str]) -> int:
        if not (tips and self.history.packs):
            return 0
        revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{each}" for each in self._pushed)))
        return int(self._git.run("rev-list", "--count", "--stdin", stdin=revisions.encode()))


class SavedRepository:
    """Raises GitError if git cannot read it."""

    def __init__(self, part: Part, git: Git, batch: Batch | None, file_bytes: int) -> None:
        """With no batch, it is only looked at."""
        self._part, self._git = part, git
        self.where = shown(part.prefix) or "the workspace"
        self.not_copied: list[str] = []
        self.commits = 0
        head = git.resolve("HEAD")
        self.index = read_index(part, git, head)
        self.record = Repository(
            prefix=quoted(part.prefix),
            git_dir=quoted(git.common_dir),
            algorithm=git.algorithm,
            is_top=not git.prefix,
            head=head,
            branch=shown(git.branch() or "") or None,
            staged=self.index.staged,
            flagged=self.index.flagged,
        )
        if batch:
            self._batch = batch
            self._save_state(file_bytes)

    def _save_state(self, file_bytes: int) -> None:
        git, record, state = self._git, self.record, state_files(self._git)
        record.refs, record.stashes = refs_of(git), stashes_of(git)
        record.settings, self._other_settings = settings_of(git)
        self._needed = [*filter(None, [record.head]), *commits_named_in(git, state)]
        self._copy_staged(file_bytes)
        record.state = {quoted(name): self._batch.add(content) for name, content in state.items()}

    def _copy_staged(self, file_bytes: int) -> None:
        # Git has staged content only until its next reset and gc.
        blobs = [each for each in self.record.staged if each.mode not in ("0", GITLINK)]
        fitting = [0 <= size <= file_bytes for size in self._git.sizes([each.object_id for each in blobs])]
        self.not_copied += [
            f"the staged {each.path} (git object {each.object_id})"
            for each, fits in zip(blobs, fitting, strict=True)
            if not fits
        ]
        blobs = list(itertools.compress(blobs, fitting))
        for staged, content in zip(blobs, self._git.blobs([each.object_id for each in blobs]), strict=True):
            staged.copied = None if content is None else self._batch.add(content)

    def save_history(self, earlier: History | None, room: int) -> int:
        """What HEAD needs comes before other branches. Returns the bytes that it took."""
        record, taken = self.record, 0
        pushed = [commit for name, commit in record.refs.items() if name.startswith("refs/remotes/")]
        # A pushed branch is deleted once it is merged, so branches rest only on what a remote is sure to keep.
        lasting = self._git.present(_DEFAULT_BRANCHES) or pushed
        wanted = [("HEAD", self._needed, lasting)]
        if record.is_top:
            branches = [commit for name, commit in record.refs.items() if name.startswith("refs/heads/")]
            wanted.append(("other branches and stashes", branches + [each.commit for each in record.stashes], lasting))
            wanted.append(("tags", list(record.refs.values()), pushed))
        packer = Packer(self._git, pushed, self._batch, earlier)
        saved: list[str] = []
        for what, tips, base in wanted:
            try:
                try:
                    taken += packer.add(tips, room - taken, base)
                except GitError:
                    taken += packer.add(tips, room - taken, pushed)
                saved += tips
                self.commits = packer.count(saved)
            except GitError as error:
                self.not_copied.append(f"the unpushed commits of {what} in {self.where} ({error})")
                break
        record.history = packer.history
        return taken

    def left_out(self) -> list[str]:
        if not self.record.is_top:
            return [f"the git state of {self.where}, which is only part of a repository"]
        suffix = f", in {self.where}" if self._part.prefix else ""
        has_own_versions = bool(self.commits or self.record.staged or self.record.stashes)
        return [each + suffix for each in state_left_out(self._git, self._other_settings, has_own_versions)]
