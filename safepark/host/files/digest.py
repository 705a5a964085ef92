"""This module digests a file or a tree.

A file's digest is the SHA-256 of its bytes. A tree's is the SHA-256 of its manifest, which has a line
`MODE SHA256 PATH` for each file and link, with the path quoted as in a URL, sorted by that path.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from safepark.core.model.run import Run
from safepark.errors import Refusal
from safepark.host.files import tree
from safepark.host.files.hashing import Hashed, hash_files, stamp_files
from safepark.host.files.index import quoted
from safepark.host.files.listing import Part, survey
from safepark.host.files.tree import git_mode
from safepark.host.paths import is_inside
from safepark.remedies import Remedy
from safepark.text import shown


class FileList:
    def __init__(self, path: str, without: Sequence[str], earlier: "FileList | None" = None) -> None:
        """Where git answers just as it did for the `earlier` list, its answer is not taken apart again."""
        self._path, self._without = path, without
        self._parts: list[Part] | None = None
        if os.path.isdir(path) and not os.path.islink(path):
            self._parts = list(survey(path))
        if earlier and earlier._answers() == self._answers():
            self._listed, self._folders = earlier._listed, earlier._folders

    def names(self) -> list[str]:
        """Return what may be its files. A lone file has the name ""."""
        # A tracked folder may have been replaced by a link out of the tree.
        links = tuple(f"{each}/" for each in self._folders if os.path.islink(f"{self._path}/{each}"))
        if not links:
            return self._listed
        return [name for name in self._listed if not name.startswith(links)]

    def _answers(self) -> list[tuple[str, str, list[str]]] | None:
        return None if self._parts is None else [(each.prefix, each.index, each.untracked) for each in self._parts]

    @cached_property
    def _listed(self) -> list[str]:
        if self._parts is None:
            return [""]
        names: dict[str, None] = {}
        for part in self._parts:
            names |= dict.fromkeys(part.tracked())
            # Python writes these beside any code that a gate imports, ignored or not.
            names |= {part.prefix + name: None for name in part.untracked if "__pycache__/" not in name}
        for name in self._without:
            names.pop(name, None)
        return list(names)

    @cached_property
    def _folders(self) -> set[str]:
        folders: set[str] = set()
        names: Iterable[str] = self._listed
        while names := {name.rpartition("/")[0] for name in names} - folders - {""}:
            folders |= names
        return folders


@dataclass(frozen=True)
class Artifact:
    path: str
    is_tree: bool
    stamps: dict[str, bytes]  # by path within the tree; a lone file has the path ""
    manifest: bytes
    read_at: int
    without: Sequence[str] = ()  # files of the tree that were left out
    file_list: FileList | None = None

    @cached_property
    def digest(self) -> str:
        if self.is_tree:
            return hashlib.sha256(self.manifest).hexdigest()
        return self.manifest.split()[1].decode()

    def changes_since_read(self) -> list[str]:
        """Any write counts, even one that put the old bytes back: a gate may have seen what was there in between."""
        now, changed = self._stamps_now(), set()
        if now != self.stamps:
            changed = {name for name in now.keys() | self.stamps.keys() if now.get(name) != self.stamps.get(name)}
        # Timestamps have a grain, so a file written just before it was read could be rewritten without moving them.
        recent = [name for name in _written_just_before(now, self.read_at) if name not in changed]
        changed |= {each[0] for each in hash_files(self.path, recent) if _line(each) not in self._line_set}
        return sorted(shown(name) or os.path.basename(self.path) for name in changed)

    def _stamps_now(self) -> dict[str, bytes]:
        with ThreadPoolExecutor(1) as aside:  # git lists the tree while the known files are looked at
            listing = aside.submit(FileList, self.path, self.without, self.file_list)
            known = dict(stamp_files(self.path, self.stamps))
        names = listing.result().names()
        if known.keys() == set(names):
            return known
        others = stamp_files(self.path, [name for name in names if name not in known])
        return {name: known[name] for name in names if name in known} | dict(others)

    @cached_property
    def _line_set(self) -> set[str]:
        return set(self.manifest.decode().splitlines(keepends=True))


def place_in_workspace(run: Run, given: str, argument: str) -> str:
    """Return the path relative to the workspace. What lies outside it has no provenance in this run."""
    if run.workspace is None:
        raise Refusal(
            "invalid_input",
            f"{argument}: no provenance, since the run has no workspace.",
            Remedy("use_a_run_with_a_workspace"),
            reason="no_provenance",
        )
    real = os.path.realpath(os.path.join(run.workspace, given))
    if not is_inside(real, [run.workspace]):
        raise Refusal(
            "invalid_input",
            f"{argument}: no provenance, since {given} lies outside the run's workspace {run.workspace}.",
            Remedy("name_a_path_in_the_workspace"),
            reason="no_provenance",
        )
    return os.path.relpath(real, run.workspace).replace(os.sep, "/")


def read_place(path: str, without: Sequence[str] = ()) -> Artifact | None:
    """Links that lead to the place are followed; one that stands in the place itself is not."""
    folder, name = os.path.split(os.path.normpath(path))
    return read_artifact(os.path.join(os.path.realpath(folder), name), without)


def read_artifact(path: str, without: Sequence[str] = ()) -> Artifact | None:
    """Return none if there is nothing to digest."""
    read_at = time.time_ns()
    file_list = FileList(path, without)
    hashed = sorted(hash_files(path, file_list.names()), key=lambda each: quoted(each[0]))
    if not hashed:
        return None
    stamps, lines = {name: stamp for name, stamp, _ in hashed}, map(_line, hashed)
    return Artifact(path, "" not in stamps, stamps, "".join(lines).encode(), read_at, without, file_list)


def compare_manifests(sealed: bytes, now: bytes, name: str) -> list[str]:
    before, after = parse_manifest(sealed), parse_manifest(now)
    differing = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
    return [
        f"{_change(before.get(path), after.get(path))}: {unquote(path, errors='backslashreplace') or name}"
        for path in differing
    ]


def _change(old: tuple[str, str] | None, new: tuple[str, str] | None) -> str:
    if old is None:
        return "added"
    if new is None:
        return "removed"
    if old[1] != new[1]:
        return "modified"
    return "mode changed"


def parse_manifest(manifest: bytes) -> dict[str, tuple[str, str]]:
    rows = (line.split(" ") for line in manifest.decode().splitlines())
    return {path: (mode, digest) for mode, digest, path in rows}


def _line(hashed: Hashed) -> str:
    name, stamp, digest = hashed
    return f"{git_mode(tree.mode_of(stamp))} {digest} {quoted(name)}\n"


def _written_just_before(stamps: dict[str, bytes], moment: int) -> list[str]:
    ctimes = zip(stamps, map(tree.ctime_of, stamps.values()), strict=True)
    return [name for name, ctime in ctimes if moment - ctime < (20_000_000 if ctime % 10**9 else 2 * 10**9)]
