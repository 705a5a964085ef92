"""An agent asks a person, takes its request back, or uses what was approved."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from safepark.checks.caller import Caller
from safepark.clock import parse_moment
from safepark.core.log import events
from safepark.core.log.states import require
from safepark.core.model.run import Request, Run
from safepark.core.rules import requests
from safepark.engine import Engine
from safepark.entry.locate import Target
from safepark.errors import Refusal, invalid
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


async def ask_person(target: Target, question: str, choices: Sequence[str] = ()) -> Asked:
    async with target.change() as draft:
        require(draft.run, events.ProgressRecorded)
        request = requests.raise_question(draft, question, list(dict.fromkeys(choices)))
    return Asked(draft.run, request, requests.way_on(request, draft.now))


async def withdraw_request(engine: Engine, caller: Caller, request_id: str, attempt: int | None = None) -> Run:
    run = await engine.log.run_holding("request", request_id)
    async with Target(engine, caller, run.id, run, attempt).change() as draft:
        is_its_own = caller.owns(draft.run) or caller.is_operator or run.id in caller.attempts
        if not is_its_own and engine.workspace_of(run).owner_is_present():
            raise Refusal("forbidden", f"{request_id} is another agent's request.", Remedy("leave_it_to_its_owner"))
        if draft.run.requests[request_id].kind == "change":
            raise Refusal("forbidden", f"{request_id} is safepark's request.", Remedy("put_the_files_back"))
        requests.withdraw(draft, request_id)
    return draft.run


async def claim_action(target: Target, request_id: str, action: dict[str, Any]) -> Run:
    async with target.change() as draft:
        requests.claim_approved_action(draft, request_id, action)
    return draft.run
