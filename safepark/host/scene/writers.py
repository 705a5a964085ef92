"""This module finds the processes that use a workspace, and those near it that may be the run's own."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from safepark import markers
from safepark.core.model.scene import Seen
from safepark.home import user_id
from safepark.host.processes.identity import moment_of, start_of, unless_unreadable
from safepark.host.processes.ownership import Census, Ownership, is_idle_shell, is_shared_daemon, own_role
from safepark.host.processes.stopping import describe
from safepark.host.processes.table import IN_A_PANE, FileUse, Process, ProcessTable
from safepark.text import name_some, shown

HARMLESS = ("reads", "works in")
_FILTERS = ("tee", "cat", "grep", "sed", "awk", "ts")


@dataclass
class FolderUsers:
    holders: list[tuple[Process, list[FileUse]]] = field(default_factory=list)
    hidden: list[Process] = field(default_factory=list)  # other users' processes, without root


def users_of(table: ProcessTable, root: str) -> FolderUsers:
    inside = root + os.sep
    users = FolderUsers()
    for pid in table.pids():
        try:
            file_uses = list(table.file_uses(pid, lambda path: path == root or path.startswith(inside)))
        except PermissionError:
            users.hidden += filter(None, [table.read(pid)])
            continue
        if file_uses and pid != os.getpid() and (process := table.read(pid)):
            users.holders.append((process, file_uses))
    return users


def hidden_writers(users: FolderUsers, root: str) -> Iterator[Process]:
    """Return uninspectable processes of other ordinary users who have write access to the folder."""
    status = os.stat(root)
    for process in users.hidden:
        if process.uid not in (0, None, user_id()) and (status.st_mode & stat.S_IWOTH or process.uid == status.st_uid):
            yield process


class Pipeline(NamedTuple):
    readers: set[int]  # These read the output, directly or through one another.
    outputs: set[str]


def pipeline_of(table: ProcessTable, pids: Iterable[int]) -> Pipeline:
    """Follow the output of those processes through each `grep`, `tee` or the like, to the files that it ends in."""
    found = Pipeline(set(), {table.stream(pid, descriptor) for pid in pids for descriptor in (1, 2)})
    if not any(each.startswith("pipe:") for each in found.outputs):
        return found
    inputs = {pid: source for pid in table.pids() if (source := table.stream(pid, 0)).startswith("pipe:")}
    while readers := [pid for pid in inputs.keys() - found.readers if inputs[pid] in found.outputs]:
        for process in filter(None, map(table.read, readers)):
            found.outputs.update(table.stream(process.pid, descriptor) for descriptor in (1, 2))
            if process.name == "tee":
                with suppress(PermissionError):
                    found.outputs.update(
                        use.path for use in table.file_uses(process.pid, os.path.isabs) if use.writable
                    )
        found.readers.update(readers)
    return found


def own_outputs(table: ProcessTable) -> list[str]:
    """Return the files that this process's output ends in."""
    outputs = _nearby_outputs(table) if table.blind_spot else pipeline_of(table, [os.getpid()]).outputs
    return sorted(shown(each) for each in outputs if os.path.isfile(each))


def _nearby_outputs(table: ProcessTable) -> set[str]:
    """Where no pipe can be followed, the filters after it are known by their parent and their process group."""
    streams = [os.fstat(descriptor) for descriptor in (1, 2)]
    outputs = set()
    for path, _ in _open_files(os.getpid()):
        with suppress(OSError):  # Another thread's file may have gone.
            outputs |= {path for stream in streams if os.path.samestat(os.stat(path), stream)}
    if sys.platform != "win32" and any(stat.S_ISFIFO(each.st_mode) for each in streams):
        for process in filter(None, map(table.read, table.pids())):
            with suppress(OSError):
                if (
                    process.name in _FILTERS
                    and process.parent == os.getppid()
                    and os.getpgid(process.pid) == os.getpgrp()
                ):
                    files = _open_files(process.pid)
                    outputs |= {path for path, descriptor in files if descriptor in (1, 2) or process.name == "tee"}
    return outputs


def _open_files(pid: int) -> list[tuple[str, int]]:
    import psutil

    with unless_unreadable():
        return [(each.path, each.fd) for each in psutil.Process(pid).open_files()]
    return []


def jobs_in_panes(table: ProcessTable, census: Census, users: FolderUsers) -> Iterator[tuple[Process, str]]:
    """Return those that work in the workspace or hold a port, under a tmux or the like that the run started."""
    near = {process.pid for process, _ in users.holders}
    for process, judgement in list(census.judged.values()):
        is_job = judgement.daemon and not (is_shared_daemon(process) or is_idle_shell(process))
        if not is_job or own_role(process) or table.markers(process.pid).keys().isdisjoint(IN_A_PANE):
            continue
        daemon = (judgement.daemon or "").partition(":")[0]
        if daemon in ("tmux", "screen", "zellij") and (process.pid in near or table.ports(process.pid)):
            yield (
                process,
                f"runs in a {daemon} that the run started and a person may share; `kill {process.pid}` stops it",
            )


def untagged_servers(table: ProcessTable, census: Census, ownership: Ownership, users: FolderUsers) -> Iterator[Seen]:
    """Find servers such as one that was started through `env -i`, an editor's terminal or a person's tmux."""
    for process, uses in users.holders:
        judgement = census.judge(process.pid)
        is_new = moment_of(start_of(process.identity)) >= ownership.began - 0.02  # a start time is cut to hundredths
        if not is_new or judgement.owned or judgement.shielded or process.identity in ownership.spared:
            continue
        is_anothers = table.markers(process.pid).get(markers.RUN, ownership.run_id) != ownership.run_id
        if is_anothers or own_role(process) or all(use.how != "works in" for use in uses):
            continue
        ports = name_some(sorted(table.ports(process.pid)))
        if ports:
            why = (
                f"it began in the workspace during the run and listens on {ports}; it has no tag, but may be the run's"
            )
            yield Seen(pid=process.pid, command=describe(process), why=why, may_be_own=True)
