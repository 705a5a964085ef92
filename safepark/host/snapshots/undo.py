"""This module puts a folder back to a checkpoint, in place. It touches a file only if a checkpoint holds that."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from safepark.host.files import tree
from safepark.host.files.index import unquoted
from safepark.host.files.manifest import Repository
from safepark.host.snapshots.compare import Snapshot, Version, compare
from safepark.host.snapshots.ignored import IgnoredThen
from safepark.host.snapshots.layout import parents_of
from safepark.host.snapshots.undo_git import GitPlan, RepositoryUndo
from safepark.text import shown

_PARTIAL = ".safepark-undo"


class Plan(NamedTuple):
    changed: list[str]
    brought_back: list[str]
    removed: list[str]
    folders: list[str]  # These are made, removed or given another mode.
    left_alone: list[str]  # Each says why.
    repositories: list[GitPlan]
    later: list[str]  # These were changed or added after the run last left the work.

    @property
    def does_anything(self) -> bool:
        return bool(self.changed or self.brought_back or self.removed or self.folders or self.repositories)


class Target(NamedTuple):
    snapshot: Snapshot
    at: float
    left: Snapshot  # This is the work as its run last left it.
    worked_on: Collection[str]  # These are branches.


class Undo:
    """`present` is a checkpoint of the folder as it is now."""

    def __init__(self, present: Snapshot, target: Target) -> None:
        self._present, self._target, self._root = present, target.snapshot, Path(present.root)
        then, now = _repositories_of(target.snapshot), _repositories_of(present)
        later, apart = now.keys() - then.keys() - {""}, now.keys() & set(target.snapshot.apart)
        self._others = tuple(later | apart)
        self._left_alone = [f"{shown(prefix)} (a repository that came later)" for prefix in sorted(later)]
        self._repositories = [
            RepositoryUndo(
                present, each, now.get(prefix), () if prefix else target.worked_on, _tips_of(target.left, prefix)
            )
            for prefix, each in sorted(then.items())
            if each.is_top and not prefix.startswith(tuple(apart))
        ]
        self._ignored = IgnoredThen(target.snapshot)
        self._folders_now, self._folders_then = _folders_of(present), _folders_of(target.snapshot)
        for folder in [each for each in self._folders_then if f"{each}/".startswith(tuple(apart))]:
            del self._folders_then[folder]
        self._writes: dict[str, Version] = {}
        self._replaced: dict[str, Version] = {}
        self._sort_files(target, tuple(apart))
        self._later_files = compare(target.left, present).keys() & self._replaced.keys()
        self._failed: list[str] = []

    def _sort_files(self, target: Target, apart: tuple[str, ...]) -> None:
        found = compare(self._present, self._target, among=lambda path: not path.startswith(apart), exactly=True)
        new = {path: now for path, (now, wanted) in found.items() if now and not wanted}
        # A folder's own .gitignore may ignore itself, so a file there that is older than the target counts too.
        ignored = {
            path
            for path in new
            if self._ignored.may_cover(path) and tree.unpack(new[path].stamp).mtime < target.at * 10**9
        }
        ignored |= self._ignored.among(new) | IgnoredThen(target.left).among(new)
        for path, (now, wanted) in found.items():
            if path in new and path.startswith(self._others):
                continue
            if path in ignored:
                self._left_alone.append(f"{shown(path)} (it was ignored then)")
            elif (now and not now.is_held) or (wanted and not wanted.is_held):
                self._left_alone.append(f"{shown(path)} (it was past the size limits, or could not be read)")
            else:
                self._writes |= {path: wanted} if wanted else {}
                self._replaced |= {path: now} if now else {}

    def _is_not_its_to_remove(self, folder: str) -> bool:
        return self._ignored.may_cover(folder) or f"{folder}/".startswith(self._others)

    @property
    def plan(self) -> Plan:
        writes, replaced = self._writes.keys(), self._replaced.keys()
        now, wanted = self._folders_now, self._folders_then
        folders = {path for path in now.keys() - wanted.keys() if not self._is_not_its_to_remove(path)}
        folders |= {path for path, mode in wanted.items() if self._mode_of(path) != mode}
        return Plan(
            changed=sorted(map(shown, writes & replaced)),
            brought_back=sorted(map(shown, writes - replaced)),
            removed=sorted(map(shown, replaced - writes)),
            folders=sorted(shown(path) for path in folders if path in wanted or self._would_change(path)),
            left_alone=self._left_alone,
            later=sorted(map(shown, self._later_files)),
            repositories=[each.plan for each in self._repositories if each.plan.does_anything],
        )

    def _would_change(self, folder: str) -> bool:
        with suppress(OSError):
            return self._mode_of(folder) != self._mode_of("") or not any((self._root / folder).iterdir())
        return False

    def branch_in_use(self) -> tuple[str, str] | None:
        """Return a branch that is to be checked out and that another worktree has, with that worktree."""
        own = {each.folder for each in self._repositories}
        for each in self._repositories:
            branch = each.plan.checkout.now if each.plan.checkout else None
            folder = each.elsewhere.get(f"refs/heads/{branch}")
            if branch and folder and Path(folder).resolve() not in own:
                return branch, shown(folder)
        return None

    def carry_out(self) -> list[str]:
        """Returns what could not be put back, each with its reason."""
        ready = []
        for repository in (each for each in self._repositories if each.plan.does_anything):
            with self._trying(f"the git state of {repository.folder}"):
                repository.prepare()
                ready.append(repository)
        for path in self._replaced.keys() - self._writes.keys():
            with self._trying(path):
                self._as_saved(path).unlink(missing_ok=True)
        self._remove_empty_folders()
        self._write_files()
        for path, mode in sorted(self._wanted_modes().items(), reverse=True):
            with self._trying(path):
                self._set_up_folder(path, mode)
        for repository in reversed(ready):  # An index may name a repository within.
            with self._trying(f"the git state of {repository.folder}"):
                self._failed += repository.finish()
        return self._failed

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failed.append(shown(f"{what} ({error.strerror or error})"))

    def _as_saved(self, path: str) -> Path:
        """Return its place, if that is reached through no link, and holds nothing but what has just been saved."""
        place, saved = self._root / path, self._replaced.get(path)
        if place.parent.resolve() != place.parent or not place.is_relative_to(self._root):
            raise OSError("a link is in its way")
        if os.path.lexists(place) and (saved is None or tree.pack(place.lstat()) != saved.stamp):
            raise OSError("something that is not saved is in its place")
        return place

    def _write_files(self) -> None:
        paths = {version: path for path, version in self._writes.items()}
        for version, content in self._target.contents.of(list(paths)):
            path = paths.pop(version)
            with self._trying(path):
                self._write(path, version.mode, content)
        self._failed += [f"{shown(path)} (its content is not at hand)" for path in paths.values()]

    def _write(self, path: str, mode: int, content: bytes) -> None:
        place = self._as_saved(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        partial = place.with_name(_PARTIAL)
        partial.unlink(missing_ok=True)
        if stat.S_ISLNK(mode):
            partial.symlink_to(os.fsdecode(content))
        else:
            partial.touch(0o600, exist_ok=False)
            partial.write_bytes(content)
            partial.chmod(mode & 0o777)
        partial.replace(place)

    def _mode_of(self, folder: str) -> int | None:
        with suppress(OSError):
            mode = (self._root / folder).lstat().st_mode
            return stat.S_IMODE(mode) if stat.S_ISDIR(mode) else None
        return None

    def _remove_empty_folders(self) -> None:
        wanted, now = self._folders_then, self._folders_now
        emptied = _with_parents(now) | {folder for path in self._replaced for folder in parents_of(path)}
        needed = _with_parents(wanted) | {folder for path in self._writes for folder in parents_of(path)}
        for folder in sorted(emptied - needed, reverse=True):
            if not self._is_not_its_to_remove(folder):
                with suppress(OSError):  # It is not empty.
                    (self._root / folder).rmdir()

    def _wanted_modes(self) -> dict[str, int]:
        """A folder that the target does not name has the mode of the root."""
        usual = self._mode_of("") or 0o755
        others = [path for path in self._folders_now if self._mode_of(path) not in (None, usual)]
        return {path: usual for path in others if not self._is_not_its_to_remove(path)} | self._folders_then

    def _set_up_folder(self, path: str, mode: int) -> None:
        folder = self._root / path
        if folder.resolve() != folder or not folder.is_relative_to(self._root):
            raise OSError("a link is in its way")
        if path in self._folders_then:
            folder.mkdir(parents=True, exist_ok=True)
        if folder.is_dir():
            folder.chmod(mode & 0o7777)


def _repositories_of(snapshot: Snapshot) -> dict[str, Repository]:
    return {unquoted(each.prefix): each for each in snapshot.manifest.header.repositories}


def _tips_of(snapshot: Snapshot, prefix: str) -> list[str]:
    repository = snapshot.repositories.get(prefix)
    return list({*repository.refs.values(), *filter(None, [repository.head])}) if repository else []


def _folders_of(snapshot: Snapshot) -> dict[str, int]:
    return {unquoted(path): mode for path, mode in snapshot.manifest.header.folders.items()}


def _with_parents(folders: Iterable[str]) -> set[str]:
    return {each for folder in folders for each in (folder, *parents_of(folder))}
