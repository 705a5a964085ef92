"""The keeper: a child subreaper, so that nothing its job starts can leave its subtree, however it forks.

Run as `keeper.py REPORT_FD TAG COMMAND...`, with the standard library alone. It writes the job's pid and later its
exit status to REPORT_FD, then lives until its last descendant is gone. With SAFEPARK_LOG set, the job's
output passes through it into that file as well, and the end of that follows the status. With SAFEPARK_ENDING
set, the status and the end of the output are also written to that file.
"""

import ctypes
import os
import resource
import select
import signal
import stat
import sys
import termios
import threading
from contextlib import suppress

assert sys.platform != "win32"

_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10
_TAIL_BYTES = 4000
_LOG_BYTES = 1 << 20
_CUT = b"[safepark: the MiB before this is in the .1 file, and anything older is dropped]\n"
_MOST_READS = 256  # enough to empty a pipe, and a bound on what a stray that never stops writing can delay


class _Log:
    """At its limit it becomes `NAME.1`, so the two files hold the end of the output."""

    def __init__(self, path: str) -> None:
        self._path, self._turn = path, threading.Lock()

    def write(self, chunk: bytes) -> None:
        with self._turn, suppress(OSError):  # A full disk must not stop the job's output.
            if os.path.exists(self._path) and os.path.getsize(self._path) + len(chunk) > _LOG_BYTES:
                os.replace(self._path, f"{self._path}.1")
                chunk = _CUT + chunk
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
                file.write(chunk)


class _Relay:
    """Passes on what is written to some of the job's streams, also after the supervisor has gone."""

    def __init__(self, streams: list[int], log: _Log | None) -> None:
        self.streams, self._log = streams, log
        self.tail = b""
        self._turn = threading.Lock()
        self.reading, self.writing = _open_like(streams[0])
        os.set_blocking(self.reading, False)

    def run(self) -> None:
        waiting = select.poll()
        waiting.register(self.reading, select.POLLIN)
        if stat.S_ISFIFO(os.fstat(self.streams[0]).st_mode):
            waiting.register(self.streams[0], 0)
        while self.pass_on():
            if any(stream == self.streams[0] for stream, _ in waiting.poll()):
                break  # its reader has gone, and the job must find that out at its next write
        with self._turn:
            _detach([self.reading, *self.streams])

    def pass_on(self) -> bool:
        """All that is waiting. False once either end is closed."""
        with self._turn:
            try:
                for _ in range(_MOST_READS):
                    chunk = os.read(self.reading, 65536)
                    if not chunk:
                        return False
                    self.tail = (self.tail + chunk)[-_TAIL_BYTES:]
                    if self._log:
                        self._log.write(chunk)
                    _write_all(self.streams[0], chunk)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return True


def _open_like(stream: int) -> tuple[int, int]:
    """A job that writes to a terminal must still find one."""
    if not os.isatty(stream):
        return os.pipe()
    reading, writing = os.openpty()
    termios.tcsetwinsize(writing, termios.tcgetwinsize(stream))
    modes = termios.tcgetattr(writing)
    modes[1] &= ~termios.OPOST  # the real terminal translates newlines
    termios.tcsetattr(writing, termios.TCSANOW, modes)
    return reading, writing


def _write_all(stream: int, chunk: bytes) -> None:
    while chunk:
        select.select([], [stream], [])
        with suppress(BlockingIOError):
            chunk = chunk[os.write(stream, chunk) :]


def _grouped(streams: list[int]) -> list[list[int]]:
    if len(streams) == 2 and os.path.sameopenfile(*streams):  # one relay keeps the two in order
        return [streams]
    return [[stream] for stream in streams]


def _is_open(stream: int) -> bool:
    try:
        return os.get_inheritable(stream)
    except OSError:
        return False


class _Ending:
    """The file that tells how the job ended. Output to a file or a device is not passed through for it."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._files: list[tuple[int, int]] = []  # each opened for reading, with where the job's part begins
        self.to_relay: list[int] = []
        for alike in _grouped([stream for stream in (1, 2) if _is_open(stream)]):
            status = os.fstat(alike[0])
            if stat.S_ISREG(status.st_mode):
                with suppress(OSError):
                    self._files.append((os.open(f"/dev/fd/{alike[0]}", os.O_RDONLY), status.st_size))
            elif not stat.S_ISCHR(status.st_mode) or os.path.samestat(status, os.stat(os.devnull)):
                self.to_relay += alike

    def write(self, code: int, relayed: bytes) -> None:
        with suppress(OSError):
            tails = [
                os.pread(file, _TAIL_BYTES, max(begins, os.fstat(file).st_size - _TAIL_BYTES))
                for file, begins in self._files
            ]
            with open(os.open(f"{self._path}.partial", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as partial:
                partial.write(b"\n".join([b"%d" % code, *tails, relayed]))
                partial.flush()
                os.fsync(partial.fileno())
            os.replace(f"{self._path}.partial", self._path)


def _detach(descriptors: list[int]) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(nowhere, descriptor)
    os.close(nowhere)


def keep(report: int, tag: int, argv: list[str]) -> None:
    os.set_inheritable(report, False)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        with suppress(ValueError, OSError):
            resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    ending = _Ending(os.environ.pop("SAFEPARK_ENDING")) if "SAFEPARK_ENDING" in os.environ else None
    relayed = ending.to_relay if ending else []
    log = _Log(os.environ.pop("SAFEPARK_LOG")) if "SAFEPARK_LOG" in os.environ else None
    if log:
        relayed = [stream for stream in (1, 2) if _is_open(stream)]
    relays = [_Relay(alike, log) for alike in _grouped(relayed)]
    job = os.fork()
    if job == 0:
        _become(argv, relays)
    # The job stays in its caller's process group, terminal and pipes. The keeper leaves them, to outlive them.
    os.setsid()
    os.chdir("/")
    _detach([stream for stream in (0, 1, 2) if stream not in relayed])
    for relay in relays:
        os.close(relay.writing)
        threading.Thread(target=relay.run, daemon=True).start()
    _tell(report, job)
    _reap(job, report, relays, ending)


def _reap(job: int, report: int, relays: list[_Relay], ending: _Ending | None) -> None:
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == job:
                code, output = os.waitstatus_to_exitcode(status), _drain(relays)
                if ending:
                    ending.write(code, output)
                _tell(report, code, output)
                os.close(report)
                job = 0
    _drain(relays)


def _drain(relays: list[_Relay]) -> bytes:
    """Returns the end of the output."""
    for relay in relays:
        relay.pass_on()
    return b"\n".join(relay.tail for relay in relays)


def _become(argv: list[str], relays: list[_Relay]) -> None:
    for relay in relays:
        for stream in relay.streams:
            os.dup2(relay.writing, stream)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"safepark: {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _tell(report: int, number: int, then: bytes = b"") -> None:
    with suppress(BrokenPipeError):
        os.write(report, b"%d\n" % number + then)


if __name__ == "__main__":
    keep(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
