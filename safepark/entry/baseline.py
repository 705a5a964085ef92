"""A run's baseline is the files as they are now, or as they were at an earlier moment that still counts."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from safepark.checks.caller import Caller
from safepark.checks.gates import changes_now, protection_of
from safepark.core.log.states import WORKING
from safepark.core.model.run import Baseline, Run
from safepark.core.rules.acceptance import is_accepted
from safepark.engine import Engine
from safepark.entry.checkpoints import why_not_saved
from safepark.errors import Refusal
from safepark.home.notes import session_of
from safepark.host.files.git import Git
from safepark.host.files.manifest import Manifest
from safepark.host.paths import folder_above, path_within
from safepark.host.snapshots.checkout import Checkout, checkout_of
from safepark.host.snapshots.checkpoints import WorkFolder
from safepark.remedies import Remedy
from safepark.store.layers import LayerReader

_EARLIER_RUNS = 200


class BaselineFinder:
    """This is a workspace, with the folder that its checkpoints are of, and the project that its gates protect."""

    def __init__(
        self, engine: Engine, workspace: str, checkout: Checkout, allowed: Sequence[str] | None = None
    ) -> None:
        self._engine, self._workspace, self._checkout = engine, workspace, checkout
        self.protect = engine.settings.for_folders(workspace, checkout.project).protected
        self._within = self._path_in_its_project() if self.protect else None
        self._project = folder_above(workspace, self._within)
        self.repository = checkout.repository or self._project
        self.root = min(checkout.root_within(allowed) or workspace, self._project, key=len)

    def _path_in_its_project(self) -> str | None:
        """A gate that runs in a subfolder still finds the project's tests, so those are protected too."""
        place = Path(self._checkout.project or self._workspace)
        paths = [place.relative_to(root) for root in self._engine.settings.projects if place.is_relative_to(root)]
        paths += [Path(self._workspace).relative_to(self._checkout.top)] if self._checkout.top else []
        nearest = min(paths, key=lambda path: len(path.parts), default=Path())
        return "/".join(nearest.parts) or None

    async def begin_now(self, outputs: Sequence[str] = (), share: bool = True) -> Baseline:
        at = self._engine.clock.now()
        try:
            work, _ = await self._folder(outputs).save("start", share=share)
        except OSError as error:
            why = f"The work could not be saved before the start: {why_not_saved(error)}. So nothing was started."
            raise Refusal("system_error", why, Remedy("check_the_disk")) from error
        return Baseline(at=at, commit=work.head, saved=work, within=self._within)

    async def begin_as_checked_out(self, commit: str, at: datetime) -> Baseline:
        work = await self._folder().save_as_checked_out(commit)
        return Baseline(at=at, commit=commit, saved=work, within=self._within)

    def _folder(self, outputs: Sequence[str] = ()) -> WorkFolder:
        return WorkFolder(self._engine.snapshots, self._engine.settings, self._workspace, self.root, outputs=outputs)

    async def of_an_earlier_run(self, caller: Caller, ancestor: Run | None) -> Baseline | None:
        return await self._before_an_unaccepted_change(caller) or self._of_run(ancestor)

    async def has_had_runs_since(self, moment: datetime) -> bool:
        latest = await self._engine.whole.log.listing(repository=self.repository, limit=1)
        return any(run.updated_at >= moment for run in latest.runs)

    async def _before_an_unaccepted_change(self, caller: Caller) -> Baseline | None:
        """Or else a second run would be proven on the very files that a person has not accepted."""
        most = _EARLIER_RUNS if self.protect else 1
        listing = await self._engine.whole.log.listing(repository=self.repository, limit=most)
        earlier = [
            run for run in listing.runs if self._engine.is_host_of(run) and run.beginning and run.beginning.manifest
        ]
        here = [run for run in earlier if self._of_run(run)]
        latest_here = here[:1]
        own_live_here = [run for run in here[1:] if run.state != "finished" and caller.owns(run)]
        elsewhere = [run for run in earlier if run not in here and self.protect]
        for run in latest_here + own_live_here:
            if await self._has_left_a_change(run):
                return self._of_run(run)
        for run in elsewhere:
            if baseline := await self._with_the_change_of(run):
                return baseline
        return None

    async def _has_left_a_change(self, run: Run) -> bool:
        """What has changed only since it stopped is the person's own work."""
        if run.verdict != "not_proven":
            return False
        for proof in (each for each in run.proofs.values() if each.key and not is_accepted(run, each.key)):
            since = await self._engine.checkpoints_of(run).differences(proof.checkpoint)
            if since is not None and proof.diffs.keys() - set(since):
                return True
        changes = (await changes_now(self._engine, run)).values()
        if run.tally and run.tally.protected and not all(each.start_known for each in changes):
            return not is_accepted(run, run.tally.protected_key)  # Its baseline is lost, so nothing shows otherwise.
        paths = {path for each in changes if not is_accepted(run, each.key) for path in each.paths}
        if run.tally and run.state not in WORKING:
            paths &= set(run.tally.protected)
        return bool(paths)

    async def _with_the_change_of(self, run: Run) -> Baseline | None:
        """Returns that run's baseline, if this checkout has the very change that it made in another."""
        keys = {key for each in run.requests.values() if each.kind == "change" for key in each.keys}
        keys |= {run.tally.protected_key} if run.tally and run.tally.protected_key else set()
        if run.beginning is None or all(is_accepted(run, key) for key in keys) or run.verdict != "not_proven":
            return None
        baseline = self._as_if_here(run.beginning, run.workspace or "")
        as_if_here = run.model_copy(update={"workspace": self._workspace, "root": self.root, "beginning": baseline})
        now = await protection_of(self._engine, as_if_here, self.protect)
        return baseline if now and now.key in keys and not is_accepted(run, now.key) else None

    def _of_run(self, run: Run | None) -> Baseline | None:
        if run and run.workspace and run.beginning and run.beginning.manifest:
            return self._taken_over(run.beginning, run.workspace)
        return None

    async def of_conversation(self, caller: Caller, declared: bool) -> Baseline | None:
        """With nobody at it, an agent could change the tests first and declare its run afterwards."""
        conversation = caller.conversation
        name = (conversation.within or conversation.id) if conversation else ""
        session = session_of(self._engine.home, name)
        if not session.beginning:
            return None
        baseline = Baseline.model_validate_json(session.beginning)
        if declared and not (session.headless and baseline.manifest):
            return None
        store = self._engine.snapshots
        if baseline.saved and store.is_shared:  # Until now, no other host had a use for it.
            with suppress(Refusal):
                layers = await asyncio.to_thread(LayerReader(store.read), baseline.saved.manifest)
                await store.share(Manifest(layers).content_digests())
        return self._taken_over(baseline, session.began_in)

    def _taken_over(self, baseline: Baseline, began_in: str) -> Baseline | None:
        if began_in == self._workspace:
            return baseline
        if folder_above(began_in, baseline.within) == self._project:
            return self._as_if_here(baseline, began_in)
        return None

    def _as_if_here(self, baseline: Baseline, began_in: str) -> Baseline:
        """Its paths start at the same place in this checkout, wherever in that this workspace is."""
        saved = baseline.saved
        if saved:
            project = path_within(folder_above(began_in, saved.within), folder_above(began_in, baseline.within))
            saved = saved.model_copy(
                update={"within": path_within(folder_above(self._project, project), self._workspace)}
            )
        return baseline.model_copy(update={"within": self._within, "saved": saved})


async def conversation_baseline(engine: Engine, workspace: str, is_unattended: bool) -> Baseline:
    """Most conversations never have a run. So one that a person attends is saved only where a gate protects files."""
    finder = BaselineFinder(engine, workspace, checkout_of(workspace))
    if is_unattended or finder.protect:
        with suppress(Refusal):  # The conversation goes on in any case, and a run that it declares says why.
            return await finder.begin_now(share=False)
    git = Git.containing(workspace)
    return Baseline(at=engine.clock.now(), commit=git.resolve("HEAD") if git else None)
