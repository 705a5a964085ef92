"""This reads the process table through psutil, for macOS and Windows. It can stop what a run owns, but proves less."""

import socket
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import psutil

from safepark.host.processes.identity import boot_id, status, unless_unreadable
from safepark.host.processes.table import READ_VARIABLES, FileUse, Process


class Portable:
    blind_spot: str | None = (
        "without /proc, the server cannot see mappings and locks, nor everywhere how a file is open"
    )

    def pids(self) -> list[int]:
        return psutil.pids()

    def newest_pid(self) -> int | None:
        return None

    def read(self, pid: int) -> Process | None:
        found = status(pid)
        if found is None:
            return None
        name, parent, start = found
        argv, uid = [name], None
        with unless_unreadable():
            process = psutil.Process(pid)
            if sys.platform != "win32":
                uid = process.uids().real
            argv = process.cmdline() or argv
        return Process(pid, parent, f"{boot_id()}/{pid}/{start}", name, argv, uid)

    def markers(self, pid: int) -> Mapping[str, str]:
        with unless_unreadable():
            return {name: value for name, value in psutil.Process(pid).environ().items() if name in READ_VARIABLES}
        return {}

    def may_carry(self, pid: int, needles: tuple[bytes, ...]) -> bool:
        return bool(self.markers(pid))

    def file_uses(self, pid: int, wanted: Callable[[str], bool]) -> Iterator[FileUse]:
        with unless_unreadable():
            process = psutil.Process(pid)
            folder = process.cwd()
            if wanted(folder):
                yield FileUse(folder, "works in")
            for file in process.open_files():
                if wanted(file.path):
                    writable = getattr(file, "mode", "r") != "r"
                    yield FileUse(file.path, "has open for writing" if writable else "reads", writable)
            return
        if status(pid):
            raise PermissionError(pid)

    def ports(self, pid: int) -> set[str]:
        with unless_unreadable():
            return _listening(psutil.Process(pid).net_connections())
        return set()

    def ports_in_use(self) -> set[str]:
        with unless_unreadable():  # macOS shows the whole table to root only.
            return _listening(psutil.net_connections())
        return {port for pid in self.pids() for port in self.ports(pid)}

    def stream(self, pid: int, descriptor: int) -> str:
        return ""


def _listening(connections: Iterable[Any]) -> set[str]:
    return {
        f"{'tcp' if each.type == socket.SOCK_STREAM else 'udp'}:{each.laddr.port}"
        for each in connections
        if each.laddr and (each.status == psutil.CONN_LISTEN or (each.type == socket.SOCK_DGRAM and not each.raddr))
    }
