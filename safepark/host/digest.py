"""The digest of a file or tree.

A file's is the SHA-256 of its bytes. A tree's is the SHA-256 of its manifest, which has a line
`MODE SHA256 PATH` for each file and link, with the path quoted as in a URL, sorted by that path.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from safepark.core.model import Run
from safepark.errors import Refusal
from safepark.host.hashing import Hashed, hash_files, stamp_files
from safepark.host.paths import is_inside
from safepark.host.scene import tree
from safepark.host.snapshots.content import git_mode
from safepark.host.snapshots.index import quoted
from safepark.host.snapshots.listing import survey
from safepark.remedies import Remedy
from safepark.text import shown


@dataclass(frozen=True)
class Artifact:
    path: str
    is_tree: bool
    stamps: dict[str, bytes]  # by path within the tree; a lone file has the path ""
    manifest: bytes
    read_at: int
    without: Sequence[str] = ()  # files of the tree that were left out

    @cached_property
    def digest(self) -> str:
        if self.is_tree:
            return hashlib.sha256(self.manifest).hexdigest()
        return self.manifest.split()[1].decode()

    def changes_since_read(self) -> list[str]:
        """Any write counts, even one that put the old bytes back: a gate may have seen what was there in between."""
        now, changed = dict(stamp_files(self.path, _names(self.path, self.without))), set()
        if now != self.stamps:
            changed = {name for name in now.keys() | self.stamps.keys() if now.get(name) != self.stamps.get(name)}
        # Timestamps have a grain, so a file written just before it was read could be rewritten without moving them.
        recent = [name for name, packed in now.items() if _within_grain(packed, self.read_at) and name not in changed]
        changed |= {each[0] for each in hash_files(self.path, recent) if _line(each) not in self._line_set}
        return sorted(shown(name) or os.path.basename(self.path) for name in changed)

    @cached_property
    def _line_set(self) -> set[str]:
        return set(self.manifest.decode().splitlines(keepends=True))


def place_in_workspace(run: Run, given: str, argument: str) -> str:
    """The path relative to the workspace. What lies outside it has no provenance in this run."""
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
    """None if there is nothing to digest."""
    read_at = time.time_ns()
    hashed = sorted(hash_files(path, _names(path, without)), key=lambda each: quoted(each[0]))
    if not hashed:
        return None
    stamps, lines = {name: stamp for name, stamp, _ in hashed}, map(_line, hashed)
    return Artifact(path, "" not in stamps, stamps, "".join(lines).encode(), read_at, without)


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


def _names(path: str, without: Sequence[str]) -> list[str]:
    """What may be files of the artifact."""
    if os.path.islink(path) or not os.path.isdir(path):
        return [""]
    names: dict[str, None] = {}
    for part in survey(path, honour_ignores=True):
        # Python writes these beside any code that a gate imports, ignored or not.
        part.untracked = [name for name in part.untracked if "__pycache__/" not in name]
        names |= dict.fromkeys(part.paths())
    for name in without:
        names.pop(name, None)
    # A tracked folder may have been replaced by a link out of the tree.
    links = tuple(f"{each}/" for each in _folders_of(names) if os.path.islink(f"{path}/{each}"))
    return [name for name in names if not name.startswith(links)]


def _folders_of(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    while names := {name.rpartition("/")[0] for name in names} - folders - {""}:
        folders |= names
    return folders


def _line(hashed: Hashed) -> str:
    name, stamp, digest = hashed
    return f"{git_mode(tree.mode_of(stamp))} {digest} {quoted(name)}\n"


def _within_grain(packed: bytes, read_at: int) -> bool:
    ctime = tree.ctime_of(packed)
    return read_at - ctime < (20_000_000 if ctime % 10**9 else 2 * 10**9)
