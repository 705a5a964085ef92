"""A checkpoint is one state of the work that can be restored. This module takes, loads and compares those of a run."""

import asyncio
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain

from safepark.core.model.run import Baseline, Protection, Run
from safepark.core.model.scene import ChangeSummary, Checkpoint, Drift, Occasion, Pause, SavedWork
from safepark.errors import Refusal
from safepark.host.files import tree
from safepark.host.files.diffstat import patch_of
from safepark.host.files.manifest import Manifest
from safepark.host.paths import folder_above, is_inside, path_within, prefix_in
from safepark.host.snapshots.capture import Capture, Captured, Scope
from safepark.host.snapshots.changes import LISTED, Start, sum_up_changes
from safepark.host.snapshots.checkout import identity_of
from safepark.host.snapshots.compare import Contents, Snapshot, compare, drift_between, is_work, progress_between
from safepark.host.snapshots.diff import Budget, Diff, diff_of
from safepark.host.snapshots.earlier import EarlierSave, remember
from safepark.host.snapshots.protection import Project
from safepark.host.snapshots.rewind import rewound
from safepark.settings import Settings
from safepark.store.content import ContentStore
from safepark.store.layers import LayerReader
from safepark.text import shown

_LISTED_FILES = 200
_OF_A_PARK = Budget(_LISTED_FILES, 256 << 10, 1 << 20)
_SUMMED_UP: tuple[Occasion, ...] = ("wait", "park", "interruption", "end")  # The others may come by the hundred.


class WorkFolder:
    """This is the folder that checkpoints are taken of: a workspace, or the repository around it."""

    def __init__(
        self,
        store: ContentStore,
        settings: Settings,
        workspace: str | None,
        root: str | None = None,
        *,
        began: float | None = None,
        outputs: Iterable[str] = (),
        layers: LayerReader | None = None,
    ) -> None:
        root = root or workspace
        self._store, self._layers = store, layers or LayerReader(store.read)
        self.scope = Scope(
            root,
            home=str(store.folder.parent),
            file_bytes=int(settings.snapshot_file_mb * 2**20),
            total_bytes=int(settings.snapshot_total_mb * 2**20),
            copy_committed=store.is_shared,  # Other hosts cannot reach this repository.
            began=began or time.time(),
            within=path_within(root, workspace) if root and workspace else None,
            without=[path_within(root, each) or "" for each in outputs if root and is_inside(each, [root])],
        )

    async def look(self, also: Iterable[str] = (), names_ignored: bool = False) -> Snapshot:
        def take() -> Captured:
            return Capture(
                self.scope, self._stamps(), None, EarlierSave(self._store, self.scope.root, self._layers)
            ).take(also, names_ignored=names_ignored)

        return self._as_snapshot(await asyncio.to_thread(take))

    async def save(
        self,
        occasion: Occasion,
        also: Iterable[str] = (),
        stamps: dict[str, bytes] | None = None,
        logs: Mapping[str, str] | None = None,
        share: bool = True,
    ) -> tuple[SavedWork, Snapshot]:
        """A caller that has just walked the root passes its `stamps`."""
        store, root = self._store, self.scope.root

        def take() -> Captured:
            began = time.time_ns()
            with store.batch() as batch:
                capture = Capture(self.scope, stamps or self._stamps(), batch, EarlierSave(store, root, self._layers))
                captured = capture.take(also, logs)
            if root:
                remember(store, root, captured.manifest.layers.digests[0], began)
            return captured

        captured = await asyncio.to_thread(take)
        if share and store.is_shared:
            await store.share(captured.manifest.content_digests())
        snapshot = self._as_snapshot(captured)
        return self._described(captured, snapshot, occasion), snapshot

    async def save_as_checked_out(self, commit: str) -> SavedWork:
        """Save a new worktree as it was before its agent wrote to it."""
        work, now = await self.save("start")

        def rewind() -> str:
            with self._store.batch() as batch:
                return rewound(now, commit, batch)

        if now.top is None or (now.top.head == commit and not now.uncommitted):
            return work
        manifest = await asyncio.to_thread(rewind)
        await self._store.share([manifest])
        return work.model_copy(update={"manifest": manifest, "head": commit, "changed": 0})

    def _stamps(self) -> dict[str, bytes]:
        if not self.scope.root:
            return {}
        os.scandir(self.scope.root).close()  # A folder that may not be read must not pass for an empty one.
        return dict(tree.walk(self.scope.root, [], self.scope.home, lightly=True))

    def _as_snapshot(self, captured: Captured) -> Snapshot:
        return Snapshot(captured.manifest, self.scope.root or "", Contents(self._store.reader()))

    def _described(self, captured: Captured, snapshot: Snapshot, occasion: Occasion) -> SavedWork:
        top, root = snapshot.top, self.scope.root
        listed = _LISTED_FILES if occasion in _SUMMED_UP else LISTED
        return SavedWork(
            manifest=captured.manifest.layers.digests[0],
            occasion=occasion,
            head=top.head if top else None,
            branch=top.branch if top else None,
            within=self.scope.within,
            folder=identity_of(root) if root else None,
            files=captured.files,
            files_copied=captured.files_copied,
            changed=len(snapshot.uncommitted),
            not_copied=captured.not_copied[:listed],
            left_out=captured.left_out[:listed] or None,
            unlisted=len(captured.not_copied[listed:]) + len(captured.left_out[listed:]) or None,
            commits=captured.commits or None,
            logs=list(captured.manifest.header.logs),
        )


class Checkpoints:
    """Any host can load them. Only the run's own can look at its folder, or save it."""

    def __init__(
        self, run: Run, is_here: bool, settings: Settings, store: ContentStore, baselines: ContentStore
    ) -> None:
        self._run, self._settings, self._store, self._baselines = run, settings, store, baselines
        self.has_folder = is_here and os.path.isdir(run.top or "")
        self._is_here = is_here
        self._layers = LayerReader(store.reader())

    def _folder(self, root: str | None = None) -> WorkFolder:
        run = self._run
        if not self.has_folder:
            return WorkFolder(self._store, self._settings, None)
        outputs = [
            *run.outputs,
            *(os.path.join(run.workspace or "", each) for each in (run.loop.logs if run.loop else ())),
        ]
        began = min(run.started_at, run.beginning.at if run.beginning else run.started_at).timestamp()
        return WorkFolder(
            self._store,
            self._settings,
            run.workspace,
            root or run.top,
            began=began,
            outputs=outputs,
            layers=self._layers,
        )

    # Loading

    async def load(self, checkpoint: Checkpoint) -> Snapshot:
        """Raises `not_found` once `gc` has dropped it."""
        return await self._load(self._layers, checkpoint.manifest, checkpoint.within)

    async def _load(self, read: LayerReader, digest: str, within: str | None) -> Snapshot:
        manifest = Manifest(await asyncio.to_thread(read, digest))
        root = folder_above(self._run.workspace or "", within)
        return Snapshot(manifest, root, Contents(self._store.reader()))

    async def if_kept(self, saved: Checkpoint | Baseline | None) -> Snapshot | None:
        checkpoint = saved.saved if isinstance(saved, Baseline) else saved
        try:
            if checkpoint:
                return await self.load(checkpoint)
            if isinstance(saved, Baseline) and saved.files:
                return await self._load(LayerReader(self._baselines.reader()), saved.files, saved.within)
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
        return None

    async def as_committed(self, commit: str) -> Snapshot | None:
        """Return the folder as a clean checkout of that commit would be, if git still has it."""
        with suppress(OSError):
            return await self.load(await self.save_as_committed(commit))
        return None

    async def differences(self, checkpoint: Checkpoint, now: Snapshot | None = None) -> list[str] | None:
        """Return the files in which the work differs from that checkpoint. Returns None where that cannot be told."""
        then = await self.if_kept(checkpoint)
        now = now or await self.look(then)
        return list(await asyncio.to_thread(compare, then, now, among=is_work)) if then and now else None

    # Looking and saving

    async def look(self, *earlier: Snapshot | None, root: str | None = None) -> Snapshot | None:
        """It holds each file that those earlier states held, ignored or not. Returns None with no folder here."""
        if not self.has_folder:
            return None
        folder = self._folder(root)
        return await folder.look(_paths_of(earlier, folder.scope.root))

    async def save(
        self, occasion: Occasion, stamps: dict[str, bytes] | None = None, also: Snapshot | None = None
    ) -> tuple[SavedWork, Snapshot]:
        """`stamps` are those of the workspace. A park's logs are saved even with no folder."""
        run, folder = self._run, self._folder()
        held = [await self.if_kept(run.beginning), await self.if_kept(run.own_beginning), also]
        logs = run.live_park.logs_at if run.live_park and occasion == "park" else None
        work, now = await folder.save(
            occasion, _paths_of(held, folder.scope.root), None if folder.scope.within else stamps, logs
        )
        if not self.has_folder:
            return work, now
        if previous := await self.if_kept(run.latest_checkpoint):
            work.differs = await asyncio.to_thread(progress_between, previous, now)
        if occasion in _SUMMED_UP:
            await self._sum_up(work, now)
        return work, now

    async def save_as_committed(self, commit: str) -> SavedWork:
        return await self._folder().save_as_checked_out(commit)

    async def save_for_a_gate(self, also: Iterable[str]) -> tuple[Checkpoint, Snapshot]:
        """It is not one of the run's own checkpoints. It holds the files of `also` even if they are ignored."""
        folder, held = (
            self._folder(),
            [await self.if_kept(self._run.beginning), await self.if_kept(self._run.own_beginning)],
        )
        work, now = await folder.save("round", chain(_paths_of(held, folder.scope.root), also))
        return work.in_brief(), now

    async def _sum_up(self, work: SavedWork, now: Snapshot) -> None:
        def uncommitted() -> Diff:
            return diff_of(now.against_head(sorted(now.uncommitted)[:_LISTED_FILES]), now.contents, _OF_A_PARK)

        diff = await asyncio.to_thread(uncommitted)
        work.diffstat = diff.files
        if diff.hunks:
            work.patch = await self._store.put(patch_of(diff.hunks).encode())
        if taken := await self.summary(now):
            work.tally, diff = taken
            if diff.files or diff.committed:
                work.tally.diff = await self._store.put(diff.model_dump_json(exclude_none=True).encode())
            if work.occasion == "end":
                await self._hold_head_against_the_verdict(work.tally, now)

    async def _hold_head_against_the_verdict(self, changes: ChangeSummary, now: Snapshot) -> None:
        """An agent may commit, or go on writing, after it has finished its run."""
        if now.top is None:
            return
        paths = set(filter(is_work, now.uncommitted))
        if judged := await self.if_kept(self._run.judged.checkpoint if self._run.judged else None):
            paths.update(await asyncio.to_thread(compare, judged, now, among=is_work))
        # No commit of this repository could hold the files of another that merely lies within it.
        others = tuple(now.repositories.keys() - now.submodules.keys() - {""})
        paths = {path for path in paths if not path.startswith(others)}
        start = await self.if_kept(self._run.start) if paths else None
        is_older = start and paths <= start.uncommitted.keys() and paths.isdisjoint(compare(start, now))
        moved = [prefix.rstrip("/") for prefix, is_committed in now.submodules.items() if not is_committed]
        changes.not_as_judged = sorted(map(shown, [*paths, *moved]))[:LISTED]
        changes.not_as_judged_count = len(paths) + len(moved)
        changes.lacks_only_older_changes = bool(is_older and not moved) or None

    # Comparing

    async def summary(self, now: Snapshot | None = None) -> tuple[ChangeSummary, Diff] | None:
        """Return what has changed since the run began, by default up to now. Returns None where that cannot be told."""
        run = self._run
        pauses = [both for pause in run.pauses if (both := await self._load_pause(pause))]
        start = Start(run.started_at, run.start, await self.if_kept(run.start), pauses)
        try:
            now = now or await self.look(start.files, await self.if_kept(run.beginning))
            taken = await asyncio.to_thread(sum_up_changes, start, now) if now else None
            protected = self._settings.for_folders(run.workspace, run.project, came_from=run.came_from).protected
            if taken and protected:
                (protection,) = await self.protections([protected], now)
                taken[0].protected, taken[0].protected_key = protection.paths, protection.key
        except OSError:  # A repository that git cannot read must not keep a run from ending.
            return None
        return taken

    async def _load_pause(self, pause: Pause) -> tuple[Snapshot, Snapshot] | None:
        left, found = await self.if_kept(pause.left), await self.if_kept(pause.found)
        return (left, found) if left and found else None

    async def drift_of_last_pause(self) -> Drift | None:
        """Return what has changed while its agent was stopped, if nothing has been saved since."""
        pauses = [each for each in self._run.pauses if each.found == self._run.checkpoint]
        both = await self._load_pause(pauses[-1]) if pauses else None
        return await asyncio.to_thread(drift_between, *both) if both else None

    async def drift(self) -> tuple[Drift | None, Snapshot | None]:
        """Return how the folder differs from the state in which its agent stopped, and the look that this took."""
        run = self._run
        if run.workspace is None:
            return None, None
        if not self._is_here:
            return Drift(unknown=f"the workspace is on host {run.host}"), None
        if not os.path.isdir(run.workspace):
            return Drift(workspace_missing=True), None
        if run.stopped_at is None:
            return Drift(unknown="no snapshot was saved") if run.live_park else None, None
        try:
            then = await self.load(run.stopped_at)
            now = await self._folder().look(_paths_of([then], run.top))
            return await asyncio.to_thread(drift_between, then, now), now
        except (Refusal, OSError) as error:
            return Drift(unknown=str(error)), None

    async def protections(self, groups: Sequence[Sequence[str]], now: Snapshot | None = None) -> list[Protection]:
        """Return one for each group of patterns, from one look at the files."""
        start = await self.if_kept(self._run.beginning) if groups else None
        if start is None:
            return [Protection(patterns=list(patterns), start_known=False) for patterns in groups]
        project = self._project()
        if now is None or not is_inside(project.folder, [now.root]):
            root = min(project.folder, self._run.top or project.folder, key=len)
            now = await self.look(start, root=root) or await self._nothing(root)
        return await asyncio.to_thread(project.protections, start, now, groups)

    async def _nothing(self, root: str) -> Snapshot:
        empty = await WorkFolder(self._store, self._settings, None).look()
        return Snapshot(empty.manifest, root, empty.contents)

    async def unmatched(self, patterns: Sequence[str]) -> list[str]:
        """Return the patterns that match none of the files that the run began with."""
        start = await self.if_kept(self._run.beginning) if patterns else None
        return await asyncio.to_thread(self._project().matching_nothing, patterns, start) if start else []

    def _project(self) -> Project:
        return Project(self._run.workspace or "", self._run.beginning.within if self._run.beginning else None)


def _paths_of(snapshots: Iterable[Snapshot | None], root: str | None) -> Iterable[str]:
    """Return their paths from that root."""

    def paths(snapshot: Snapshot, root: str) -> Iterable[str]:
        if snapshot.root == root:
            return snapshot.manifest.paths()
        if is_inside(snapshot.root, [root]):
            return (prefix_in(root, snapshot.root) + path for path in snapshot.manifest.paths())
        prefix = prefix_in(snapshot.root, root) if is_inside(root, [snapshot.root]) else "\0"
        return (path.removeprefix(prefix) for path in snapshot.manifest.paths() if path.startswith(prefix))

    return chain.from_iterable(paths(each, root) for each in snapshots if each and root)
