"""Waking the very conversation that parked, by each client's documented means."""

from typing import NamedTuple

from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.entry.resume_command import is_interactive, is_open, plan_comeback, wake_environment
from safepark.host.processes.commands import run_bounded


class Delivery(NamedTuple):
    argv: list[str]
    folder: str | None
    queued: bool = False
    obstacle: str | None = None


async def plan_delivery(engine: Engine, run: Run, text: str) -> Delivery | None:
    """None while the conversation is open and cannot be reached from outside: resuming it would fork it."""
    conversation = run.conversation
    assert conversation is not None
    environment = wake_environment(engine, run)
    comeback = plan_comeback(engine, run, environment)
    client, program = comeback.client, comeback.program
    if is_open(engine, conversation):
        queueing = client.wake_open(conversation.id, text)
        if queueing is None or not program or not is_interactive(engine, run, conversation):
            return None
        return Delivery([*program, *queueing], comeback.folder, queued=True)
    if run.is_supervised and engine.workspace_of(run).owner_is_present():  # it is still clearing up
        return None
    if client.lists_open_conversations and program:
        listing = [*program, *client.lists_open_conversations]
        if conversation.id in (await run_bounded(listing, engine.home, 20, env=environment, keep=1 << 20)).output:
            return None
    return Delivery(comeback.command(text), comeback.folder, obstacle=comeback.obstacle)
