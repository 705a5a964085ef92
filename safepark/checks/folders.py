"""These checks say whether an agent may work in a folder. A run's checkpoints and gates read all that is in it."""

import os
from collections.abc import Collection

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.gates.privacy import private_paths
from safepark.host.files.git import top_of
from safepark.host.paths import is_inside, overlap
from safepark.remedies import Remedy


async def require_its_folder(engine: Engine, caller: Caller, workspace: str, top: str) -> None:
    """`top` is the folder that its checkpoints would be of."""
    if caller.actor.kind == "agent" and workspace != caller.workspace:
        _require_no_credentials(engine, workspace)
    if caller.agent and not caller.is_operator:
        await require_free_folder(engine, caller.agent, top)


def _require_no_credentials(engine: Engine, workspace: str) -> None:
    """A checkout may lie in such a folder, since some clients keep their worktrees there."""
    checkout = str(top_of(workspace) or "")
    for store in (
        *private_paths(os.environ),
        *([str(engine.home)] if is_inside(workspace, [str(engine.home)]) else []),
    ):
        is_a_project = checkout == workspace != store or (checkout != store and is_inside(checkout, [store]))
        if overlap(workspace, store) and not (is_a_project or is_inside(workspace, engine.settings.allow_paths)):
            message = f"workspace: safepark would copy {store}, which is private."
            raise Refusal("forbidden", message, Remedy("name_the_project"))


async def require_free_folder(engine: Engine, agent: str, top: str, apart_from: Collection[str] = ()) -> None:
    for run in await engine.log.live_of_others(agent):
        if engine.is_host_of(run) and overlap(top, run.top or "") and run.id not in apart_from:
            raise Refusal("forbidden", f"workspace: another agent is at work in {top}.", Remedy("use_another_folder"))
