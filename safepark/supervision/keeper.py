"""The keeper: a child subreaper, so that nothing its job starts can leave its subtree, however it forks.

Run as `keeper.py REPORT_FD TAG COMMAND...`, with the standard library alone. It writes the job's pid and later its
exit status to REPORT_FD, then lives until its last descendant is gone.
"""

import ctypes
import os
import resource
import signal
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_RLIMIT_LOCKS = 10


def keep(report: int, tag: int, argv: list[str]) -> None:
    os.set_inheritable(report, False)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        with suppress(ValueError, OSError):
            resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    job = os.fork()
    if job == 0:
        _become(argv)
    # The job stays in its caller's process group, terminal and pipes. The keeper leaves them, to outlive them.
    os.setsid()
    os.chdir("/")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    _tell(report, job)
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == job:
                _tell(report, os.waitstatus_to_exitcode(status))
                os.close(report)
                job = 0


def _become(argv: list[str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"safepark: {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _tell(report: int, number: int) -> None:
    with suppress(BrokenPipeError):
        os.write(report, b"%d\n" % number)


if __name__ == "__main__":
    keep(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
