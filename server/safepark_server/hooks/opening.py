"""Opening a run for an unattended conversation that has stalled, and that never called safepark."""

import asyncio
import json
import sys

from safepark.canonical import derived_id
from safepark.checks.caller import Caller
from safepark.core.log import events
from safepark.core.log.states import LIVE
from safepark.core.model.run import SERVER, Conversation, Owner
from safepark.engine import Engine, open_engine
from safepark.entry.begin import find_placement
from safepark.entry.resume_command import keep_origin
from safepark.host.origin import Origin
from safepark.host.paths import usable_workspace
from safepark.host.processes.identity import start_of
from safepark.text import clip, outside_text


def caller_of(session: dict[str, str], origin: Origin | None) -> Caller:
    """The conversation that a hook has noted."""
    known, process = session["id"], session["process"]
    conversation = Conversation(
        client=session["client"],
        id=known,
        process=process,
        cwd=session["cwd"],
        transcript=session.get("transcript"),
        within=session.get("within"),
    )
    owner = Owner(kind="conversation", id=known, process=process)
    return Caller(SERVER, owner, conversation, origin=(lambda: origin) if origin else None)


async def open_run_for(engine: Engine, session: dict[str, str], origin: Origin) -> None:
    caller, workspace = caller_of(session, origin), usable_workspace(session["cwd"])
    objective = clip(outside_text(session.get("prompt")) or f"A {session['client']} conversation", 500)
    neighbours = await engine.log.live_in(workspace) if workspace else []
    # A script that starts the same task again and again would otherwise leave a run, and a wake, for each try.
    is_repeat = any(run.objective == objective and run.standing_outage for run in neighbours)
    if is_repeat or await engine.log.runs(states=LIVE, conversation=session["id"]):
        return
    earlier = 0
    while await engine.log.find(run_id := derived_id("run", session["id"], earlier)):
        earlier += 1
    placement = await find_placement(engine, caller, workspace, declared=False)
    async with engine.change(run_id) as draft:
        if not draft.exists:
            placement.open(draft, events.RunStarted(objective=objective, workspace=workspace, host=engine.host))
            draft.observe(events.ConversationBound(**caller.joining(since=start_of(session["process"]))))
            keep_origin(engine, caller, draft.run)


async def _main() -> None:
    session, origin = json.load(sys.stdin)
    async with open_engine() as engine:
        await open_run_for(engine, session, Origin(**origin))


if __name__ == "__main__":
    asyncio.run(_main())
