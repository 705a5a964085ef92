"""Who uses a folder: processes that write, map or lock in it, and those that are merely near."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field

from safepark.home import user_id
from safepark.host.processes.table import FileUse, Process, ProcessTable

HARMLESS = ("reads", "works in")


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
    """Uninspectable processes of other ordinary users who have write access to the folder."""
    status = os.stat(root)
    for process in users.hidden:
        if process.uid not in (0, None, user_id()) and (status.st_mode & stat.S_IWOTH or process.uid == status.st_uid):
            yield process


def own_output_in(table: ProcessTable, root: str) -> list[str]:
    """The files in the folder that this process's output goes to, directly or through a `tee`."""
    outputs = {table.stream(os.getpid(), descriptor) for descriptor in (1, 2)}
    for process, uses in users_of(table, root).holders:
        if process.name == "tee" and table.stream(process.pid, 0) in outputs:
            outputs.update(use.path for use in uses if use.writable)
    return sorted(os.path.relpath(path, root) for path in outputs if path.startswith(root + os.sep))
