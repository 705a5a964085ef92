"""The machine's processes stand behind one interface: /proc on Linux, psutil elsewhere."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple, Protocol

from safepark import markers
from safepark.host.processes.identity import HAS_PROCFS
from safepark.settings import Settings

IN_A_PANE = ("TMUX_PANE", "STY", "ZELLIJ_PANE_ID")
# The only variables of another process that a table gives out.
READ_VARIABLES = (*markers.AGENT, *IN_A_PANE, "SAFEPARK_HOME", "HOME")


class Process(NamedTuple):
    pid: int
    parent: int
    identity: str
    name: str
    argv: list[str]
    uid: int | None


class FileUse(NamedTuple):
    path: str
    how: Literal["has open for writing", "has mapped for writing", "holds a lock on", "reads", "works in"]
    writable: bool = False


class ProcessTable(Protocol):
    blind_spot: str | None  # what this table cannot see, if that keeps a scene from being proven clean

    def pids(self) -> list[int]: ...

    def newest_pid(self) -> int | None:
        """It is unchanged between two calls only if no process was started in between; None if that cannot be known."""

    def read(self, pid: int) -> Process | None: ...

    def markers(self, pid: int) -> Mapping[str, str]: ...

    def may_carry(self, pid: int, needles: tuple[bytes, ...]) -> bool:
        """This is a quick first test: does its environment hold any of these?"""

    def file_uses(self, pid: int, wanted: Callable[[str], bool]) -> Iterator[FileUse]:
        """Raises PermissionError for a process that cannot be inspected."""

    def ports(self, pid: int) -> set[str]: ...

    def ports_in_use(self) -> set[str]: ...

    def stream(self, pid: int, descriptor: int) -> str:
        """Return what a descriptor is attached to, such as `pipe:[123]`; empty if unknown."""


def process_table(settings: Settings) -> ProcessTable:
    if HAS_PROCFS and settings.process_backend == "auto":
        from safepark.host.processes.procfs import Procfs

        return Procfs()
    from safepark.host.processes.portable import Portable

    return Portable()
