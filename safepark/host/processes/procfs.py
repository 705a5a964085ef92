"""This reads the process table straight from /proc, several times faster than through psutil. See proc(5)."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from safepark.host.processes.identity import boot_id, read_proc, status
from safepark.host.processes.table import READ_VARIABLES, FileUse, Process

_VARIABLE = re.compile(b"\0(%s)=([^\0]*)" % "|".join(READ_VARIABLES).encode())
_SHARED_WRITABLE = re.compile(rb" rw.s \S+ \S+ \d+ +(/.*)")
_PF_EXITING = 4
_LISTENING = {"tcp": b"0A", "udp": b"07"}


class Procfs:
    blind_spot: str | None = None

    def pids(self) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdecimal()]

    def newest_pid(self) -> int | None:
        return int(read_proc("loadavg").split()[-1])

    def read(self, pid: int) -> Process | None:
        found = status(pid)
        if found is None:
            return None
        name, parent, start = found
        try:
            ids = re.search(rb"\nTgid:\t(\d+).*\nUid:\t(\d+)", read_proc(f"{pid}/status"), re.DOTALL)
        except OSError:
            return None
        if ids is None or int(ids[1]) != pid:  # a thread answers to its id too
            return None
        argv = os.fsdecode(_of_live_thread(pid, "cmdline")).rstrip("\0").split("\0")
        if not argv[0] and _is_exiting(pid):  # without its command line, one of our own would pass for a stray
            return None
        return Process(pid, parent, f"{boot_id()}/{pid}/{start}", name, argv if argv[0] else [name], int(ids[2]))

    def markers(self, pid: int) -> Mapping[str, str]:
        found = _VARIABLE.findall(b"\0" + _of_live_thread(pid, "environ"))
        return {name.decode(): os.fsdecode(value) for name, value in found}

    def may_carry(self, pid: int, needles: tuple[bytes, ...]) -> bool:
        environment = _of_live_thread(pid, "environ")
        return bool(environment) and any(needle in environment for needle in needles)

    def file_uses(self, pid: int, wanted: Callable[[str], bool]) -> Iterator[FileUse]:
        with suppress(FileNotFoundError, ProcessLookupError):
            place = _live_place(pid)
            folder = os.readlink(f"/proc/{place}/cwd")
            if wanted(folder):
                yield FileUse(folder, "works in")
            for descriptor, path in _descriptors(place):
                if wanted(path):
                    with suppress(FileNotFoundError):
                        yield _read_fdinfo(path, read_proc(f"{place}/fdinfo/{descriptor}"))
            # A writer through a mapping needs no descriptor and may move no timestamp.
            for path in {os.fsdecode(name) for name in _SHARED_WRITABLE.findall(read_proc(f"{place}/maps"))}:
                if wanted(path) and not path.endswith(" (deleted)"):
                    yield FileUse(path, "has mapped for writing", writable=True)

    def ports(self, pid: int) -> set[str]:
        with suppress(OSError):
            sockets = {target for _, target in _descriptors(str(pid)) if target.startswith("socket:")}
            if sockets:
                return {port for inode, port in _listeners(str(pid)) if f"socket:[{inode}]" in sockets}
        return set()

    def ports_in_use(self) -> set[str]:
        return {port for _, port in _listeners("self")}

    def stream(self, pid: int, descriptor: int) -> str:
        try:
            return os.readlink(f"/proc/{pid}/fd/{descriptor}")
        except OSError:
            return ""


def _is_exiting(pid: int) -> bool:
    """Say whether every thread is on its way out. A process loses its memory some time before it becomes a zombie."""
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError):
                flags = int(read_proc(f"{pid}/task/{thread}/stat").rpartition(b")")[2].split()[6])
                if not flags & _PF_EXITING:
                    return False
    return True


def _of_live_thread(pid: int, name: str) -> bytes:
    try:
        content = read_proc(f"{pid}/{name}")
        if content:
            return content
    except ProcessLookupError:
        pass
    except OSError:
        return b""
    try:
        place = _live_place(pid)
        if "/" in place:
            return read_proc(f"{place}/{name}")
        return b""
    except OSError:
        return b""


def _live_place(pid: int) -> str:
    """Once a main thread has exited, its process can be seen only through the other threads."""
    if os.stat(f"/proc/{pid}/task").st_nlink > 3 and not os.path.exists(f"/proc/{pid}/cwd"):
        threads = os.listdir(f"/proc/{pid}/task")  # The last may just have exited too.
        return f"{pid}/task/{threads[-1] if threads else pid}"
    return str(pid)


def _descriptors(place: str) -> Iterator[tuple[str, str]]:
    for descriptor in os.listdir(f"/proc/{place}/fd"):
        try:
            yield descriptor, os.readlink(f"/proc/{place}/fd/{descriptor}")
        except FileNotFoundError:
            continue


def _read_fdinfo(path: str, info: bytes) -> FileUse:
    flags = re.search(rb"flags:\s+(\d+)", info)
    writable = bool(flags and int(flags[1], 8) & (os.O_WRONLY | os.O_RDWR)) and os.path.isfile(path)
    if b"\nlock:" in info:  # unlike /proc/locks, this shows a lock that was inherited
        return FileUse(path, "holds a lock on", writable)
    return FileUse(path, "has open for writing" if writable else "reads", writable)


def _listeners(place: str) -> Iterator[tuple[str, str]]:
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with suppress(FileNotFoundError):
            for line in read_proc(f"{place}/net/{table}").splitlines()[1:]:
                fields = line.split()
                if fields[3] == _LISTENING[table[:3]]:
                    yield fields[9].decode(), f"{table[:3]}:{int(fields[1].rpartition(b':')[2], 16)}"
