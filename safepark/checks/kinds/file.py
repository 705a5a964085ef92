import asyncio
import hashlib
import os
import re
import stat
import sys

from safepark.checks.kind import Context, Kind, target_of
from safepark.checks.permits import Unpermitted, own_folders, permit_file
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.errors import invalid
from safepark.host.files.tree import read_end
from safepark.host.paths import is_inside
from safepark.host.processes.commands import run_bounded

_READ_BYTES = 16 << 20
_ABSENT = "absent"
# In a process of its own, because a pattern can backtrack for ever and a thread cannot be stopped.
_SEARCH = """import re, sys
text = sys.stdin.buffer.read().decode("utf-8-sig", "replace").replace("\\r\\n", "\\n")
sys.exit(0 if re.search(sys.argv[1], text, re.MULTILINE) else 3)"""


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
        assert context.caller is not None
        own = await own_folders(context.run, context.caller.workspace)
        pinned = Pinned(spec=spec.model_copy(update={"target": path}), roots=context.caller.roots, own_folders=own)
        readable = None
        try:
            readable = await _readable(pinned, context)
        except Unpermitted:
            if spec.pattern:
                raise
        if spec.until == "changed":
            pinned.baseline = await asyncio.to_thread(_version, path, readable)
        return pinned

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        path, spec = pinned.target, pinned.spec
        if pinned.roots is not None and not is_inside(os.path.realpath(path), pinned.roots):
            return context.saw("ambiguous", f"{path} now leads outside the folders that the server works in")
        status = await asyncio.to_thread(_status, path)
        if spec.until == "absent":
            return _read_absence(path, status, context)
        if spec.until == "changed":
            is_by_content = pinned.baseline != _ABSENT and "@" not in pinned.baseline
            readable = await _readable(pinned, context) if is_by_content else None
            if await asyncio.to_thread(_version, path, readable) == pinned.baseline:
                return context.saw("pending", f"{path} is unchanged")
            if not spec.pattern:
                return context.saw("met", f"{path} has changed")
        if status is None:
            return context.saw("pending", f"{path} does not exist")
        if not spec.pattern:
            return context.saw("met", f"{path} exists")
        return await _search(pinned, status, context)


def _read_absence(path: str, status: os.stat_result | None, context: Context) -> Observation:
    if status:
        return context.saw("pending", f"{path} exists")
    return context.saw("met", f"{path} is gone")


async def _readable(pinned: Pinned, context: Context) -> str:
    own = pinned.own_folders
    if own is None:  # An older release has pinned it.
        own = await own_folders(context.run, context.run.workspace)
    return await permit_file(context.engine, context.run, pinned.target, own)


async def _search(pinned: Pinned, status: os.stat_result, context: Context) -> Observation:
    path, readable = pinned.target, await _readable(pinned, context)
    if not stat.S_ISREG(status.st_mode):
        return context.saw("ambiguous", f"{path} is not a regular file, so it has no text to match")
    text, _ = await asyncio.to_thread(read_end, readable, _READ_BYTES)
    argv = [sys.executable, "-I", "-S", "-c", _SEARCH, pinned.spec.pattern or ""]
    ended = await run_bounded(argv, os.sep, 5, stdin=text)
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


def _version(path: str, readable: str | None) -> str:
    """It goes by content where that is allowed and cheap, so that a mere touch is no change."""
    status = _status(path)
    if status is None:
        return _ABSENT
    if readable is None or not stat.S_ISREG(status.st_mode) or status.st_size > _READ_BYTES:
        return f"{status.st_size}@{status.st_mtime_ns}"
    return hashlib.sha256(read_end(readable, _READ_BYTES)[0]).hexdigest()


KIND = File()
