"""Filling a store quickly, through the engine's own rules."""

from safepark.core.log import events
from safepark.core.model.run import Actor


async def add_runs(engine, name, count, outcome):
    if not engine.database.shared:
        await engine.database.write("PRAGMA synchronous = OFF")
    for number in range(count):
        async with engine.change(f"{name}-{number}", Actor(kind="agent")) as draft:
            draft.emit(events.RunStarted(objective=f"Task {number}", host=engine.host))
            draft.emit(events.Finished(outcome=outcome, summary="That was it."))
