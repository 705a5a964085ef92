"""Where there is no bubblewrap, this process starts a gate's command, and ends all that it has started.

It reads its order from standard input, and ends the command once that closes. With Landlock, it also confines it.
"""

import ctypes
import errno
import ipaddress
import json
import os
import signal
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from safepark.host.processes.commands import start
from safepark.host.processes.identity import unless_unreadable

_SET_CHILD_SUBREAPER = 36
_ONLY_A_PLACE = getattr(os, "O_PATH", 0)
_CONTINUE = 1  # This answer lets the kernel carry out a call that it has asked about.
_FAST_OPEN = 0x20000000  # With this flag, sending connects.
_DEVICES = ("null", "zero", "full", "random", "urandom", "ptmx", "pts", "shm")
Rules = Sequence[tuple[str, str, None]]


def _readable(path: Path, hidden: set[Path]) -> Iterator[Path]:
    """Landlock can only allow, so a folder is hidden by allowing all that stands beside it."""
    if path in hidden or path.is_symlink():
        return
    if not any(each.is_relative_to(path) for each in hidden):
        yield path
        return
    with suppress(OSError):
        for child in path.iterdir():
            yield from _readable(child, hidden)


def _confine_files(rules: Rules) -> None:
    """It holds for the calling thread, and for what that starts."""
    from py_landlock import (
        AccessFs,
        PathBeneathAttr,
        RulesetAttr,
        abi,
        add_rule,
        create_ruleset,
        get_abi_version,
        prctl,
        restrict_self,
    )

    reading = AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.READ_DIR
    of_files = AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
    writing = ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
    hidden = {Path(path) for path, access, _ in rules if access == "hidden" and os.path.lexists(path)} | {Path("/dev")}
    tops = ["/", *(path for path, access, _ in rules if access == "read")]
    allowed = {
        each: reading
        for top in map(Path, tops)
        for each in _readable(top, {path for path in hidden if path != top and path.is_relative_to(top)})
    }
    allowed |= {Path(path): writing for path, access, _ in rules if access == "write"}
    allowed |= {Path("/dev", name): writing for name in _DEVICES}
    version = get_abi_version()
    known = abi.get_supported_fs(version)
    ruleset = create_ruleset(RulesetAttr(handled_access_fs=known, scoped=abi.get_supported_scope(version)))
    for path, access in allowed.items():
        # The library's own builder fails as a whole if another program has just removed one of these.
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            opened = os.open(path, _ONLY_A_PLACE)
            fitting = access if stat.S_ISDIR(os.fstat(opened).st_mode) else access & of_files
            add_rule(ruleset, PathBeneathAttr(allowed_access=fitting & known, parent_fd=opened))
            os.close(opened)
    prctl.set_no_new_privs()
    restrict_self(ruleset, None)
    os.close(ruleset)


class _Connections:
    """Landlock knows ports and no addresses. So the kernel asks this process about each connection."""

    def __init__(self, rules: Rules, has_network: bool) -> None:
        import pyseccomp as seccomp

        from safepark.gates.sandbox import listening_ports

        self._own = [path for path, access, _ in rules if access == "write"]
        self._has_network, self._foreign = has_network, set(listening_ports())
        self._seccomp, self._filter = seccomp, seccomp.SyscallFilter(seccomp.ALLOW)
        self._filter.add_rule(seccomp.NOTIFY, "connect")
        self._filter.add_rule(seccomp.ERRNO(errno.ENOSYS), "io_uring_setup")
        if has_network:
            return
        unreachable = seccomp.ERRNO(errno.ENETUNREACH)
        for family in (socket.AF_INET, socket.AF_INET6, 17):  # The last is for raw packets.
            for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
                is_that_kind = seccomp.Arg(1, seccomp.MASKED_EQ, 0xF, kind)
                self._filter.add_rule(unreachable, "socket", seccomp.Arg(0, seccomp.EQ, family), is_that_kind)
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            self._filter.add_rule(unreachable, call, seccomp.Arg(flags, seccomp.MASKED_EQ, _FAST_OPEN, _FAST_OPEN))

    def load(self) -> None:
        self._filter.load()

    def answer(self) -> None:
        while True:
            with suppress(OSError):  # The process that asked has gone.
                asked, is_allowed = self._filter.receive_notify(), False
                with (
                    suppress(OSError, ValueError, OverflowError),
                    open(f"/proc/{asked.pid}/mem", "rb", buffering=0) as memory,
                ):
                    memory.seek(asked.syscall_args[1])
                    is_allowed = self._allows(memory.read(min(asked.syscall_args[2], 128)), asked.pid)
                error, flags = (0, _CONTINUE) if is_allowed else (-errno.ENETUNREACH, 0)
                self._filter.respond_notify(self._seccomp.NotificationResponse(error, flags, asked.id, 0))

    def _allows(self, address: bytes, pid: int) -> bool:
        family = int.from_bytes(address[:2], sys.byteorder)
        if family not in (socket.AF_INET, socket.AF_INET6):
            name = os.fsdecode(address[2:].partition(b"\0")[0])
            path = Path(os.path.realpath(os.path.join(f"/proc/{pid}/cwd", name)))
            return family == socket.AF_UNSPEC or (bool(name) and any(map(path.is_relative_to, self._own)))
        host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        host = getattr(host, "ipv4_mapped", None) or host
        is_own = (host.is_loopback or host.is_unspecified) and int.from_bytes(address[2:4]) not in self._foreign
        return self._has_network or is_own


def _start_confined(argv: list[str], environment: dict[str, str], landlock: Any, **options: Any) -> Any:
    """A thread of its own starts it, so that the others stay free to answer for it and to end it."""
    from concurrent.futures import ThreadPoolExecutor

    connections = _Connections(landlock["rules"], landlock["network"])

    def confine() -> "subprocess.Popen[bytes]":
        connections.load()
        _confine_files(landlock["rules"])
        return start(argv, environment, **options)

    with ThreadPoolExecutor(1) as thread:
        process = thread.submit(confine).result()
    threading.Thread(target=connections.answer, daemon=True).start()
    return process


def _end_all(scratch: str) -> None:
    """On Linux, orphans are this process's children. Elsewhere, they are known by their folder or environment."""
    for _ in range(100):
        found = []
        with unless_unreadable():
            found = psutil.Process().children(recursive=True)
        if sys.platform != "linux":
            found += [each for each in psutil.process_iter() if _is_of_the_gate(each, os.path.join(scratch, ""))]
        if not found:
            return
        for process in found:
            with unless_unreadable():
                process.kill()
        with unless_unreadable():
            psutil.wait_procs(found, timeout=1)


def _is_of_the_gate(process: psutil.Process, scratch: str) -> bool:
    """Either sign will do where the other cannot be read."""
    places = []
    with unless_unreadable():
        places.append(process.cwd())
    with unless_unreadable():
        places.append(process.environ().get("SAFEPARK_RESULTS", ""))
    return any(each.startswith(scratch) for each in places)


def _main() -> None:
    argv, folder, environment, scratch, landlock = json.loads(sys.stdin.readline())
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    options = {"cwd": folder, "stdin": subprocess.DEVNULL}
    try:
        process = (
            _start_confined(argv, environment, landlock, **options) if landlock else start(argv, environment, **options)
        )
    except OSError as error:
        print(f"{argv[0]} could not be started: {error.strerror}", flush=True)
        sys.exit(127)

    def end_when_told() -> None:
        os.read(0, 1)
        process.kill()

    signal.signal(signal.SIGTERM, lambda *_: process.kill())
    threading.Thread(target=end_when_told, daemon=True).start()
    code = process.wait()
    _end_all(scratch)
    os._exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    _main()
