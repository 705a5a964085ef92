import asyncio
import hashlib
import os
import re
import stat
import sys

from safepark.checks.kind import Context, Kind, target_of
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.errors import invalid
from safepark.host.paths import is_inside
from safepark.host.processes.commands import run_bounded

_HASHED_UP_TO = 16 << 20
# In a process of its own, because a pattern can backtrack for ever and a thread cannot be stopped.
_SEARCH = """import os, re, sys
with open(sys.argv[1], "rb") as file:
    file.seek(max(0, os.path.getsize(sys.argv[1]) - (16 << 20)))
    text = file.read().decode("utf-8-sig", "replace").replace("\\r\\n", "\\n")
sys.exit(0 if re.search(sys.argv[2], text, re.MULTILINE) else 3)"""


class File(Kind):
    fields = ("target", "until", "pattern")
    reading = "The path is looked at. Met when it is as `until` says and its last 16 MiB match `pattern`, if given."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        path = context.path(target_of(spec, "a path"))
        if spec.until in ("open", "closed"):
            raise invalid("until", "a file condition takes exists, absent or changed")
        if spec.pattern and spec.until == "absent":
            raise invalid("pattern", "an absent file has no text to match")
        try:
            re.compile(spec.pattern or "")
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            raise invalid("pattern", f"it is not a regular expression: {error}") from None
        baseline = ""
        if spec.until == "changed":
            baseline = await asyncio.to_thread(_version, path)
        roots = context.caller.roots if context.caller else None
        return Pinned(spec=spec.model_copy(update={"target": path}), baseline=baseline, roots=roots)

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        path, spec = pinned.target, pinned.spec
        if pinned.roots is not None and not is_inside(os.path.realpath(path), pinned.roots):
            return context.saw("ambiguous", f"{path} now leads outside the folders that the server works in")
        status = await asyncio.to_thread(_status, path)
        if spec.until == "absent":
            return _read_absence(path, status, context)
        if spec.until == "changed":
            if await asyncio.to_thread(_version, path) == pinned.baseline:
                return context.saw("pending", f"{path} is unchanged")
            if not spec.pattern:
                return context.saw("met", f"{path} has changed")
        if status is None:
            return context.saw("pending", f"{path} does not exist")
        if not spec.pattern:
            return context.saw("met", f"{path} exists")
        return await _search(path, status, spec.pattern, context)


def _read_absence(path: str, status: os.stat_result | None, context: Context) -> Observation:
    if status:
        return context.saw("pending", f"{path} exists")
    return context.saw("met", f"{path} is gone")


async def _search(path: str, status: os.stat_result, pattern: str, context: Context) -> Observation:
    if not stat.S_ISREG(status.st_mode):
        return context.saw("ambiguous", f"{path} is not a regular file, so it has no text to match")
    ended = await run_bounded([sys.executable, "-I", "-S", "-c", _SEARCH, path, pattern], os.sep, 5)
    if ended.code == 0:
        return context.saw("met", f"{path} matches")
    if ended.code == 3:
        return context.saw("pending", f"{path} does not match")
    return context.saw("ambiguous", f"searching {path} {ended.problem or 'failed: ' + ended.output[-200:]}")


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _version(path: str) -> str:
    """By content where that is cheap, so that a mere touch is no change."""
    status = _status(path)
    if status is None:
        return "absent"
    if not stat.S_ISREG(status.st_mode) or status.st_size > _HASHED_UP_TO:
        return f"{status.st_size}@{status.st_mtime_ns}"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


KIND = File()
