"""A workspace, held against the files that its run began with."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from safepark.canonical import fingerprint
from safepark.core.model.run import Baseline, Protection, Run
from safepark.core.model.scene import ChangeSummary
from safepark.errors import Refusal
from safepark.host.files.manifest import Manifest
from safepark.host.snapshots.changes import Diff, Start, sum_up_changes
from safepark.host.snapshots.inventory import Differences, differences_since, folder_above, protected_by, take_inventory
from safepark.store.content import ContentStore

_LISTED = 100


class SinceStart:
    def __init__(self, run: Run, baselines: ContentStore, home: Path) -> None:
        self._run, self._baselines, self._home = run, baselines, str(home)
        self._folder = run.workspace or ""
        self._within = run.beginning.within if run.beginning else None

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
        """One for each group of patterns, from one look at the files."""
        files = await self._files(self._run.beginning) if groups else None
        if files is None:
            return [Protection(patterns=list(patterns), start_known=False) for patterns in groups]
        return await asyncio.to_thread(self._compare, files, groups)

    def _compare(self, files: Manifest, groups: Sequence[Sequence[str]]) -> list[Protection]:
        everything = [pattern for patterns in groups for pattern in patterns]
        found = differences_since(files, self._folder, self._home, everything, self._within)
        return [self._protection(patterns, found) for patterns in groups]

    def _protection(self, patterns: Sequence[str], found: Differences) -> Protection:
        is_protected = protected_by(patterns, folder_above(self._folder, self._within), self._within)
        changed, removed, added = found.among(is_protected)
        return Protection(
            patterns=list(patterns),
            start_known=True,
            changed=list(changed)[:_LISTED],
            removed=removed[:_LISTED],
            added=added[:_LISTED],
            unlisted=sum(max(0, len(each) - _LISTED) for each in (changed, removed, added)),
            key=fingerprint("change", changed, removed) if changed or removed else None,
        )

    async def changes(
        self,
        protect: Sequence[str],
        differing: Collection[str] | None = None,
        stamps: Mapping[str, bytes] | None = None,
    ) -> tuple[ChangeSummary, Diff] | None:
        """A save has already found `differing` and `stamps`. None where nothing can be told."""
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
