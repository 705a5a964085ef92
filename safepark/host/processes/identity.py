"""An identity names one process for good: `boot/pid/start`, since pids are reused. On Linux this needs only `os`."""

import os
import sys
import time
from contextlib import suppress

HAS_PROCFS = sys.platform == "linux"
# On Windows, the Python of a virtual environment only starts this one, and waits for it.
BASE_EXECUTABLE: str = getattr(sys, "_base_executable", sys.executable) if sys.platform == "win32" else sys.executable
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
    "cmd",
    "powershell",
    "pwsh",
    "safepark",
}
if sys.platform == "linux":
    _TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
else:
    _TICKS_A_SECOND = 100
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
    """Return the present, on the scale of process start times."""
    if sys.platform == "linux":
        return int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_A_SECOND)
    return int(time.time() * _TICKS_A_SECOND)


def moment_of(ticks: int) -> float:
    """Return a start time as seconds since the epoch."""
    return time.time() - (ticks_now() - ticks) / _TICKS_A_SECOND


def status(pid: int) -> tuple[str, int, int] | None:
    """Return a live process's name, parent and start time."""
    if not HAS_PROCFS:
        return _status_by_psutil(pid)
    try:
        head, _, tail = read_proc(f"{pid}/stat").rpartition(b")")
    except OSError:
        return None
    fields = tail.split()
    # A process whose main thread has exited reads as a zombie while its other threads still run.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return os.fsdecode(head.partition(b"(")[2]), int(fields[1]), int(fields[19])


def unless_unreadable() -> suppress:
    """Beside its own errors, psutil raises these for a process that is just starting or ending, above all on macOS."""
    import psutil

    return suppress(psutil.Error, OSError, SystemError, IndexError)


def _status_by_psutil(pid: int) -> tuple[str, int, int] | None:
    import psutil

    with unless_unreadable():
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        parent = process.ppid()
        if sys.platform == "win32":  # an orphan keeps its parent's pid, which another process may have taken since
            parent = getattr(process.parent(), "pid", 0)
        if sys.platform == "darwin":
            # The public value moves whenever the clock has been set since the asking process began.
            created = getattr(process, "_proc").create_time(monotonic=True)  # noqa: B009
        else:
            created = process.create_time()
        name = "unknown"
        with unless_unreadable():  # A long name is read from the command line, and it lives even if that fails.
            name = process.name()
        return name, parent, int(created * _TICKS_A_SECOND)
    return None


def identify(pid: int) -> str | None:
    found = status(pid)
    if not found:
        return None
    return f"{boot_id()}/{pid}/{found[2]}"


def pid_of(identity: str) -> int:
    return int(identity.split("/")[1])


def start_of(identity: str) -> int:
    return int(identity.split("/")[2])


def is_from_this_boot(identity: str) -> bool:
    if HAS_PROCFS:
        return identity.startswith(boot_id())
    import psutil

    return moment_of(start_of(identity)) >= psutil.boot_time()


def is_alive(identity: str | None) -> bool:
    return bool(identity) and identity is not None and identify(pid_of(identity)) == identity


def signal_process(identity: str, number: int) -> bool:
    """Signal that very process, or none. A pidfd pins the pid while its start time is checked."""
    descriptor = None
    try:
        descriptor = _pinned(pid_of(identity))
        if not is_alive(identity):
            return False
        if sys.platform == "linux" and descriptor is not None:
            import signal

            signal.pidfd_send_signal(descriptor, number)
        else:
            os.kill(pid_of(identity), number)
        return True
    except OSError:
        return False
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _pinned(pid: int) -> int | None:
    """Return none where the system, or this build of Python, has no pidfd."""
    if sys.platform == "linux":
        try:
            return os.pidfd_open(pid)
        except ProcessLookupError:
            raise
        except (OSError, AttributeError):
            pass
    return None


def parent_of(identity: str | None) -> str | None:
    found = status(pid_of(identity)) if identity else None
    return identify(found[1]) if found else None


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
    """Return the program that started this server or hook."""
    redirectors = int(sys.executable != BASE_EXECUTABLE)
    for depth, pid in enumerate(ancestors()):
        name = (status(pid) or ["sh"])[0].lower().removesuffix(".exe")
        if name not in _LAUNCHERS and not (depth < redirectors and name.startswith("python")):
            return identify(pid)
    return identify(os.getppid())
