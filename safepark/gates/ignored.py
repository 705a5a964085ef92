"""This module decides which of a workspace's ignored files a gate gets.

It gets the installed dependencies, and what the person had there before the start. It gets nothing else that the agent
has made, since no commit would have that.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from safepark.gates.pythons import environments_in
from safepark.host.files import tree
from safepark.host.snapshots.compare import Snapshot

_INSTALLED = ("node_modules", "vendor", ".yarn", ".bundle", "__pypackages__", "bower_components")
_CACHE = re.compile(
    r"__pycache__|target|htmlcov|\.?coverage|\.(?:\w*_)?cache|\.(?:tox|nox|gradle|next|turbo|hypothesis)"
)
SECRETS = re.compile(r"\.env(?:rc|\.(?!test|example|sample)[\w.]+)?")
_GENERATED_VERSION = re.compile(rb"\A(?:#.*\n)?#.*generated (?:by|from)", re.IGNORECASE)
# A larger folder is shown to the gate where it is, and cannot be written.
_COPIED_FILES, _COPIED_BYTES = 2000, 64 << 20


@dataclass
class Ignored:
    """Paths start at the root of the checkpoint."""

    installed: dict[str, str] = field(default_factory=dict)  # These are folders, each with its place on disk.
    lent: dict[str, str] = field(default_factory=dict)  # So are these, and they are no dependencies.
    copied: dict[str, Path] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # These were written since the start.
    secrets: list[str] = field(default_factory=list)


def written_at(status: os.stat_result) -> float:
    """A file's ctime cannot be set back. But an installer that links it into another project moves that too."""
    return status.st_mtime if status.st_nlink > 1 else max(status.st_mtime, status.st_ctime)


def sort_ignored(work: Snapshot, since: float, wanted: Sequence[str], main_checkout: str | None) -> Ignored:
    """The gate's settings name the `wanted` paths, which it gets as they are."""
    sorter = _Sorter(work.root, since, wanted)
    sorter.found.installed |= {path: os.path.join(work.root, path) for path in _unignored_dependencies(work)}
    skipped = (*work.apart, *(f"{path}/" for path in sorter.found.installed))
    for path in sorted(work.manifest.ignored()):
        if not path.startswith(skipped):
            sorter.take(path.rstrip("/"))
    if main_checkout:  # A new worktree has no dependencies of its own.
        for folder in (*environments_in([main_checkout]), os.path.join(main_checkout, "node_modules")):
            if _is_installed(folder):
                sorter.found.installed.setdefault(os.path.basename(folder), folder)
    return sorter.found


def own_folders_in(root: str) -> Iterator[str]:
    """Yield a project's folders at any depth, but for git's, the installed dependencies and the caches."""
    for folder, names, _ in os.walk(root):
        yield folder
        names[:] = (
            name
            for name in names
            if name != ".git" and not _CACHE.fullmatch(name) and not _is_installed(os.path.join(folder, name))
        )


def _unignored_dependencies(work: Snapshot) -> set[str]:
    found = set()
    for path in work.uncommitted:
        before, is_within, _ = f"/{path}".partition("/node_modules/")
        if is_within and not re.search("/(?:tests?|fixtures|__fixtures__)/", f"{before}/"):
            found.add(f"{before}/node_modules"[1:])
        elif path.endswith("/pyvenv.cfg"):
            found.add(os.path.dirname(path))
    return {path for path in found if not path.startswith(tuple(f"{each}/" for each in found))}


def _is_installed(place: str) -> bool:
    if not os.path.isdir(place):
        return False
    # The gate will read where a link leads, and an agent can make one. iCloud skips a folder with that suffix.
    name = os.path.basename(os.path.realpath(place) if os.path.islink(place) else place).removesuffix(".nosync")
    if name == "vendor":  # Anyone can make a folder of that name, so it must be an installer's.
        return any(os.path.exists(os.path.join(place, each)) for each in ("composer", "bundle", "modules.txt"))
    return name in _INSTALLED or any(os.path.exists(os.path.join(place, each)) for each in ("pyvenv.cfg", "conda-meta"))


class _Sorter:
    def __init__(self, root: str, since: float, wanted: Sequence[str]) -> None:
        self._root, self._since, self._wanted = root, since, tuple(f"{path}/" for path in wanted)
        self.found = Ignored()

    def take(self, path: str) -> None:
        """Take an ignored file, or a folder in which all is ignored."""
        files = dict(self._files_in([path]))
        new = {each for each, status in files.items() if not self._is_the_persons(each, status)}
        if len(files) <= _COPIED_FILES and sum(each.st_size for each in files.values()) <= _COPIED_BYTES:
            self.found.copied |= {each: Path(self._root, each) for each in files.keys() - new}
            self.found.left_out += sorted(new)
        elif new or any(each.startswith(f"{path}/") for each in (*self.found.installed, *self.found.secrets)):
            self.found.left_out.append(f"{path}/" if len(files) > 1 else path)
        else:
            self.found.lent[path] = os.path.join(self._root, path)

    def _files_in(self, paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
        for path in paths:
            place, name = os.path.join(self._root, path), os.path.basename(path)
            is_wanted = f"{path}/".startswith(self._wanted)
            try:
                status = os.lstat(place)
                if not stat.S_ISREG(status.st_mode) and _is_installed(place):
                    self.found.installed[path] = os.path.realpath(place)
                elif name == ".git" or (_CACHE.fullmatch(name) and not is_wanted):
                    continue
                elif stat.S_ISDIR(status.st_mode):
                    yield from self._files_in(f"{path}/{each}" for each in os.listdir(place))
                elif SECRETS.fullmatch(name) and not is_wanted:
                    self.found.secrets.append(path)
                elif tree.is_content(status.st_mode) and not name.endswith(".pyc"):
                    yield path, status
            except OSError:  # It has gone, or cannot be read.
                continue

    def _is_the_persons(self, path: str, status: os.stat_result) -> bool:
        """An install of the project writes its version and its metadata again, and those hold no code."""
        if written_at(status) < self._since or f"{path}/".startswith(self._wanted):
            return True
        if os.path.dirname(path).endswith(".egg-info"):
            return not path.endswith(".py")
        if path.endswith("version.py") and stat.S_ISREG(status.st_mode):
            content = Path(self._root, path).read_bytes()
            return bool(_GENERATED_VERSION.match(content)) and not re.search(rb"\b(?:def|class|lambda|exec)\b", content)
        return path.endswith((".pnp.cjs", ".pnp.loader.mjs"))
