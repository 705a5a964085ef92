"""Asking a person, hearing their answer, and using it."""

from typing import Any, Literal, NamedTuple

from safepark.clock import parse_moment
from safepark.core import events, requests
from safepark.core.model import Actor, Request, Run
from safepark.core.states import require
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.operations.locate import Target
from safepark.remedies import Remedy


class Asked(NamedTuple):
    run: Run
    request: Request
    way_on: Remedy


async def request_approval(
    target: Target, question: str, action: dict[str, Any] | None = None, expires: str | None = None
) -> Asked:
    async with target.change() as draft:
        require(draft.run, events.ProgressRecorded)
        expires_at = parse_moment(expires, draft.now, "expires") if expires else None
        if expires_at and expires_at <= draft.now:
            raise invalid("expires", "it has already passed")
        kind: Literal["mandate", "action"] = "mandate" if action is None else "action"
        request = requests.raise_request(draft, kind, question, action, expires_at=expires_at)
    return Asked(draft.run, request, requests.way_on(request, draft.now))


async def claim_action(target: Target, request_id: str, action: dict[str, Any]) -> Run:
    async with target.change() as draft:
        requests.claim_approved_action(draft, request_id, action)
    return draft.run


async def decide_request(
    engine: Engine, request_id: str, decision: Literal["approved", "denied"], person: Actor, note: str | None = None
) -> Run:
    run = await engine.log.run_holding("request", request_id)
    async with engine.change(run.id, person) as draft:
        requests.decide(draft, request_id, decision, note)
    return draft.run


async def revoke_approval(engine: Engine, request_id: str, person: Actor) -> None:
    run = await engine.log.run_holding("request", request_id)
    async with engine.change(run.id, person) as draft:
        request = draft.run.requests[request_id]
        if request.status != "approved" or request.claimed_at:
            state = "claimed" if request.claimed_at else request.status
            raise Refusal("wrong_state", f"{request_id} is {state}.", Remedy("revoke_only_an_approval"))
        draft.emit(events.RequestDecided(request_id=request_id, decision="revoked"))
