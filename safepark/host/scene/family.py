"""This module finds a run's parent and children, as far as they matter to its scene."""

from pathlib import Path
from typing import NamedTuple

from safepark.core.log.states import WORKING
from safepark.core.model.run import Conversation, Owner, Run
from safepark.home.activity import shell_times
from safepark.home.notes import has_left, session_of
from safepark.host.paths import is_inside
from safepark.host.processes.identity import is_alive
from safepark.host.processes.ownership import Relatives
from safepark.store.log import Log


class Company(NamedTuple):
    children: list[str]  # that work in the run's workspace
    sharers: list[str]  # other relatives that work in the very same folder


def is_present(owner: Owner | None, home: Path) -> bool:
    if owner is None or not is_alive(owner.process):
        return False
    return not has_left(home, owner.process, owner.id)


def _is_at_work(run: Run, home: Path) -> bool:
    """Nothing tells that a session has gone, so its active run counts."""
    is_a_sessions = run.state == "active" and (run.owner is None or run.owner.kind == "session")
    return is_a_sessions or (run.state in WORKING and is_present(run.owner, home))


async def company_of(run: Run, folder: str, log: Log, home: Path) -> Company:
    below = await log.descendants_of(run.id)
    ancestors = await log.ancestors_of(run)
    family = [ancestors[-1], *await log.descendants_of(ancestors[-1].id)] if ancestors else []
    mine = {run.id, *(each.id for each in below)}

    def at_work(runs: list[Run]) -> list[Run]:
        return [each for each in runs if each.host == run.host and _is_at_work(each, home)]

    is_twin = [
        each
        for each in family
        if run.conversation and each.conversation and each.conversation.id == run.conversation.id
    ]
    return Company(
        [each.id for each in at_work(below) if is_inside(each.workspace or "", [folder])],
        [
            each.id
            for each in at_work(family)
            if each.workspace == folder and each.id not in mine and each not in is_twin
        ],
    )


async def relatives_of(
    run: Run, conversation: Conversation, log: Log, home: Path, spare_children: bool
) -> Relatives | None:
    """Return none for a conversation that has had no sub-agent."""
    marker = conversation.within or conversation.id
    times = shell_times(home, marker)
    agents = {conversation.id, *(agent for agent, _, _ in times)} - {marker}
    if not agents:
        return None
    worktrees = {agent: folder for agent in agents if (folder := session_of(home, agent).worktree)}
    relatives = Relatives(marker, conversation.id, conversation.since, times, worktrees)
    if spare_children and not conversation.within:
        own_runs = [each for agent in agents for each in await log.runs(conversation=agent) if each.id != run.id]
        keeping = [each for each in own_runs if each.live_park or each.waiters or _is_at_work(each, home)]
        relatives.apart = {each.conversation.id: each.id for each in keeping if each.conversation}
    return relatives
