"""Events from outside. They carry news, never consent."""

from safepark.core.log import events
from safepark.core.log.states import require
from safepark.core.model.run import Actor, Run
from safepark.engine import Engine
from safepark.errors import invalid, not_found
from safepark.text import outside_text, shown


def signal_name(given: str, argument: str) -> str:
    name = shown(given.strip())
    if not 0 < len(name) <= 300:
        raise invalid(argument, "a signal's name has 1 to 300 characters")
    return name


async def send_signal(engine: Engine, run_id: str, name: str, actor: Actor, note: str | None = None) -> Run:
    name = signal_name(name, "name")
    async with engine.change(run_id, actor) as draft:
        require(draft.run, events.Signalled)
        if name not in draft.run.signals:
            draft.emit(events.Signalled(name=name, note=outside_text(note)))
    return draft.run


async def signal_waiter(engine: Engine, scope: str) -> Run:
    """`scope` names one registration of one waiter, so an old webhook URL cannot fire a later wait."""
    waiter_id, _, registered_at = scope.partition(" ")
    run = await engine.log.run_holding("waiter", waiter_id)
    async with engine.change(run.id, Actor(kind="outside", channel="webhook")) as draft:
        waiter = draft.run.waiters.get(waiter_id)
        if waiter is None or str(waiter.registered_at.timestamp()) != registered_at:
            raise not_found("live waiter", waiter_id)
        if not waiter.fired:
            draft.emit(events.Signalled(name=waiter.condition.target, waiter_id=waiter_id))
    return draft.run
