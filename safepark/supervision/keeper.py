"""The keeper: a child subreaper, so that nothing its job starts can leave its subtree, however it forks.

Run as `keeper.py REPORT_FD TAG COMMAND...`, with the standard library alone. It writes the job's pid and later its
exit status to REPORT_FD, then lives until its last descendant is gone. With SAFEPARK_KEEP_OUTPUT set, the job's
output passes through it, and the end of that follows the status.
"""

import ctypes
import os
import resource
import select
import signal
import sys
import termios
import threading
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10
_TAIL_BYTES = 4000
_MOST_READS = 256  # enough to empty a pipe, and a bound on what a stray that never stops writing can delay


class _Relay:
    """Passes on what is written to some of the job's streams, also after the supervisor has gone."""

    def __init__(self, streams: list[int]) -> None:
        self.streams = streams
        self.tail = b""
        self._turn = threading.Lock()
        self.reading, self.writing = _open_like(streams[0])
        os.set_blocking(self.reading, False)

    def run(self) -> None:
        while self.pass_on():
            select.select([self.reading], [], [])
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


def _relays() -> list[_Relay]:
    if not os.environ.pop("SAFEPARK_KEEP_OUTPUT", None):
        return []
    if os.path.sameopenfile(1, 2):  # one relay keeps the two in order
        return [_Relay([1, 2])]
    return [_Relay([1]), _Relay([2])]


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
    relays = _relays()
    job = os.fork()
    if job == 0:
        _become(argv, relays)
    # The job stays in its caller's process group, terminal and pipes. The keeper leaves them, to outlive them.
    os.setsid()
    os.chdir("/")
    _detach([0] if relays else [0, 1, 2])
    for relay in relays:
        os.close(relay.writing)
        threading.Thread(target=relay.run, daemon=True).start()
    _tell(report, job)
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == job:
                _tell(report, os.waitstatus_to_exitcode(status), _drain(relays))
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
