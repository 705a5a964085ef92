"""Telling apart the jobs of a conversation and its sub-agents, which all carry one marker.

A job is known by whose shell command was running when it began, and by the worktree that it works in.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from safepark.host.files.paths import is_inside
from safepark.host.processes.identity import start_of
from safepark.host.processes.table import Process, ProcessTable


@dataclass
class Relatives:
    marker: str  # the id of the conversation at the top
    me: str
    since: int
    shell_times: Sequence[tuple[str, int, int]]
    worktrees: Mapping[str, str]
    apart: Mapping[str, str] = field(default_factory=dict)  # sub-agents whose jobs are their own, with their runs

    @property
    def is_sub_agent(self) -> bool:
        return self.me != self.marker

    @property
    def own_sub_agents(self) -> set[str]:
        """Those whose jobs are the run's, since they have no live run of their own."""
        if self.is_sub_agent:
            return set()
        return {agent for agent, _, _ in self.shell_times} - self.apart.keys()

    def starters_of(self, table: ProcessTable, process: Process) -> set[str]:
        """Every agent that may have started it."""
        start, folder = start_of(process.identity), working_folder(table, process)
        busy = {agent for agent, since, until in self.shell_times if since <= start <= until}
        at_home = {agent for agent, worktree in self.worktrees.items() if is_inside(folder, [worktree])}
        if at_home and (at_home & busy or not busy):
            return at_home
        return (busy - self.worktrees.keys()) or busy


def working_folder(table: ProcessTable, process: Process) -> str:
    with suppress(PermissionError):
        return next((use.path for use in table.file_uses(process.pid, bool) if use.how == "works in"), "")
    return ""
