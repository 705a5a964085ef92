"""This module rebuilds one saved repository from its packs and from any clone that has the rest."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from safepark.host.files.git import Git, GitError
from safepark.host.files.index import unquoted
from safepark.host.files.listing import GITLINK
from safepark.host.files.manifest import Repository, Stash
from safepark.host.snapshots.repository import REF_LIKE, SHARED, commits_named_in
from safepark.text import shown

Stored = Callable[[str], bytes | None]


class Rebuilder:
    """Call `gather`, and read the committed files through `git`. Then `stand_alone`, `return_borrowed` and `finish`."""

    def __init__(self, repository: Repository, folder: Path, stored: Stored, **environment: str) -> None:
        self._saved = repository
        self._stored = stored
        state = {unquoted(name): stored(digest) for name, digest in repository.state.items()}
        self._state = {name: content for name, content in state.items() if content is not None}
        self._is_linked = False
        self._environment = {"GIT_LITERAL_PATHSPECS": "1", **environment}
        self.git = Git(str(folder), self._environment)
        self.missing: list[str] = [f"git's {shown(name)}" for name in state if name not in self._state]

    def gather(self, sources: Sequence[Git], main: Git | None) -> None:
        """`main` is the repository of which this is a worktree, if that was restored too."""
        Path(self.git.folder).mkdir(parents=True, exist_ok=True)
        if main and self._saved.head:
            self.take_packs(main)
            self._borrow(main, sources)
            main.run("worktree", "add", "--quiet", "--no-checkout", "--detach", self.git.folder, self._saved.head)
            self._is_linked = True
            return
        self.git.run("init", "--quiet", "--template=", f"--object-format={self._saved.algorithm}")
        self._borrow(self.git, sources)
        self.take_packs(self.git)

    def _borrow(self, git: Git, sources: Sequence[Git]) -> None:
        if sources:
            lines = b"".join(os.fsencode(os.path.join(each.common_dir, "objects\n")) for each in sources)
            git_path(git, "objects/info/alternates").write_bytes(lines)
        shallow = [Path(each.common_dir, "shallow") for each in sources]
        cut_at = b"".join(
            [self._state.get("shallow") or b"", *(each.read_bytes() for each in shallow if each.exists())]
        )
        if cut_at:
            git_path(git, "shallow").write_bytes(cut_at)

    def take_packs(self, git: Git) -> None:
        for pieces in self._saved.history.packs:
            with tempfile.TemporaryFile() as pack, tempfile.TemporaryFile() as said:
                for piece in pieces:
                    content = self._stored(piece)
                    if content is None:
                        self.missing.append("a pack of unpushed commits")
                        break
                    pack.write(content)
                else:
                    pack.seek(0)
                    git.stream("index-pack", "--stdin", source=pack, into=said)

    def has_history(self, tips: Sequence[str]) -> bool:
        try:
            self.git.run("rev-list", "--quiet", "--stdin", stdin=_lines(tips))
        except GitError:
            return False
        return True

    def stand_alone(self) -> None:
        """Copy in what was borrowed. Of a partial clone's history, only what it had is there to copy."""
        refs = {} if self._is_linked else self._restore_refs()
        if not git_path(self.git, "objects/info/alternates").exists():
            return
        staged = self.git.present([each.object_id for each in self._saved.staged if each.mode not in ("0", GITLINK)])
        tips = [*filter(None, [self._saved.head]), *refs.values(), *commits_named_in(self.git, self._state), *staged]
        # A saved pack may have the same content, and Windows replaces no file that is open.
        packs = git_path(self.git, "objects/pack/pack-restored")
        options = ("--revs", "--quiet", "--delta-base-offset", "--missing=allow-any")
        names = self.git.run("pack-objects", *options, str(packs), stdin=_lines(tips)).decode().split()
        if any(key.endswith(".promisor") for key, _ in self._saved.settings):
            for name in names:
                packs.with_name(f"{packs.name}-{name}.promisor").touch()

    def finish(self) -> None:
        """Nothing may be borrowed any more, since writing an object that a lender has would touch it there."""
        self.restore_head()
        self.restore_index()
        self.restore_state()
        self.restore_settings()

    def restore_state(self) -> None:
        for name, content in self._state.items():
            if name in REF_LIKE:
                self.git.text("update-ref", "--no-deref", name, content.decode().strip())
            elif name != "shallow" and ".." not in name and not (self._is_linked and name in SHARED):
                git_path(self.git, name).write_bytes(content)

    def _restore_refs(self) -> dict[str, str]:
        """Returns what came back, stashes included."""
        refs = {unquoted(name): target for name, target in self._saved.refs.items()}
        stashes = {f"the stash {each.message!r} {number}": each for number, each in enumerate(self._saved.stashes, 1)}
        wanted = refs | {name: each.commit for name, each in stashes.items()}
        whole = set(self.git.present(list(wanted.values())))
        if whole and not self.has_history(list(whole)):
            whole = {each for each in whole if self.has_history([each])}
        # A branch that its remote has dropped since is no loss.
        self.missing += [
            shown(name) for name in wanted if wanted[name] not in whole and not name.startswith("refs/remotes/")
        ]
        updates = "".join(f"update {name} {target}\n" for name, target in refs.items() if target in whole)
        self.git.run("update-ref", "--stdin", stdin=os.fsencode(updates))
        self.add_stashes(each for each in stashes.values() if each.commit in whole)
        return {name: target for name, target in wanted.items() if target in whole}

    def add_stashes(self, stashes: Iterable[Stash]) -> None:
        for stash in stashes:
            self.git.run("update-ref", "--create-reflog", "-m", stash.message or "-", "refs/stash", stash.commit)

    def restore_head(self) -> None:
        saved = self._saved
        if saved.branch:
            self.git.run("symbolic-ref", "HEAD", f"refs/heads/{saved.branch}")
        if saved.head:
            self.git.run("update-ref", *([] if saved.branch else ["--no-deref"]), "HEAD", saved.head)

    def restore_index(self) -> None:
        git = self.git
        git.run("read-tree", self._saved.head or "--empty")
        for staged in self._saved.staged:
            content = self._stored(staged.copied) if staged.copied else None
            if content is not None:
                git.run("hash-object", "-w", "--stdin", stdin=content)
            elif staged.copied:
                self.missing.append(f"the staged {shown(unquoted(staged.path))}")
        # An entry with no object would break the index, so such a path stays as HEAD has it.
        at_hand = set(git.present([each.object_id for each in self._saved.staged]))
        lines = [
            f"{each.mode} {each.object_id} {each.stage}\t{unquoted(each.path)}\0"
            for each in self._saved.staged
            if each.mode in ("0", GITLINK) or each.object_id in at_hand
        ]
        git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
        for flag, quoted_paths in sorted(self._saved.flagged.items(), key=lambda each: each[0] != "intent_to_add"):
            paths = [unquoted(path) for path in quoted_paths]
            if flag == "intent_to_add":
                self._intend_to_add(paths)
                continue
            folders = tuple(path for path in paths if path.endswith("/"))  # as a sparse index has them
            paths = [path for path in paths if not path.endswith("/")]
            paths += [path for path in git.names("ls-files", "-z") if path.startswith(folders)]
            git.run("update-index", f"--{flag.replace('_', '-')}", "-z", "--stdin", stdin=_names(paths))

    def _intend_to_add(self, paths: list[str]) -> None:
        """Git asks that such a file exists, and it may have been removed since. So it is shown stand-ins."""
        with tempfile.TemporaryDirectory() as stand_in:
            for path in paths:
                _stand_in_for(Path(self.git.folder, path), Path(stand_in, path))
            there = {"GIT_DIR": str(git_path(self.git, "index").parent), "GIT_WORK_TREE": stand_in}
            adding = ("add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
            Git(stand_in, there | self._environment).run(*adding, stdin=_names(paths))

    def restore_settings(self) -> None:
        settings = self._saved.settings
        if self._is_linked:  # the rest is shared, and a sparse worktree must not make the others so
            settings = [(key, value) for key, value in settings if "sparse" in key]
            if settings:
                self.git.run("config", "extensions.worktreeConfig", "true")
        for key, value in settings:
            how = "--add" if key.endswith((".fetch", "url")) else "--replace-all"
            self.git.run("config", "--worktree" if self._is_linked else "--local", how, "--", key, value)

    def return_borrowed(self) -> None:
        if not self._is_linked:
            Path(self.git.folder, ".git", "objects", "info", "alternates").unlink(missing_ok=True)

    def discard(self) -> None:
        own = Path(self.git.folder, ".git")
        if own.is_file():
            own.unlink()
        shutil.rmtree(own, ignore_errors=True)


def git_path(git: Git, name: str) -> Path:
    path = Path(git.folder, os.fsdecode(git.run("rev-parse", "--git-path", name)).removesuffix("\n"))
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _stand_in_for(real: Path, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    nested = Git.containing(str(real)) if (real / ".git").exists() else None
    if real.is_symlink():
        file.symlink_to(".")
    elif nested:
        file.mkdir()
        (file / ".git").write_bytes(os.fsencode(f"gitdir: {nested.git_dir}"))
    else:
        file.touch(real.stat().st_mode if real.is_file() else 0o644)


def _lines(revisions: Sequence[str]) -> bytes:
    return "".join(f"{each}\n" for each in revisions).encode()


def _names(paths: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
