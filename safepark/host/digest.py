"""The digest of a file or tree.

A file's is the SHA-256 of its bytes. A tree's is the SHA-256 of its manifest, which has a line
`MODE SHA256 PATH` for each file and link, with the path quoted as in a URL, sorted by that path.
"""

import hashlib
import os
import stat
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from urllib.parse import unquote

from safepark.core.model import Run
from safepark.errors import Refusal
from safepark.host.paths import is_inside
from safepark.host.scene import tree
from safepark.host.snapshots.content import digest_content, git_mode
from safepark.host.snapshots.index import quoted
from safepark.host.snapshots.listing import survey
from safepark.remedies import Remedy
from safepark.text import shown

_BATCH = 256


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
        now = _stamps(self.path, self.without)
        changed = {name for name in now.keys() | self.stamps.keys() if now.get(name) != self.stamps.get(name)}
        # Timestamps have a grain, so a file written just before it was read could be rewritten without moving them.
        recent = [
            name for name, packed in self.stamps.items() if name not in changed and _within_grain(packed, self.read_at)
        ]
        changed |= {
            name
            for name, line in zip(recent, _lines(self.path, recent, now), strict=True)
            if line not in self._line_set
        }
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
    stamps = _stamps(path, without)
    if not stamps:
        return None
    names = sorted(stamps, key=quoted)
    batches = [names[start : start + _BATCH] for start in range(0, len(names), _BATCH)]
    # Hashing frees the interpreter lock, but a task for each file would cost more than it gains.
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        lines = [line for batch in pool.map(lambda batch: _lines(path, batch, stamps), batches) for line in batch]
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


def _stamps(path: str, without: Sequence[str]) -> dict[str, bytes]:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    if not stat.S_ISDIR(status.st_mode):
        if tree.is_content(status.st_mode):
            return {"": tree.pack(status)}
        return {}
    stamps = _tree_stamps(path)
    for name in without:
        stamps.pop(name, None)
    return stamps


def _tree_stamps(path: str) -> dict[str, bytes]:
    stamps = {}
    is_real = cache(lambda folder: os.path.realpath(folder) == os.path.normpath(folder))
    for part in survey(path, honour_ignores=True):
        # Python writes these beside any code that a gate imports, ignored or not.
        part.untracked = [name for name in part.untracked if "__pycache__/" not in name]
        for name in part.paths():
            file = f"{path}/{name}"
            folder = file.rpartition("/")[0]
            if not is_real(folder):  # a tracked folder may have been replaced by a link out of the tree
                continue
            try:
                status = os.lstat(file)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if tree.is_content(status.st_mode):
                stamps[name] = tree.pack(status)
    return stamps


def _lines(root: str, names: Sequence[str], stamps: dict[str, bytes]) -> list[str]:
    lines = []
    for name in names:
        mode = tree.unpack(stamps[name]).mode
        lines.append(f"{git_mode(mode)} {digest_content(f'{root}/{name}' if name else root, mode)} {quoted(name)}\n")
    return lines


def _within_grain(packed: bytes, read_at: int) -> bool:
    ctime = tree.unpack(packed).ctime
    return read_at - ctime < (20_000_000 if ctime % 10**9 else 2 * 10**9)
