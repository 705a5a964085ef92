"""Who has a hand on a folder: processes that write, map or lock in it, and those that are merely near."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field

from safepark.host.scene.table import Holding, Process, ProcessTable

HARMLESS = ("reads", "works in")


@dataclass
class Hands:
    holders: list[tuple[Process, list[Holding]]] = field(default_factory=list)
    hidden: list[Process] = field(default_factory=list)  # other users' processes, without root


def hands_on(table: ProcessTable, root: str) -> Hands:
    inside = root + os.sep
    hands = Hands()
    for pid in table.pids():
        try:
            holdings = list(table.holdings(pid, lambda path: path == root or path.startswith(inside)))
        except PermissionError:
            hands.hidden += filter(None, [table.read(pid)])
            continue
        if holdings and pid != os.getpid() and (process := table.read(pid)):
            hands.holders.append((process, holdings))
    return hands


def hidden_writers(hands: Hands, root: str) -> Iterator[Process]:
    """Uninspectable processes of other ordinary users who have write access to the folder."""
    status = os.stat(root)
    for process in hands.hidden:
        if process.uid not in (0, None, os.getuid()) and (
            status.st_mode & stat.S_IWOTH or process.uid == status.st_uid
        ):
            yield process
