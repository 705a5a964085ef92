"""The environment variables and limits that tell whose process something is."""

import os
import zlib
from collections.abc import Collection
from contextlib import suppress

RUN = "SAFEPARK_RUN"
ATTEMPT = "SAFEPARK_ATTEMPT"
WOKEN_RUN = "SAFEPARK_WAKE_RUN"
CLAUDE_CONVERSATION = "CLAUDE_CODE_SESSION_ID"
CODEX_CONVERSATION = "CODEX_THREAD_ID"
GEMINI_SHELL = "GEMINI_CLI_IN_SHELL"

CONVERSATION = (CLAUDE_CONVERSATION, CODEX_CONVERSATION)
AGENT = (RUN, WOKEN_RUN, *CONVERSATION, GEMINI_SHELL, "CLAUDECODE", "CLAUDE_PID", "GEMINI_CLI", "CURSOR_AGENT")
_SESSION_STATE = (
    ATTEMPT,
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SSE_PORT",
    "CLAUDE_ENV_FILE",
    "CLAUDE_PROJECT_DIR",
    "CODEX_SANDBOX",
    "CODEX_SANDBOX_NETWORK_DISABLED",
)

# Linux ignores RLIMIT_LOCKS but passes it on through fork and exec, so its value is a tag that `env -i` cannot shed.
RLIMIT_LOCKS = 10
_TAG_PREFIX = 0x5AFE


def limit_tag(home: str, name: str) -> int:
    return _TAG_PREFIX << 46 | (zlib.crc32(os.fsencode(home)) & 0x3FFF) << 32 | zlib.crc32(name.encode())


def conversation_tag(home: str, conversation_id: str) -> int:
    """For Gemini CLI, whose shell jobs carry no conversation id."""
    return limit_tag(home, conversation_id) | 1 << 62


def is_tag_of(home: str, limit: int) -> bool:
    return limit >> 32 == limit_tag(home, "") >> 32


def read_limit_tag(pid: int) -> int:
    try:
        import resource

        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except (OSError, ImportError, AttributeError):
        return -1


def set_limit_tag(pid: int, tag: int | None) -> None:
    """Tag a process, or with None clear its tag. Where the platform has no such limit, nothing happens."""
    with suppress(OSError, ValueError, ImportError, AttributeError):
        import resource

        hard = resource.prlimit(pid, RLIMIT_LOCKS)[1]
        resource.prlimit(pid, RLIMIT_LOCKS, (hard if tag is None else tag, hard))


def unmarked(without: Collection[str] = ()) -> dict[str, str]:
    """An environment that belongs to no run and no conversation."""
    dropped = {*AGENT, *_SESSION_STATE, *without}
    return {name: value for name, value in os.environ.items() if name not in dropped}
