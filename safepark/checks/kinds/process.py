import asyncio
import os
from contextlib import suppress

from safepark.checks.kind import Context, Kind, target_of
from safepark.clients import client_named
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.core.model.run import Conversation
from safepark.errors import invalid
from safepark.home.exits import ExitNote, exit_note, jobs_with_pid
from safepark.home.files import DamagedFile
from safepark.host.processes.identity import HAS_PROCFS, boot_id, identify, is_alive, read_proc, start_of
from safepark.text import mask, within


class Process(Kind):
    reading = (
        "Met when that very process has exited, whoever has its pid since. Its exit code is known only if "
        "`safepark exec` started it: any but 0 is then failed, with the end of its output."
    )

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        target = target_of(spec, "a pid")
        if not target.isdecimal() or not 0 < int(target) < 2**31:
            raise invalid("target", f"{target[:80]!r} is not a pid")
        pid, conversation = int(target), context.run.conversation
        if HAS_PROCFS and conversation and client_named(conversation.client).sandbox_renumbers_pids:
            pid = await asyncio.to_thread(_outside_sandbox, pid, conversation)
        ended_jobs = jobs_with_pid(context.engine.home, context.run.id, boot_id(), pid)
        return Pinned(spec=spec, baseline=identify(pid) or max(ended_jobs, key=start_of, default=""))

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        if not pinned.baseline:
            return context.saw("met", f"no process had pid {pinned.target} at registration")
        if is_alive(pinned.baseline):
            return context.saw("pending", f"pid {pinned.target} is running")
        try:
            note = exit_note(context.engine.home, pinned.baseline)
            if note:
                return _read_job(note, f"pid {pinned.target}", context)
        except DamagedFile as damage:
            return context.saw("ambiguous", f"pid {pinned.target} has exited, and how is not known, since {damage}")
        return context.saw("met", f"pid {pinned.target} has exited")


def _read_job(note: ExitNote, name: str, context: Context) -> Observation:
    under_way = any(map(is_alive, note.processes))  # Ask first: the ending is written before the keeper leaves.
    ending = note.ending(context.engine.home)
    if ending is None and under_way:
        return context.saw("pending", f"the job of {name} is running")
    if ending is None:
        return context.saw("ambiguous", f"{name} is gone with no exit code: it was killed, or the machine restarted")
    how = f"exited with code {ending.code}" if ending.code >= 0 else f"was ended by signal {-ending.code}"
    output = mask(ending.output).strip()[-450:] if note.run_id == context.run.id else ""
    return context.saw("failed" if ending.code else "met", f"{name} {how}" + within(": ", output))


def _outside_sandbox(inner_pid: int, conversation: Conversation) -> int:
    """The client's sandbox numbers its processes afresh, so the pid that the agent saw may be another's here."""
    marker = f"{client_named(conversation.client).conversation_variable}={conversation.id}".encode()
    for pid in sorted((int(name) for name in os.listdir("/proc") if name.isdecimal()), reverse=True):
        with suppress(OSError):
            if marker in read_proc(f"{pid}/environ").split(b"\0"):
                numbers = read_proc(f"{pid}/status").partition(b"NSpid:")[2].partition(b"\n")[0].split()
                if numbers and int(numbers[-1]) == inner_pid:
                    return pid
    return inner_pid


KIND = Process()
