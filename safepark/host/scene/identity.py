"""Naming one process for good: `boot/pid/start`, since pids are reused. On Linux this needs only `os`."""

import os
import sys
import time

HAS_PROCFS = sys.platform == "linux"
# Programs that only start another: the client is the first ancestor that is none of these.
_LAUNCHERS = {
    "sh",
    "bash",
    "dash",
    "zsh",
    "fish",
    "env",
    "uv",
    "uvx",
    "pipx",
    "timeout",
    "nohup",
    "cmd.exe",
    "safepark",
}
_boot: list[str] = []
_lineages: dict[int, frozenset[str]] = {}


def boot_id() -> str:
    if not _boot:
        _boot.append(read_proc("sys/kernel/random/boot_id").decode()[:8] if HAS_PROCFS else "boot")
    return _boot[0]


def read_proc(name: str) -> bytes:
    descriptor = os.open("/proc/" + name, os.O_RDONLY)
    try:
        content = b""
        while chunk := os.read(descriptor, 65536):
            content += chunk
        return content
    finally:
        os.close(descriptor)


def ticks_now() -> int:
    """The present, on the scale of process start times."""
    if HAS_PROCFS:
        return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))
    return int(time.time() * 100)


def moment_of(ticks: int) -> float:
    """A start time as seconds since the epoch."""
    return time.time() - (ticks_now() - ticks) / (os.sysconf("SC_CLK_TCK") if HAS_PROCFS else 100)


def status(pid: int) -> tuple[str, int, int] | None:
    """A live process's name, parent and start time."""
    if not HAS_PROCFS:
        import psutil

        try:
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                return None
            return process.name(), process.ppid(), int(process.create_time() * 100)
        except psutil.Error:
            return None
    try:
        head, _, tail = read_proc(f"{pid}/stat").rpartition(b")")
    except OSError:
        return None
    fields = tail.split()
    # A process whose main thread has exited reads as a zombie while its other threads still run.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return os.fsdecode(head.partition(b"(")[2]), int(fields[1]), int(fields[19])


def identify(pid: int) -> str | None:
    found = status(pid)
    if not found:
        return None
    return f"{boot_id()}/{pid}/{found[2]}"


def pid_of(identity: str) -> int:
    return int(identity.split("/")[1])


def start_of(identity: str) -> int:
    return int(identity.split("/")[2])


def is_alive(identity: str | None) -> bool:
    return bool(identity) and identity is not None and identify(pid_of(identity)) == identity


def signal_process(identity: str, number: int) -> bool:
    """Signal that very process, or none. A pidfd pins the pid while its start time is checked."""
    import signal

    try:
        descriptor = os.pidfd_open(pid_of(identity))
    except ProcessLookupError:
        return False
    except (OSError, AttributeError):
        descriptor = None
    try:
        if not is_alive(identity):
            return False
        if descriptor is None:
            os.kill(pid_of(identity), number)
        else:
            signal.pidfd_send_signal(descriptor, number)
        return True
    except OSError:
        return False
    finally:
        if descriptor is not None:
            os.close(descriptor)


def ancestors() -> list[int]:
    """This process's ancestors, nearest first."""
    chain: list[int] = []
    pid = os.getppid()
    while pid > 0 and pid not in chain and (found := status(pid)):
        chain.append(pid)
        pid = found[1]
    return chain


def lineage() -> frozenset[str]:
    """This process and its ancestors. Read once, since an ancestor can only go."""
    pid = os.getpid()
    if pid not in _lineages:
        _lineages[pid] = frozenset(filter(None, map(identify, (pid, *ancestors()))))
    return _lineages[pid]


def client_process() -> str | None:
    """The program that started this server or hook."""
    for pid in ancestors():
        found = status(pid)
        if found and found[0] not in _LAUNCHERS:
            return identify(pid)
    return identify(os.getppid())
