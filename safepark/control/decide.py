"""A person answers or decides a request, and its run goes on."""

from contextlib import suppress
from datetime import timedelta
from typing import Literal

from safepark.canonical import derived_id
from safepark.control.retry import retry_run
from safepark.control.retry_night import go_on_after_a_decision
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.conditions import Condition, Pinned, observation
from safepark.core.model.run import Actor, Run, Waiter
from safepark.core.rules import requests
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.messages import leave_message
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.home.notes import stall_of
from safepark.loop.handover import next_attempt
from safepark.operations.finish import prepare_finish
from safepark.proof.verdict import judge_again, renew_verdict
from safepark.remedies import Remedy


async def answer_question(engine: Engine, request_id: str, text: str, person: Actor, note: str | None = None) -> Run:
    run = await engine.log.run_holding("request", request_id)
    async with engine.change(run.id, person) as draft:
        requests.answer(draft, request_id, text, note)
        _tell_its_loop(draft, request_id)
        _pass_on(engine, draft, request_id)
    return draft.run


def _tell_its_loop(draft: Draft, request_id: str) -> None:
    """A loop's agent need not call resume_run, which tells any other."""
    request = draft.run.requests[request_id]
    if draft.run.loop and draft.run.state != "finished" and request.kind != "change":
        leave_message(draft, request.their_words, f"{request.id}, which is {request.status}")


async def pass_on_answer(engine: Engine, run: Run, request_id: str) -> None:
    async with engine.change(run.id) as draft:
        _pass_on(engine, draft, request_id)


def _pass_on(engine: Engine, draft: Draft, request_id: str) -> None:
    run = draft.run
    if run.state not in WORKING or requests.waiters_for(run, run.requests[request_id]):
        return
    if _is_idle(engine, run):
        _wake_for_the_answer(draft, request_id)
    elif run.conversation and not engine.is_host_of(run):  # only its own host sees a turn end
        leave_to_its_host(draft, "answer", request_id)


def _is_idle(engine: Engine, run: Run) -> bool:
    stall = stall_of(engine.home, run.conversation.id) if run.conversation else None
    has_ended_its_turn = stall and stall.idle
    return bool(
        run.state == "waiting" or run.question or has_ended_its_turn or engine.workspace_of(run).is_interrupted()
    )


def _wake_for_the_answer(draft: Draft, request_id: str) -> None:
    """Its agent has stopped without waiting for it."""
    waiter = Waiter(
        id=derived_id("wait", draft.run_id, request_id),
        operation="your question",
        condition=Pinned(spec=Condition(kind="decision", target=request_id)),
        on_wake="Go on with the answer.",
        registered_at=draft.now,
        deadline=draft.now + timedelta(days=1),
        observed=observation("pending", "it was asked", draft.now),
    )
    draft.observe(events.WaiterRegistered(waiter=waiter))


async def decide_request(
    engine: Engine, request_id: str, decision: Literal["approved", "denied"], person: Actor, note: str | None = None
) -> Run:
    run = await engine.log.run_holding("request", request_id)
    async with engine.change(run.id, person) as draft:
        requests.decide(draft, request_id, decision, note)
        _tell_its_loop(draft, request_id)
        bears_on_the_verdict = draft.run.can_still_be_proven and draft.run.requests[request_id].kind == "change"
        if bears_on_the_verdict and draft.run.judged:
            renew_verdict(draft, draft.run.judged)
    if bears_on_the_verdict and draft.run.judged is None:  # Before format 3, what a verdict rested on was not kept.
        return await judge_again(engine, draft.run)
    if draft.run.requests[request_id].kind == "change" and engine.is_host_of(draft.run):
        with suppress(Refusal):  # The decision stands, and the run then shows that it needs a retry.
            return await _go_on_with_its_loop(engine, draft.run, decision == "approved", person)
    return draft.run


async def _go_on_with_its_loop(engine: Engine, run: Run, is_accepted: bool, person: Actor) -> Run:
    """A loop that has stopped to ask this needs no second step. Accepted work is finished, with no further launch."""
    loop, park = run.loop, run.live_park
    if not (loop and loop.ended and run.is_supervised and park and not park.contract.when):
        return run
    if run.task:
        return await go_on_after_a_decision(engine, run, person)
    if run.unheard or not (is_accepted and park.by.kind == "supervisor"):
        is_late = loop.deadline and loop.deadline <= engine.clock.now()
        return run if is_late else await retry_run(engine, run.id, person)
    finish = await prepare_finish(
        engine, run, "succeeded", "Its gates passed, and a person accepted its changes.", run.latest_seals()
    )
    async with engine.change(run.id, person) as draft:
        is_as_it_was = draft.run.live_park and draft.run.attempt == run.attempt and not draft.run.unheard
        if finish.judged.flaw is None and is_as_it_was:
            draft.emit(events.Released(note="accepted"))
            next_attempt(draft, "released", None, same_conversation=False)
            finish.record(draft, by_server=True)
    return draft.run


async def revoke_approval(engine: Engine, request_id: str, person: Actor) -> None:
    run = await engine.log.run_holding("request", request_id)
    async with engine.change(run.id, person) as draft:
        request = draft.run.requests[request_id]
        is_used = request.claimed_at or (request.kind == "change" and draft.run.verdict != "not_proven")
        if request.status != "approved" or is_used:
            state = "claimed" if is_used else request.status
            raise Refusal("wrong_state", f"{request_id} is {state}.", Remedy("revoke_only_an_approval"))
        draft.emit(events.RequestDecided(request_id=request_id, decision="revoked"))
