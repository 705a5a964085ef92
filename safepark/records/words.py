"""A run in the plain words that people read."""

import asyncio
import os

from safepark.core.log.states import WORKING
from safepark.core.model.run import Run
from safepark.core.model.scene import Tally
from safepark.core.rules.standing import Standing, standing_of
from safepark.engine import Engine
from safepark.host.files.git import Git, top_of
from safepark.text import counted, shown, within

_STANDINGS: dict[Standing, str] = {
    "working": "working",
    "waiting": "waiting",
    "parked": "parked",
    "interrupted": "interrupted",
    "proven": "proven",
    "unproven": "done, not proven",
    "failed": "failed",
    "ended": "aborted",
}
_OUTCOMES = {"timed_out": "out of time", "safe_stop": "stopped for good"}


def standing_now(engine: Engine, run: Run) -> Standing:
    """An agent's death is on record only a moment later."""
    return "interrupted" if engine.workspace_of(run).is_interrupted() else standing_of(run)


def standing_in_words(run: Run, standing: Standing) -> str:
    if run.state == "stopping":
        return "stopping"
    return _OUTCOMES.get(run.outcome or "") or _STANDINGS[standing]


def repository_name(path: str | None) -> str:
    return os.path.basename(path or "").removesuffix(".git")


def is_at_work(run: Run) -> bool:
    """Whether its workspace is still its own. Once it has stopped, others may work there."""
    return run.state in WORKING and not run.interruption


async def branch_now(engine: Engine, run: Run) -> str | None:
    folder = engine.workspace_of(run).folder
    if folder and is_at_work(run) and top_of(folder):
        branch = await asyncio.to_thread(Git(folder).branch)
        return branch and shown(branch)
    return run.latest_branch


def where(repository: str | None, branch: str | None) -> str:
    return repository_name(repository) + within(" on ", branch)


def size_of_the_work(tally: Tally | None) -> str:
    if tally is None:
        return ""
    commits = within("", tally.commit_count and counted(tally.commit_count, "commit"), ", ")
    if not tally.file_count:
        return f"{commits}no file changed"
    lines = (
        f" ({'up to ' * tally.counts_older_lines}+{tally.insertions} -{tally.deletions})"
        if tally.insertions or tally.deletions
        else ""
    )
    return f"{commits}{counted(tally.file_count, 'file')} changed{lines}"
