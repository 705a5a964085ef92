"""Rebuilding a parked tree in a new folder."""

import os
import re
import shutil
import stat
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote_to_bytes

from safepark.errors import Refusal
from safepark.host.scene import tree
from safepark.host.snapshots.git import Git
from safepark.host.snapshots.manifest import Entry, Manifest, Repository
from safepark.store.content import ContentStore
from safepark.text import shown

LOGS_FOLDER = ".safepark-logs"


@dataclass
class Restored:
    folder: str
    files: int = 0
    logs: list[str] = field(default_factory=list)
    not_copied: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _unquoted(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


class Restorer:
    def __init__(self, store: ContentStore, manifest: Manifest, into: Path, clone: Path | None) -> None:
        self._store = store
        self._manifest = manifest
        self._into = into
        self._clone = clone
        self._result = Restored(str(into))

    def run(self) -> Restored:
        repositories = self._manifest.header.repositories
        from_git: list[list[Entry]] = [[] for _ in repositories]
        for entry in self._manifest.entries():
            if entry.place == "git":
                from_git[entry.repository].append(entry)
            elif entry.place == "copied":
                self._write(entry, self._stored(entry.digest))
            else:
                self._result.not_copied.append(shown(entry.path))
        for repository, entries in zip(repositories, from_git, strict=True):
            source = self._source(repository)
            contents: Iterable[bytes | None] = [None] * len(entries)
            if source:
                contents = source.blobs([entry.digest for entry in entries])
            for entry, content in zip(entries, contents, strict=True):
                self._write(entry, content)
            self._rebuild_repository(repository, source)
        for number, (name, digest) in enumerate(self._manifest.header.logs.items(), 1):
            self._restore_log(number, name, digest)
        return self._result

    def _stored(self, digest: str) -> bytes | None:
        try:
            return self._store.read(digest)
        except Refusal:
            return None

    def _source(self, repository: Repository) -> Git | None:
        places = [self._clone / _unquoted(repository.prefix)] if self._clone else []
        for place in [*places, Path(_unquoted(repository.git_dir))]:
            git = Git(str(place.resolve()))
            if git.resolve(f"{repository.head}^{{commit}}"):
                return git
        return None

    def _place(self, path: str) -> Path | None:
        """A free place inside the new folder, reached through no link."""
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
        path = name if inside else f"{LOGS_FOLDER}/{number}-{os.path.basename(name)}"
        content = self._stored(digest)
        if content is None:
            self._result.missing.append(name)
            return
        place = self._place(path)
        if place:
            place.write_bytes(content)
            self._result.logs.append(path)

    def _rebuild_repository(self, repository: Repository, source: Git | None) -> None:
        folder = self._into / _unquoted(repository.prefix)
        where = shown(_unquoted(repository.prefix)) or "the workspace"
        not_restored = f"{where} is not restored as a git repository"
        if not repository.is_top:
            self._result.notes.append(f"{not_restored}: it was only part of one")
            return
        if repository.head and source is None:
            self._result.notes.append(f"{not_restored}: commit {repository.head} is not at hand; --repo names a clone")
            return
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._rebuild_git(Git(str(folder), {"GIT_ALLOW_PROTOCOL": "file"}), repository, source)
        except OSError as error:
            shutil.rmtree(folder / ".git", ignore_errors=True)
            self._result.notes.append(f"{not_restored}: {error}")

    def _rebuild_git(self, git: Git, repository: Repository, source: Git | None) -> None:
        git.run("init", "--quiet", "--template=", f"--object-format={repository.algorithm}")
        state = {name: self._stored(digest) or b"" for name, digest in repository.state.items()}
        if repository.branch:
            git.run("symbolic-ref", "HEAD", f"refs/heads/{repository.branch}")
        if repository.head and source:
            others = re.findall(r"(?m)^[0-9a-f]{40,64}$", b"".join(state.values()).decode(errors="replace"))
            wanted = ("--quiet", "--no-tags", "--update-shallow", source.folder, repository.head, *others)
            if git.text("fetch", *wanted) is None:  # a partial clone lacks its history's files
                git.run("fetch", "--depth=1", *wanted)
            git.run("update-ref", *([] if repository.branch else ["--no-deref"]), "HEAD", repository.head)
            git.run("read-tree", "HEAD")
        lines = []
        for staged in repository.staged:
            content = self._stored(staged.copied) if staged.copied else None
            if content is not None:
                git.run("hash-object", "-w", "--stdin", stdin=content)
            lines.append(f"{staged.mode} {staged.object_id} {staged.stage}\t{_unquoted(staged.path)}\0")
        git.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)))
        for name, content in state.items():
            Path(git.folder, ".git", os.path.basename(name)).write_bytes(content)
