"""The environment variables and limits that tell whose process something is."""

import os
import sys
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress

from safepark.clients import CLIENTS

RUN = "SAFEPARK_RUN"
ATTEMPT = "SAFEPARK_ATTEMPT"
WOKEN_RUN = "SAFEPARK_WAKE_RUN"
BRIEF = "SAFEPARK_BRIEF"
TASK = "SAFEPARK_TASK"
BORROWED = "SAFEPARK_BORROWED_ENVIRONMENT"  # a watcher's, from whichever process happened to start it

CONVERSATION = tuple(each.conversation_variable for each in CLIENTS.values() if each.conversation_variable)
CLIENT_PID = tuple(each.pid_variable for each in CLIENTS.values() if each.pid_variable)
IN_SHELL = tuple(each.shell_variable for each in CLIENTS.values() if each.shell_variable)
ONLY_IN_JOBS = (*CLIENT_PID, *(each.conversation_variable for each in CLIENTS.values() if each.marks_only_its_jobs))
_OTHERS = tuple(name for each in CLIENTS.values() for name in each.agent_variables)
AGENT = (RUN, WOKEN_RUN, *CONVERSATION, *IN_SHELL, *_OTHERS, *CLIENT_PID)
_SESSION_STATE = (
    ATTEMPT,
    BRIEF,
    TASK,
    BORROWED,
    *(name for each in CLIENTS.values() for name in each.session_variables),
)

# Linux ignores RLIMIT_LOCKS but passes it on through fork and exec, so its value is a tag that `env -i` cannot shed.
RLIMIT_LOCKS = 10
_TAG_PREFIX = 0x5AFE


def limit_tag(home: str, name: str) -> int:
    """Only 14 bits name the home, so the name's part depends on the home too."""
    of_home = zlib.crc32(os.fsencode(home))
    return _TAG_PREFIX << 46 | (of_home & 0x3FFF) << 32 | zlib.crc32(name.encode(), of_home)


def conversation_tag(home: str, conversation_id: str) -> int:
    """For a client whose shell jobs carry no conversation id."""
    return limit_tag(home, conversation_id) | 1 << 62


def is_tag_of(home: str, limit: int) -> bool:
    return limit >> 32 == limit_tag(home, "") >> 32


def read_limit_tag(pid: int) -> int:
    if sys.platform == "linux":
        import resource

        with suppress(OSError):
            return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    return -1


def set_limit_tag(pid: int, tag: int | None) -> None:
    """Tag a process, or with None clear its tag. Where the platform has no such limit, nothing happens."""
    if sys.platform == "linux":
        import resource

        with suppress(OSError, ValueError):
            hard = resource.prlimit(pid, RLIMIT_LOCKS)[1]
            resource.prlimit(pid, RLIMIT_LOCKS, (hard if tag is None else tag, hard))


def unmarked(without: Collection[str] = (), environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """An environment that belongs to no run and no conversation."""
    dropped = {*AGENT, *_SESSION_STATE, *without}
    return {name: value for name, value in environment.items() if name not in dropped}
