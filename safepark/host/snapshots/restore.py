"""This module rebuilds a checkpoint in a new folder."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.index import unquoted
from safepark.host.files.manifest import Entry, Manifest, Repository
from safepark.host.snapshots.rebuild import Rebuilder
from safepark.store.content import ContentStore
from safepark.text import shown, within

LOGS_FOLDER = ".safepark-logs"


@dataclass
class Restored:
    folder: str
    files: int = 0
    logs: list[str] = field(default_factory=list)
    not_copied: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Restorer:
    def __init__(self, store: ContentStore, manifest: Manifest, into: Path, clone: Path | None) -> None:
        self._stored = store.read_if_there
        self._manifest = manifest
        self._into = into
        self._clone = clone
        self._result = Restored(str(into))

    def run(self) -> Restored:
        with tempfile.TemporaryDirectory() as scratch:
            rebuilders = self._gather(Path(scratch))
            self._write_files(rebuilders)
            for number, (name, digest) in enumerate(self._manifest.header.logs.items(), 1):
                self._restore_log(number, name, digest)
            self._finish_repositories(rebuilders)
        self._restore_folders()
        return self._result

    def _gather(self, scratch: Path) -> list[Rebuilder | None]:
        rebuilders: list[Rebuilder | None] = []
        mains: dict[str, Git] = {}
        for repository in self._manifest.header.repositories:
            folder = self._into / unquoted(repository.prefix) if repository.is_top else scratch
            rebuilder = Rebuilder(repository, folder, self._stored)
            try:
                rebuilder.gather(self._sources(repository), mains.get(repository.git_dir))
            except OSError as error:
                self._note_no_repository(repository, str(error))
                rebuilder.discard()
                rebuilders.append(None)
                continue
            if repository.is_top:
                mains.setdefault(repository.git_dir, rebuilder.git)
            rebuilders.append(rebuilder)
        return rebuilders

    def _write_files(self, rebuilders: list[Rebuilder | None]) -> None:
        from_git: list[list[Entry]] = [[] for _ in rebuilders]
        for entry in sorted(self._manifest.entries(), key=lambda each: each.path):
            if entry.place == "git":
                from_git[entry.repository].append(entry)
            elif entry.place == "copied":
                self._write(entry, self._stored(entry.digest))
            else:
                self._result.not_copied.append(shown(entry.path))
        for rebuilder, entries in zip(rebuilders, from_git, strict=True):
            contents: Iterable[bytes | None] = [None] * len(entries)
            if rebuilder:
                contents = rebuilder.git.blobs([entry.digest for entry in entries])
            for entry, content in zip(entries, contents, strict=True):
                self._write(entry, content)

    def _restore_folders(self) -> None:
        """The deepest go first, since a mode may forbid writing."""
        for path, mode in sorted(self._manifest.header.folders.items(), reverse=True):
            folder = self._into / unquoted(path)
            if folder.resolve() == folder and folder.is_relative_to(self._into):
                folder.mkdir(parents=True, exist_ok=True)
                folder.chmod(mode & 0o777)

    def _sources(self, repository: Repository) -> list[Git]:
        """Return the clone that was named, and the parked repository if it is still there."""
        places = [self._clone / unquoted(repository.prefix), self._clone] if self._clone else []
        sources = {}
        for place in [*places, Path(unquoted(repository.git_dir))]:
            git = Git(str(place))
            with suppress(OSError):
                answers = os.fsdecode(git.run("rev-parse", "--show-object-format", "--git-common-dir")).split("\n")
                git.common_dir = os.path.realpath(place / answers[1])
                if answers[0] == repository.algorithm and not Path(git.common_dir).is_relative_to(self._into):
                    sources[git.common_dir] = git
        return list(sources.values())

    def _place(self, path: str) -> Path | None:
        """Return a free place inside the new folder, reached through no link."""
        place = self._into / path
        if place.parent.resolve() != place.parent or not place.is_relative_to(self._into) or os.path.lexists(place):
            return None
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _write(self, entry: Entry, content: bytes | None) -> None:
        mode = tree.unpack(entry.stamp).mode
        place = None if content is None else self._place(entry.path)
        if content is None or place is None:
            self._result.missing.append(shown(entry.path))
            return
        if stat.S_ISLNK(mode):
            place.symlink_to(os.fsdecode(content))
        else:
            place.write_bytes(content)
            place.chmod(mode & 0o777)
        self._result.files += 1

    def _restore_log(self, number: int, name: str, digest: str) -> None:
        """A log goes back to its place in the tree; one from outside goes in a folder of its own."""
        inside = not (os.path.isabs(name) or name.startswith("~") or ".." in Path(name).parts)
        path = (
            within("", self._manifest.header.within, "/") + name
            if inside
            else f"{LOGS_FOLDER}/{number}-{os.path.basename(name)}"
        )
        content = self._stored(digest)
        if content is None:
            self._result.missing.append(name)
            return
        place = self._place(path)
        if place:
            place.write_bytes(content)
            self._result.logs.append(path)

    def _finish_repositories(self, rebuilders: list[Rebuilder | None]) -> None:
        pairs = zip(self._manifest.header.repositories, rebuilders, strict=True)
        begun = {rebuilder: repository for repository, rebuilder in pairs if rebuilder}
        whole = [each for each in begun if self._can_stand_alone(begun[each], each)]
        for rebuilder in begun:
            rebuilder.return_borrowed()
        for rebuilder, repository in reversed(begun.items()):  # an index may name a repository within
            if rebuilder in whole and self._succeeds(rebuilder.finish, repository):
                self._result.missing += rebuilder.missing
            else:
                rebuilder.discard()

    def _can_stand_alone(self, repository: Repository, rebuilder: Rebuilder) -> bool:
        if not repository.is_top:
            self._note_no_repository(repository, "it was only part of one")
            return False
        if repository.head and not rebuilder.has_history([repository.head]):
            why = f"commit {repository.head} or its history is not at hand; --repo names a clone"
            remotes = [
                value for key, value in repository.settings if key.startswith("remote.") and key.endswith(".url")
            ]
            self._note_no_repository(repository, why + within(" of ", " or ".join(remotes)))
            if repository.history.packs:
                self._result.missing.append("the unpushed commits")
            return False
        return self._succeeds(rebuilder.stand_alone, repository)

    def _succeeds(self, step: Callable[[], None], repository: Repository) -> bool:
        try:
            step()
        except OSError as error:
            self._note_no_repository(repository, str(error))
            self._result.missing.append(f"the git state of {shown(unquoted(repository.prefix)) or 'the workspace'}")
            return False
        return True

    def _note_no_repository(self, repository: Repository, why: str) -> None:
        where = shown(unquoted(repository.prefix)) or "the workspace"
        self._result.notes.append(f"{where} is not restored as a git repository: {why}")
