"""A verdict is about a checkpoint. This module says whether the workspace still is that state."""

import asyncio
import os

from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.host.snapshots.compare import Snapshot, drift_between
from safepark.text import name_some


class Workspaces:
    """Each is looked at once, however many runs have worked in it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._looks: dict[str | None, Snapshot | None] = {}

    async def moved_on(self, run: Run) -> str | None:
        """Say how, for a run that has passed its gates. To commit the very work that was judged changes nothing."""
        judged = run.judged.checkpoint if run.judged else run.work
        if run.task or not (judged and run.has_passed_its_gates and self._engine.is_host_of(run)):
            return None
        checkpoints = self._engine.checkpoints_of(run)
        if not checkpoints.has_folder:
            return "its folder is gone"
        then = await checkpoints.if_kept(judged)
        if then is None:
            return None
        if run.top not in self._looks:
            try:
                self._looks[run.top] = await checkpoints.look(then)
            except OSError:
                return "its folder cannot be read"
        now = self._looks[run.top]
        assert now is not None
        drift = await asyncio.to_thread(drift_between, then, now)
        if drift.branch:
            return f"it is on {drift.branch.now or 'no branch'} now"
        # The look was taken for another run, so it may lack a file that is ignored by now.
        paths = [
            *drift.modified,
            *(each for each in drift.removed if not os.path.lexists(os.path.join(now.root, each))),
            *drift.added,
        ]
        return f"{name_some(paths)} changed" if paths else None
