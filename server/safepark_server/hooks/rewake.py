"""For a client that runs a hook in the background: wait, and exit 2 to give the open conversation a turn."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safepark import markers
from safepark.clients.adapter import Client
from safepark.home.notes import Session, has_moved_on, hint
from safepark.host.processes.identity import client_process, is_alive
from safepark_server.hooks.session import has_store, is_attended

if TYPE_CHECKING:
    from safepark.engine import Engine

_WAKE_THE_MODEL = 2
_NOTICED_WITHIN_SECONDS = 60  # a failure of the model API is, by the watcher


def rewake(home: str, client: Client, event: dict[str, Any]) -> int:
    conversation_id, process = event["session_id"], client_process()
    if not client.wakes_by_hook or os.environ.get(markers.WOKEN_RUN) or not has_store(home):
        return 0
    # In a headless client this hook would block the exit; the watcher resumes such a conversation once it has closed.
    session = hint(home, Session, conversation_id)
    if client.hook_events.get(event["hook_event_name"]) == "start":  # which may not have written its note yet
        stays_open = is_attended(client, process)
    else:
        stays_open = session is not None and not session.headless
    if not stays_open:
        return 0
    text = _await_wake(home, conversation_id, process, "error" in event)
    if text is None:
        return 0
    print(text, file=sys.stderr)
    return _WAKE_THE_MODEL


def _await_wake(home: str, conversation_id: str, process: str | None, has_failed: bool) -> str | None:
    from safepark.home.locks import try_lock
    from safepark_server.hooks.runs import ask_store

    name = f"rewake-{''.join(filter(str.isalnum, conversation_id))}"
    stay_until = time.monotonic() + (_NOTICED_WITHIN_SECONDS if has_failed else 0)
    only_one = try_lock(Path(home), name)
    while only_one is None and time.monotonic() < stay_until:  # the one that has it may be about to leave
        time.sleep(0.5)
        only_one = try_lock(Path(home), name)
    if only_one is None:
        return None
    try:
        return ask_store(home, lambda engine: _next_wake(engine, conversation_id, process, stay_until), None)
    finally:
        only_one.release()


async def _next_wake(engine: "Engine", conversation_id: str, process: str | None, stay_until: float) -> str | None:
    import asyncio

    from safepark.core.log.states import LIVE
    from safepark.watcher.wake import take_for_conversation

    await asyncio.sleep(1)  # until the hook beside this one has said which conversation the client holds
    with engine.log.feed.listen(poll_seconds=0.2) as listener:
        # This hook outlives /clear, and its wake would then land in the new conversation.
        while is_alive(process) and not has_moved_on(engine.home, process, conversation_id):
            runs = await engine.log.runs(states=LIVE, conversation=conversation_id)
            is_awaited = any(run.waiters or run.live_park for run in runs) or time.monotonic() < stay_until
            if not (engine.settings.wake.conversation and is_awaited):
                break
            for run in runs:
                text = await take_for_conversation(engine, run)
                if text:
                    return text
            await listener.changes(1)
    return None
