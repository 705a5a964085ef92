"""Waking the very conversation that parked, by each client's documented means and with no added permission."""

import shutil
from typing import NamedTuple

from safepark.clients import client_named
from safepark.conversations import has_moved_on, read_note
from safepark.core.model import Conversation, Run
from safepark.engine import Engine
from safepark.host.commands import run_bounded
from safepark.host.scene.identity import is_alive


class Delivery(NamedTuple):
    argv: list[str]
    folder: str | None
    queued: bool = False


async def plan_delivery(engine: Engine, run: Run, text: str) -> Delivery | None:
    """None while the conversation is open and cannot be reached from outside: resuming it would fork it."""
    conversation = run.conversation
    assert conversation is not None
    client, note = client_named(conversation.client), read_note(str(engine.home), "session", conversation.id) or {}
    program = shutil.which(client.program) or client.program
    folder = conversation.cwd or run.workspace
    if _is_open(engine, conversation, note):
        queueing = client.wake_open(conversation.id, text)
        if queueing is None or note.get("headless"):
            return None
        return Delivery([program, *queueing], folder, queued=True)
    if client.lists_open_conversations:
        listed = await run_bounded([program, *client.lists_open_conversations], engine.home, 20, keep=1 << 20)
        if conversation.id in listed.output:
            return None
    return Delivery([program, *client.wake_closed(conversation.id, text)], folder)


def _is_open(engine: Engine, conversation: Conversation, note: dict[str, str]) -> bool:
    """The hooks know of a client that reopened the conversation, or closed it and lives on."""
    process = note.get("process", conversation.process)
    if note.get("ended") and not note.get("headless"):
        return False
    return is_alive(process) and not has_moved_on(str(engine.home), process, conversation.id)
