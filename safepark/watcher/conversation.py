"""Waking the very conversation that parked, by each client's documented means and with no added permission."""

import shutil
from typing import NamedTuple

from safepark.conversations import has_moved_on, read_note
from safepark.core.model import Conversation, Run
from safepark.engine import Engine
from safepark.host.commands import run_bounded
from safepark.host.scene.identity import is_alive

PROGRAMS = {"claude-code": "claude", "codex": "codex", "gemini": "gemini"}


class Delivery(NamedTuple):
    argv: list[str]
    folder: str | None
    queued: bool = False


async def plan_delivery(engine: Engine, run: Run, text: str) -> Delivery | None:
    """None while the conversation is open and cannot be reached from outside: resuming it would fork it."""
    conversation = run.conversation
    assert conversation is not None
    note = read_note(str(engine.home), "session", conversation.id) or {}
    program = shutil.which(PROGRAMS[conversation.client]) or PROGRAMS[conversation.client]
    folder = conversation.cwd or run.workspace
    is_open = _is_open(engine, conversation, note)
    if conversation.client == "codex":
        if is_open:
            return (
                None
                if note.get("headless")
                else Delivery([program, "queue", "--thread", conversation.id, "--message", text], folder, True)
            )
        return Delivery([program, "exec", "--skip-git-repo-check", "resume", conversation.id, text], folder)
    if is_open:
        return None
    if conversation.client == "gemini":
        return Delivery([program, "--resume", conversation.id, "-p", text], folder)
    if await _claude_lists(engine, program, conversation.id):
        return None
    return Delivery([program, "-p", "--resume", conversation.id, text], folder)


def _is_open(engine: Engine, conversation: Conversation, note: dict[str, str]) -> bool:
    """The hooks know of a client that reopened the conversation, or closed it and lives on."""
    process = note.get("process", conversation.process)
    if note.get("ended") and not note.get("headless"):
        return False
    return is_alive(process) and not has_moved_on(str(engine.home), process, conversation.id)


async def _claude_lists(engine: Engine, program: str, conversation_id: str) -> bool:
    ended = await run_bounded([program, "agents", "--json"], engine.home, 20, keep=1 << 20)
    return conversation_id in ended.output
