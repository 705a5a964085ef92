"""This process opens a run for an unattended conversation that has stalled, and that never called safepark."""

import asyncio
import json
import sys

from safepark.canonical import derived_id
from safepark.checks.caller import Caller
from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.log.states import LIVE
from safepark.core.model.run import SERVER, Conversation, Owner
from safepark.engine import Engine, open_engine
from safepark.entry.begin import find_placement
from safepark.entry.resume_command import keep_origin
from safepark.home.notes import Session
from safepark.host.processes.identity import start_of
from safepark.text import clip, outside_text, shown


def caller_of(session: Session, origin: AgentCommand | None) -> Caller:
    """Speak for the conversation that a hook has noted."""
    conversation = Conversation(
        client=session.client,
        id=session.id,
        process=session.process,
        cwd=shown(session.cwd),
        transcript=shown(session.transcript) or None,
        within=session.within or None,
    )
    owner = Owner(kind="conversation", id=session.id, process=session.process)
    return Caller(SERVER, owner, conversation, origin=(lambda: origin) if origin else None)


async def open_run_for(engine: Engine, session: Session, origin: AgentCommand) -> None:
    caller = caller_of(session, origin)
    workspace = caller.choose_workspace(session.cwd)
    objective = clip(outside_text(session.prompt) or f"A {session.client} conversation", 500)
    neighbours = await engine.log.live_in(workspace) if workspace else []
    # A script that starts the same task again and again would otherwise leave a run, and a wake, for each try.
    is_repeat = any(run.objective == objective and run.standing_outage for run in neighbours)
    if is_repeat or await engine.log.runs(states=LIVE, conversation=session.id):
        return
    earlier = 0
    while await engine.log.find(run_id := derived_id("run", session.id, earlier)):
        earlier += 1
    placement = await find_placement(engine, caller, workspace, declared=False)
    async with engine.change(run_id) as draft:
        if not draft.exists:
            placement.open(draft, events.RunStarted(objective=objective, workspace=workspace, host=engine.host))
            draft.observe(events.ConversationBound(**caller.joining(since=start_of(session.process))))
    keep_origin(engine, caller, draft.run_id, draft.run)


async def _main() -> None:
    session, origin = json.load(sys.stdin)
    async with open_engine() as engine:
        await open_run_for(engine, Session(*session), AgentCommand(**origin))


if __name__ == "__main__":
    asyncio.run(_main())
