"""A workspace is held against an earlier state of it: the files that its run began with, or those that a park saved."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from safepark.canonical import fingerprint
from safepark.core.model.run import Baseline, Protection, Run
from safepark.core.model.scene import ChangeSummary, Drift, Moved
from safepark.errors import Refusal
from safepark.host.files.compare import Difference, changes, digest_like
from safepark.host.files.git import Git
from safepark.host.files.listing import survey_work
from safepark.host.files.manifest import Manifest
from safepark.host.snapshots.changes import Diff, Start, sum_up_changes
from safepark.host.snapshots.inventory import folder_above, matching_nothing, protected_by, take_inventory
from safepark.store.content import ContentStore
from safepark.text import shown

_LISTED = 100


def measure_drift(workspace: str, saved: Manifest, home: str) -> Drift:
    drift = Drift()
    for path, difference in changes(saved, workspace, _listed(workspace, home)).items():
        getattr(drift, difference.change).append(shown(path))
    top = next((each for each in saved.header.repositories if not each.prefix), None)
    if top:
        git = Git.containing(workspace)
        head, branch = (git.resolve("HEAD"), shown(git.branch() or "") or None) if git else (None, None)
        drift.head = Moved(was=top.head, now=head) if head != top.head else None
        drift.branch = Moved(was=top.branch, now=branch) if branch != top.branch else None
    return drift


def _listed(folder: str, home: str) -> list[str]:
    return [path for part in survey_work(os.path.join(folder, ""), home) for path in part.paths()]


class SinceStart:
    def __init__(self, run: Run, baselines: ContentStore, home: Path) -> None:
        self._run, self._baselines, self._home = run, baselines, str(home)
        self._folder = run.workspace or ""
        self._within = run.beginning.within if run.beginning else None
        self._top = folder_above(self._folder, self._within)  # The baseline's paths start here.

    async def _files(self, baseline: Baseline | None) -> Manifest | None:
        if baseline is None or baseline.files is None:
            return None
        try:
            return await asyncio.to_thread(Manifest, await self._baselines.get(baseline.files))
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
            return None

    async def protections(self, groups: Sequence[Sequence[str]]) -> list[Protection]:
        """Return one for each group of patterns, from one look at the files."""
        files = await self._files(self._run.beginning) if groups else None
        if files is None:
            return [Protection(patterns=list(patterns), start_known=False) for patterns in groups]
        return await asyncio.to_thread(self._compare, files, groups)

    def _compare(self, files: Manifest, groups: Sequence[Sequence[str]]) -> list[Protection]:
        everything = [pattern for patterns in groups for pattern in patterns]
        is_protected = protected_by(everything, self._top, self._within)
        found = changes(files, self._top, _listed(self._top, self._home), among=is_protected)
        return [self._protection(patterns, found) for patterns in groups]

    def _protection(self, patterns: Sequence[str], found: Mapping[str, Difference]) -> Protection:
        changed: dict[str, str] = {}  # Each with its version now, so that a person accepts exactly those bytes.
        removed, added = list[str](), list[str]()
        for path in filter(protected_by(patterns, self._top, self._within), found):
            was, now = found[path]
            if was and now:
                changed[shown(path)] = digest_like(was, os.path.join(self._top, path), now)
            else:
                (removed if was else added).append(shown(path))
        return Protection(
            patterns=list(patterns),
            start_known=True,
            changed=list(changed)[:_LISTED],
            removed=removed[:_LISTED],
            added=added[:_LISTED],
            unlisted=sum(max(0, len(each) - _LISTED) for each in (changed, removed, added)),
            key=fingerprint("change", changed, removed) if changed or removed else None,
        )

    async def unmatched(self, patterns: Sequence[str]) -> list[str]:
        """Return the patterns that match none of the files that the run began with."""
        files = await self._files(self._run.beginning) if patterns else None
        if files is None:
            return []
        return await asyncio.to_thread(matching_nothing, patterns, files, self._top, self._within)

    async def summary(
        self,
        protect: Sequence[str],
        differing: Collection[str] | None = None,
        stamps: Mapping[str, bytes] | None = None,
    ) -> tuple[ChangeSummary, Diff] | None:
        """A save has already found `differing` and `stamps`. Returns None where nothing can be told."""
        run = self._run
        baseline = run.own_beginning or run.beginning
        since = baseline.at if baseline else run.began_at or run.created_at
        start = Start(since, baseline, await self._files(baseline))

        def take() -> tuple[ChangeSummary, Diff] | None:
            uncommitted = take_inventory(self._folder, self._home).uncommitted if differing is None else differing
            return sum_up_changes(self._folder, start, uncommitted, stamps)

        try:
            taken = await asyncio.to_thread(take)
            if taken and protect:
                (protection,) = await self.protections([protect])
                taken[0].protected, taken[0].protected_key = protection.changed + protection.removed, protection.key
        except OSError:  # a repository that git cannot read must not keep a run from ending
            return None
        return taken
