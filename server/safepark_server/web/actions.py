"""An operator's actions over HTTP, shared by the plain routes and the inbox's forms."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from safepark.control.decide import answer_question, decide_request
from safepark.control.hand import hand_run
from safepark.control.operate import (
    abort_run,
    dismiss_run,
    park_as_operator,
    release_run,
    require_as_shown,
    send_signal,
    tell_run,
)
from safepark.control.relaunch import Changes
from safepark.control.retry import retry_run
from safepark.core.model.run import Actor, Run
from safepark.core.rules.messages import require_short
from safepark.engine import Engine
from safepark.errors import invalid, not_found
from safepark_tools.cleaning import Input, Name, Text


class Decision(Input):
    decision: Literal["approve", "deny"] | None = None
    answer: Text | None = None
    note: Text | None = None


class Order(Input):
    note: Text | None = None
    name: Name | None = None  # of the signal to send, or to park until
    agent: Name | None = None  # The run is handed to this one.
    attempt: int | None = None
    final: bool = False
    accept_unclean: bool = False
    force: bool = False
    max_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    max_tokens: PositiveInt | None = None


async def decide(engine: Engine, person: Actor, request_id: str, given: Decision) -> Run:
    require_short(given.note)
    if given.decision is None:
        if given.answer is None:
            raise invalid("decision", "give `decision`, or for a question `answer`")
        return await answer_question(engine, request_id, given.answer, person, given.note)
    return await decide_request(
        engine, request_id, "approved" if given.decision == "approve" else "denied", person, given.note
    )


async def operate(engine: Engine, person: Actor, run_id: str, action: str, order: Order) -> Run:
    require_short(order.note)
    match action:
        case "signal":
            if order.name is None:
                raise invalid("name", "a signal needs its name")
            require_as_shown(await engine.log.load(run_id), order.attempt)
            return await send_signal(engine, run_id, order.name, person, order.note)
        case "park":
            return await park_as_operator(
                engine,
                run_id,
                person,
                order.note,
                until_signal=order.name,
                final=order.final,
                accept_unclean=order.accept_unclean,
                attempt=order.attempt,
            )
        case "release":
            return await release_run(engine, run_id, person, order.note, order.attempt)
        case "retry":
            changes = Changes(limits=order.model_dump(include={"max_cost", "max_tokens"}, exclude_none=True))
            return await retry_run(engine, run_id, person, order.note, order.attempt, changes)
        case "hand":
            if order.agent is None:
                raise invalid("agent", "a handover needs the name of an agent's token")
            return await hand_run(engine, run_id, order.agent, person, order.note, order.attempt)
        case "tell":
            return await tell_run(engine, run_id, person, order.note or "")
        case "abort":
            return await abort_run(engine, run_id, person, order.note, order.force, order.attempt)
        case "dismiss":
            return await dismiss_run(engine, run_id, person, order.note, order.attempt)
    raise not_found("action", action)
