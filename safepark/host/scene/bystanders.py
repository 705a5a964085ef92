"""Processes that the run may not stop, but that may be its work all the same."""

from collections.abc import Iterator

from safepark import markers
from safepark.core.model.scene import Seen
from safepark.host.processes import roles
from safepark.host.processes.identity import moment_of, start_of
from safepark.host.processes.ownership import Census, Ownership
from safepark.host.processes.stopping import describe
from safepark.host.processes.table import IN_A_PANE, Process, ProcessTable
from safepark.host.scene.writers import FolderUsers
from safepark.text import name_some


def jobs_in_panes(table: ProcessTable, census: Census, users: FolderUsers) -> Iterator[tuple[Process, str]]:
    """Those that work in the workspace or hold a port, under a tmux or the like that the run started."""
    near = {process.pid for process, _ in users.holders}
    for process, judgement in list(census.judged.values()):
        is_job = judgement.daemon and not (roles.is_shared_daemon(process) or roles.is_idle_shell(process))
        if not is_job or roles.own_role(process) or table.markers(process.pid).keys().isdisjoint(IN_A_PANE):
            continue
        daemon = (judgement.daemon or "").partition(":")[0]
        if daemon in ("tmux", "screen", "zellij") and (process.pid in near or table.ports(process.pid)):
            yield (
                process,
                f"runs in a {daemon} that the run started and a person may share; `kill {process.pid}` stops it",
            )


def untagged_servers(table: ProcessTable, census: Census, ownership: Ownership, users: FolderUsers) -> Iterator[Seen]:
    """Such as one that was started through `env -i`, an editor's terminal or a person's tmux."""
    for process, uses in users.holders:
        judgement = census.judge(process.pid)
        is_new = moment_of(start_of(process.identity)) >= ownership.began - 0.02  # a start time is cut to hundredths
        if not is_new or judgement.owned or judgement.shielded or process.identity in ownership.spared:
            continue
        is_anothers = table.markers(process.pid).get(markers.RUN, ownership.run_id) != ownership.run_id
        if is_anothers or roles.own_role(process) or all(use.how != "works in" for use in uses):
            continue
        ports = name_some(sorted(table.ports(process.pid)))
        if ports:
            why = (
                f"it began in the workspace during the run and listens on {ports}; it has no tag, but may be the run's"
            )
            yield Seen(pid=process.pid, command=describe(process), why=why, may_be_own=True)
