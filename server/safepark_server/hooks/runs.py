"""What hooks ask of the store."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from safepark import markers
from safepark.conversations import has_moved_on, read_note, write_note
from safepark.core.model import Run
from safepark.core.states import LIVE
from safepark.engine import Engine, open_engine
from safepark.host.scene.identity import client_process, is_alive
from safepark.locks import try_lock
from safepark.records.views import summary
from safepark.text import clip, printable, within

T = TypeVar("T")
_MENTIONED = 3
_WAKE_THE_MODEL = 2


def _ask(home: str, question: Callable[[Engine], Awaitable[T]], seconds: float | None = 5) -> T:
    async def opened() -> T:
        async with asyncio.timeout(seconds), open_engine(home) as engine:
            return await question(engine)

    return asyncio.run(opened())


def state_and_attempt(home: str, run_id: str) -> tuple[str, int]:
    run = _ask(home, lambda engine: engine.log.load(run_id))
    return run.state, run.attempt


def workspace_news(home: str, folder: str, conversation_id: str) -> str | None:
    async def look(engine: Engine) -> list[str]:
        await engine.revive_watcher()
        here = Path(os.path.realpath(folder))
        runs = [run for each in (here, *here.parents) for run in await engine.log.live_in(str(each))]
        runs.sort(key=lambda run: not (run.owner and run.owner.id == conversation_id))
        return list(filter(None, (_news_of(engine, run, conversation_id) for run in runs)))

    lines = _ask(home, look)
    if not lines:
        return None
    lead = (
        "safepark has runs in this workspace. "
        "To continue a stopped one, call resume_run before any work on it; otherwise leave it."
    )
    if len(lines) > _MENTIONED:
        lead += f" list_runs shows {len(lines) - _MENTIONED} more."
    return "\n".join([lead, *lines[:_MENTIONED]])


def _news_of(engine: Engine, run: Run, conversation_id: str) -> str | None:
    view = summary(engine, run)
    mine = run.conversation is not None and run.conversation.id == conversation_id
    if not engine.workspace_of(run).is_here or (run.state == "active" and not (view["interrupted"] or mine)):
        return None
    state: str = run.state
    if view["interrupted"] and not mine:
        state = "interrupted"
    outlook = within("; awaits ", view["awaits"])
    if run.ready:
        outlook = "; it can go on"
    return printable(f"- {run.id} is {state}{outlook}. Objective, as reported: {clip(run.objective, 120)!r}")


def reminder(home: str, conversation_id: str) -> str | None:
    """Once for each attempt, and never for a run that is waiting or parked."""

    async def look(engine: Engine) -> str | None:
        if not engine.settings.hooks.remind:
            return None
        reminded = read_note(home, "reminded", conversation_id) or {}
        for run in await engine.log.runs(states=["active"], conversation=conversation_id):
            if not run.waiters and reminded.get(run.id) != str(run.attempt):
                write_note(home, "reminded", conversation_id, reminded | {run.id: str(run.attempt)})
                return (
                    f"safepark: run {run.id} is still active. Before you stop, call one of: finish_run with the "
                    "truthful outcome; register_waiter if you are waiting; park_run if you are blocked. "
                    "This is the only reminder, and it widens nothing in your mandate."
                )
        return None

    return _ask(home, look)


def rewake(home: str, event: dict[str, Any]) -> int:
    """For a client that runs a hook in the background: wait, and exit 2 to give the open conversation a turn."""
    conversation_id, client = event["session_id"], client_process()
    session = read_note(home, "session", conversation_id) or {}
    # In a headless client this hook would block the exit; the watcher resumes such a conversation once it has closed.
    if "headless" in session or not session or os.environ.get(markers.WOKEN_RUN):
        return 0
    only_one = try_lock(Path(home), f"rewake-{''.join(filter(str.isalnum, conversation_id))}")
    if only_one is None:
        return 0
    try:
        text = _ask(home, lambda engine: _next_wake(engine, conversation_id, client), None)
    finally:
        only_one.release()
    if text is None:
        return 0
    print(text, file=sys.stderr)
    return _WAKE_THE_MODEL


async def _next_wake(engine: Engine, conversation_id: str, client: str | None) -> str | None:
    from safepark.watcher.wake import take_for_conversation

    with engine.log.feed.listen(poll_seconds=0.2) as listener:
        # This hook outlives /clear, and its wake would then land in the new conversation.
        while engine.settings.wake.conversation and _is_open(engine, conversation_id, client):
            runs = await engine.log.runs(states=LIVE, conversation=conversation_id)
            if not any(run.waiters or run.live_park for run in runs):
                break
            for run in runs:
                text = await take_for_conversation(engine, run)
                if text:
                    return text
            await listener.changes(1)
    return None


def _is_open(engine: Engine, conversation_id: str, client: str | None) -> bool:
    return is_alive(client) and not has_moved_on(str(engine.home), client, conversation_id)
