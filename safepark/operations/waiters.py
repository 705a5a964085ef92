"""Registering and cancelling waiters."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from safepark.canonical import derived_id
from safepark.checks.caller import Caller
from safepark.checks.evaluate import pin, probe
from safepark.checks.kind import Context
from safepark.checks.permits import Unpermitted
from safepark.clock import parse_moment, stamp
from safepark.core import events
from safepark.core.conditions import Condition, Observation, Pinned
from safepark.core.draft import Draft
from safepark.core.follow_ups import plan_follow_up
from safepark.core.kinds import is_polled
from safepark.core.model import FollowUp, Run, Waiter
from safepark.core.reactions import record_wake
from safepark.core.routes import describe_route, hand_over
from safepark.core.settle import settle_from_log, settle_waiter
from safepark.core.states import require, success
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.operations.locate import Target, named
from safepark.operations.tokens import issue_token
from safepark.records.waiters import describe_waiter

DEFAULT_DEADLINE = timedelta(hours=24)
MAX_WAITERS = 100


async def register_waiter(
    target: Target,
    operation: str,
    condition: Condition,
    on_wake: str,
    must_not: Sequence[str] = (),
    last_evidence: str | None = None,
    deadline: str | None = None,
) -> dict[str, Any]:
    engine = target.engine
    run = target.rehearse().run
    require(run, events.WaiterRegistered)
    context = Context(engine, run, engine.clock.now(), target.caller)
    try:
        pinned = await pin(condition, context)
    except Unpermitted as missing:
        raise await target.ask(missing.permit) from None

    waiter_id = derived_id("wait", run.id, operation)
    earlier = run.waiters.get(waiter_id)
    if earlier and (earlier.condition.spec != pinned.spec or earlier.observed.status == "ambiguous"):
        earlier = None
    plan = None
    if earlier and not (earlier.fired and (condition.kind == "follow_up" or earlier.observed.status == "expired")):
        pinned = earlier.condition  # the same wait: its baseline and timer stand, so nothing since then is lost
    else:
        earlier = None
        if condition.kind == "follow_up":
            pinned, plan = _follow_up(run, waiter_id, operation, pinned, on_wake, context.now)
            if plan.manual_check:
                return await _stop_following(target, waiter_id, operation, plan, last_evidence)
    kept_deadline = earlier.deadline if earlier and earlier.deadline_as_given == deadline else None
    waiter = Waiter(
        id=waiter_id,
        operation=operation,
        condition=pinned,
        on_wake=on_wake,
        must_not=list(must_not),
        last_evidence=last_evidence,
        registered_at=earlier.registered_at if earlier else context.now,
        deadline=kept_deadline or _deadline(deadline, pinned, context.now),
        deadline_as_given=deadline,
        observed=await probe(pinned, context),
    )
    async with target.change() as draft:
        if plan:
            draft.observe(events.FollowUpPlanned(operation=operation, plan=plan))
        _register(draft, waiter)
        # The reply itself carries the news of a wait that is already over.
        record_wake(draft, engine.settings)
        if draft.run.waiters[waiter_id].fired:
            hand_over(draft, "reply")
    return await _registered(target, draft.run, draft.run.waiters[waiter_id], waiter.observed)


async def cancel_waiter(engine: Engine, caller: Caller, waiter_id: str, attempt: int | None = None) -> dict[str, Any]:
    run = await engine.log.run_holding("waiter", waiter_id)
    async with (await named(engine, caller, run.id, attempt)).change() as draft:
        _cancel(draft, waiter_id)
    left = len(draft.run.waiters)
    return success(
        draft.run, f"The waiter is gone; {left} remain." if left else "The waiter is gone.", waiter_id=waiter_id
    )


def _register(draft: Draft, waiter: Waiter) -> None:
    run = draft.run
    current = run.waiters.get(waiter.id)
    if current is None and len(run.waiters) >= MAX_WAITERS:
        raise Refusal("too_large", f"A run has at most {MAX_WAITERS} waiters.", "Call cancel_waiter for some first.")
    seen = waiter.observed
    same_wait = current is not None and current.registered_at == waiter.registered_at
    if current and same_wait:
        stored = waiter.model_copy(
            update={name: getattr(current, name) for name in ("observed", "signalled", "late_seconds")}
        )
    else:
        stored = waiter.model_copy(update={"observed": seen.model_copy(update={"status": "pending"})})
    if stored != current or run.state != "waiting":
        draft.emit(events.WaiterRegistered(waiter=stored))
    settle_waiter(draft, run.waiters[waiter.id], seen)
    settle_from_log(draft)


def _cancel(draft: Draft, waiter_id: str) -> None:
    if waiter_id in draft.run.waiters:
        draft.emit(events.WaiterCancelled(waiter_id=waiter_id))
        if draft.run.state == "waiting" and not draft.run.waiters:
            draft.emit(events.WaitEnded())


def _deadline(given: str | None, pinned: Pinned, now: datetime) -> datetime:
    if given is None:
        timer = None if is_polled(pinned) else pinned.at
        return max(now, timer or now) + DEFAULT_DEADLINE
    if (deadline := parse_moment(given, now, "deadline")) <= now:
        raise invalid("deadline", f"{stamp(deadline)} has already passed")
    return deadline


def _follow_up(
    run: Run, waiter_id: str, operation: str, pinned: Pinned, on_wake: str, now: datetime
) -> tuple[Pinned, FollowUp]:
    earlier = run.follow_ups.get(operation)
    if earlier and waiter_id in run.waiters and not run.waiters[waiter_id].fired:
        # Moved before it came due: no check was made, and none is counted.
        plan = plan_follow_up(None, pinned, on_wake, now).model_copy(update={"unchanged": earlier.unchanged})
    else:
        plan = plan_follow_up(earlier, pinned, on_wake, now)
    return pinned.model_copy(update={"at": now + timedelta(seconds=plan.interval_seconds)}), plan


async def _stop_following(
    target: Target, waiter_id: str, operation: str, plan: FollowUp, evidence: str | None
) -> dict[str, Any]:
    async with target.change() as draft:
        if draft.run.follow_ups.get(operation) != plan:
            draft.observe(events.FollowUpPlanned(operation=operation, plan=plan))
        _cancel(draft, waiter_id)
    status = f"{operation} was unchanged at {plan.unchanged} checks" + (f"; last seen: {evidence}" if evidence else "")
    return success(
        draft.run,
        "Follow-ups for this operation have stopped. Give the user the status and the manual check; "
        "if they ask for more, register under a new operation.",
        waiter_id=waiter_id,
        stopped=True,
        status=status,
        manual_check=plan.manual_check,
        observed={"status": "pending", "detail": status, "at": stamp(draft.now)},
        wake={"autonomous": False, "route": "none"},
    )


async def _registered(target: Target, run: Run, waiter: Waiter, seen: Observation) -> dict[str, Any]:
    engine = target.engine
    wake = describe_route(run, engine.settings)
    next_call = wake["note"]
    if waiter.fired:
        next_call = f"The wait is already over ({waiter.observed.status}). Call resume_run to go on."
        if waiter.observed.status == "ambiguous":
            next_call = "The probe cannot tell. Call register_waiter again with a corrected condition, or resume_run."
    described = await describe_waiter(engine, waiter, None if waiter.fired else seen)
    result = success(
        run,
        next_call,
        waiter_id=waiter.id,
        observed=described["observed"],
        deadline=described["deadline"],
        schedule=described["schedule"],
        wake={name: value for name, value in wake.items() if name != "note"},
    )
    base_url = engine.settings.http.public_url or target.caller.base_url
    if base_url and waiter.condition.spec.kind == "signal" and not waiter.fired:
        token = await issue_token(engine, "waiter", f"{waiter.id} {waiter.registered_at.timestamp()}", waiter.deadline)
        result["webhook_url"] = f"{base_url.rstrip('/')}/hooks/{token}"
    return result
