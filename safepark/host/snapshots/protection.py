"""This module says how the files that a gate protects differ from those that a run began with."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from safepark.canonical import fingerprint
from safepark.core.model.run import Protection
from safepark.host.files import tree
from safepark.host.files.git import Git
from safepark.host.files.globs import matcher
from safepark.host.files.manifest import UNREAD
from safepark.host.paths import folder_above, prefix_in
from safepark.host.snapshots.compare import Difference, Snapshot, Version, compare, is_work
from safepark.text import shown

_LISTED = 100


class Project:
    """Patterns hold within a workspace's project. One starts there, at the workspace, or at the repository."""

    def __init__(self, workspace: str, within: str | None) -> None:
        self.folder, self._within = folder_above(workspace, within), within
        git = Git.containing(self.folder)
        self._prefixes = {"", git.prefix if git else ""}

    def _protected_by(self, patterns: Iterable[str]) -> Callable[[str], bool]:
        matchers, within = [matcher(pattern) for pattern in patterns], self._within

        def is_protected(path: str) -> bool:
            names = {*(prefix + path for prefix in self._prefixes), path.removeprefix(f"{within}/") if within else path}
            return any(matches(name) for matches in matchers for name in names)

        return is_protected

    def matching_nothing(self, patterns: Sequence[str], files: Snapshot) -> list[str]:
        prefix = prefix_in(files.root, self.folder)
        paths = [path.removeprefix(prefix) for path in files.manifest.paths() if path.startswith(prefix)]
        return [pattern for pattern in patterns if not any(map(self._protected_by([pattern]), paths))]

    def protections(self, start: Snapshot, now: Snapshot, groups: Sequence[Sequence[str]]) -> list[Protection]:
        """Return one for each group of patterns."""
        is_protected = self._protected_by(pattern for patterns in groups for pattern in patterns)
        found = compare(start, now, under=self.folder, among=lambda path: is_work(path) and is_protected(path))
        return [self._protection(patterns, found) for patterns in groups]

    def _protection(self, patterns: Sequence[str], found: Mapping[str, Difference]) -> Protection:
        changed: dict[str, str] = {}  # Each with its version now, so that a person accepts exactly those bytes.
        added: dict[str, str] = {}
        removed: list[str] = []
        for path in filter(self._protected_by(patterns), found):
            was, now = found[path]
            if now:
                (changed if was else added)[shown(path)] = _git_object_id(now, was or now)
            else:
                removed.append(shown(path))
        return Protection(
            patterns=list(patterns),
            start_known=True,
            changed=list(changed)[:_LISTED],
            removed=removed[:_LISTED],
            added=list(added)[:_LISTED],
            unlisted=sum(max(0, len(each) - _LISTED) for each in (changed, removed, added)),
            key=fingerprint("change", changed | added, removed) if changed or removed or added else None,
        )


def _git_object_id(now: Version, was: Version) -> str:
    """An acceptance must outlast a commit of the file, so the digest cannot depend on where the content is."""
    with suppress(OSError):
        algorithm = "sha256" if was is not now and was.repository and len(was.digest) == 64 else "sha1"
        return tree.git_object_id(now.file, now.mode, now.size or 0, algorithm)
    return UNREAD
