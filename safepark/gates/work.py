"""This module turns two checkpoints into the sets of files that a proof runs its gate on."""

import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterable, Sequence

from safepark.core.model.scene import FileChange
from safepark.gates.files import Changes, Item, Reader, applied
from safepark.gates.harness import GateText, Harness, Parts
from safepark.gates.ignored import Ignored
from safepark.host.files.diffstat import Diffstat
from safepark.host.paths import is_inside, prefix_in
from safepark.host.snapshots.compare import Snapshot, Version, compare, is_work
from safepark.text import clip, shown

_LISTS_OF_DEPENDENCIES = re.compile(
    r"(?:require|constraint)[^/]*\.(?:txt|in)$|\.(?:toml|lock|cfg|ya?ml)$|package[^/]*\.json$|setup\.py$"
)
_INLINE_CHECK = re.compile(r"^\s*>>>.*\n.*|^\s*///.*assert.*|^\s*expect\(.*", re.MULTILINE)
_DIFF_CHARACTERS = 12_000


class Work:
    """`start` has all its files, and `changes` leads from there to the end."""

    def __init__(self, start: Snapshot | None, end: Snapshot, workspace: str, ignored: Ignored) -> None:
        self.reader, self.workspace, self._end = Reader(end.contents), prefix_in(end.root, workspace), end
        self.left_out = list(ignored.left_out)
        # No commit of the project could hold a repository that it ignores.
        known = start.repositories if start else end.repositories
        scratch = [prefix for prefix, each in end.repositories.items() if each.ignored_folder and prefix not in known]
        self._skipped = (*end.apart, *scratch, *(f"{path}/" for path in ignored.installed))
        self.left_out += [each for each in scratch if not each.startswith(tuple(ignored.installed))]
        files = {each.path: end.version(each) for each in end.manifest.entries() if self._counts(each.path)}
        undone = self._back_to(start) if start else {}
        self.start = applied(files, undone)
        self.changes: dict[str, Item | None] = {path: files.get(path) for path in undone}
        self.has_changed = bool(self.changes)
        for path in [path for path, item in self.changes.items() if self._leads_outside(path, item)]:
            self.changes[path] = None
            self.left_out.append(path)

    def _counts(self, path: str) -> bool:
        return is_work(path) and not f"{path}/".startswith(self._skipped)

    def _back_to(self, earlier: Snapshot) -> dict[str, Item | None]:
        """Return the changes that lead from the end to that state."""
        prefix = prefix_in(self._end.root, earlier.root) if is_inside(earlier.root, [self._end.root]) else ""
        found = compare(earlier, self._end, among=lambda path: self._counts(prefix + path))
        return {prefix + path: difference.was for path, difference in found.items()}

    def _leads_outside(self, path: str, item: Item | None) -> bool:
        if not (isinstance(item, Version) and stat.S_ISLNK(item.mode)):
            return False
        target = os.path.join(self._end.root, os.path.dirname(path), self.reader.text(item))
        return not is_inside(os.path.normpath(target), [self._end.root])

    def answer_for_the_tests_of(self, earlier: Snapshot, command: Sequence[str]) -> None:
        """A run that began after its agent could already write is held to the tests of that earlier state."""
        end = applied(self.start, self.changes)
        then = applied(end, self._back_to(earlier))
        since = {
            path: self.start.get(path)
            for path in then.keys() | self.start.keys()
            if then.get(path) != self.start.get(path)
        }
        since = {path: item for path, item in since.items() if not self._is_same(item, then.get(path))}
        parts = Harness(
            then, GateText(command, then, self.reader, self.workspace), self.reader, self.workspace, ()
        ).split(since)
        restored = {
            path: parts.code.get(path, then.get(path)) for path in parts.tests if path in then or path in parts.harness
        }
        self.start = applied(self.start, restored)
        for path in restored:
            self.changes[path] = end.get(path)
            if self._is_same(end.get(path), self.start.get(path)):
                del self.changes[path]

    def _is_same(self, one: Item | None, other: Item | None) -> bool:
        return self.reader.identity({"": one}) == self.reader.identity({"": other})

    def gate_text(self, command: Sequence[str], changes: Changes) -> GateText:
        return GateText(command, applied(self.start, changes), self.reader, self.workspace)

    def split(self, command: Sequence[str], files_with_tests: Collection[str]) -> Parts:
        self.reader.load([*self.changes.values(), *map(self.start.get, self.changes)])
        harness = Harness(self.start, self.gate_text(command, {}), self.reader, self.workspace, files_with_tests)
        return harness.split(self.changes)

    def added_lines(self, changes: Changes) -> str:
        lines = []
        for path, item in changes.items():
            old = set(self.reader.text(self.start.get(path)).splitlines())
            lines += [line for line in self.reader.text(item).splitlines() if line not in old]
        return "\n".join(lines)

    def declared_dependencies(self) -> str:
        """Return what the work adds to the project's lists of them, and the names of its patches."""
        lists = {path: item for path, item in self.changes.items() if _LISTS_OF_DEPENDENCIES.search(path)}
        patches = (path for path in applied(self.start, self.changes) if posixpath.dirname(path).endswith("patches"))
        return "\n".join([self.added_lines(lists), *patches])

    def has_lost_inline_checks(self, path: str) -> bool:
        """Say whether an example in a source file's documentation, or a test within it, was changed or removed."""
        if path not in self.changes:
            return False
        old, new = (
            set(map(str.strip, _INLINE_CHECK.findall(self.reader.text(each))))
            for each in (self.start.get(path), self.changes[path])
        )
        return not old <= new

    def diffs(self, paths: Iterable[str]) -> dict[str, str]:
        """Return each one's changed lines, as far as the room lasts."""
        diffstat, found, room = Diffstat(8 << 20), {}, _DIFF_CHARACTERS
        for path in paths:
            old, new = (self.reader.bytes_of(each) for each in (self.start.get(path), self.changes[path]))
            diffstat.add(FileChange(path=shown(path), change="modified"), old, new)
            lines = diffstat.hunks.get(shown(path), "")
            cut = len(lines) - max(room, 0)
            found[shown(path)] = (
                lines if cut <= 0 else f"{clip(lines, room)}\n({cut} more characters; the run's page has all)"
            )
            room -= len(lines)
        return found
