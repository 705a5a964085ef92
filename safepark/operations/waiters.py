"""These operations register and cancel waiters, and block until a run has news."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from safepark.canonical import derived_id
from safepark.checks.caller import Caller
from safepark.checks.evaluate import pin, probe
from safepark.checks.kind import Context
from safepark.checks.permits import Unpermitted
from safepark.clock import parse_moment, stamp
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import require
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.core.model.run import FollowUp, Run, Waiter
from safepark.core.rules.kinds import is_polled
from safepark.core.rules.reactions import record_wake
from safepark.core.rules.routes import can_hand_over, hand_over
from safepark.core.rules.settle import plan_follow_up, settle_from_log, settle_waiter
from safepark.engine import Engine
from safepark.entry.checkpoints import save_work
from safepark.entry.locate import Target
from safepark.entry.tokens import issue_token
from safepark.errors import Refusal, invalid
from safepark.remedies import Remedy

DEFAULT_DEADLINE = timedelta(hours=24)
MAX_WAITERS = 100
_LOOK_AGAIN_SECONDS = 5


class Registered(NamedTuple):
    run: Run
    waiter: Waiter
    just_seen: Observation
    webhook_url: str | None


class FollowUpsStopped(NamedTuple):
    run: Run
    waiter_id: str
    operation: str
    plan: FollowUp
    last_evidence: str | None


async def register_waiter(
    target: Target,
    operation: str,
    condition: Condition,
    on_wake: str,
    must_not: Sequence[str] = (),
    last_evidence: str | None = None,
    deadline: str | None = None,
) -> Registered | FollowUpsStopped:
    engine = target.engine
    run = target.rehearse().run
    require(run, events.WaiterRegistered)
    context = Context(engine, run, engine.clock.now(), target.caller)
    try:
        pinned = await pin(condition, context)
    except Unpermitted as missing:
        raise await target.ask(missing.permit) from None

    waiter_id = derived_id("wait", run.id, operation)
    same = _same_wait(run.waiters.get(waiter_id), pinned)
    plan = None
    if same:
        pinned = same.condition  # its baseline and timer stand, so nothing since then is lost
    elif condition.kind == "follow_up":
        pinned, plan = _follow_up(run, waiter_id, operation, pinned, on_wake, context.now)
        if plan.manual_check:
            run = await _stop_following(target, waiter_id, operation, plan)
            return FollowUpsStopped(run, waiter_id, operation, plan, last_evidence)
    waiter = Waiter(
        id=waiter_id,
        operation=operation,
        condition=pinned,
        on_wake=on_wake,
        must_not=list(must_not),
        last_evidence=last_evidence,
        registered_at=same.registered_at if same else context.now,
        deadline=_deadline(deadline, same, pinned, context.now),
        deadline_as_given=deadline,
        observed=await probe(pinned, context),
        by=target.caller.owner.id if target.caller.owner else None,
    )
    async with target.change() as draft:
        if plan:
            draft.observe(events.FollowUpPlanned(operation=operation, plan=plan))
        _register(draft, waiter)
        record_wake(draft, engine.settings, engine.host)
        stored = draft.run.waiters[waiter_id]
        if stored.fired:  # the reply itself carries the news of a wait that is already over
            hand_over(draft, "reply")
    if not (stored.fired or draft.run.is_supervised):  # A supervisor saves the work once its agent has exited.
        await save_work(engine, draft.run, "wait")
    return Registered(draft.run, stored, waiter.observed, await _webhook_url(target, stored))


def _same_wait(earlier: Waiter | None, pinned: Pinned) -> Waiter | None:
    """Return the earlier waiter, if this call goes on with it instead of starting afresh."""
    if earlier is None or earlier.condition.spec != pinned.spec or earlier.observed.status in ("ambiguous", "expired"):
        return None
    if earlier.fired and pinned.spec.kind == "follow_up":
        return None
    return earlier


async def cancel_waiter(engine: Engine, caller: Caller, waiter_id: str, attempt: int | None = None) -> Run:
    run = await engine.log.run_holding("waiter", waiter_id)
    async with Target(engine, caller, run.id, run, attempt).change() as draft:
        _cancel(draft, waiter_id)
    return draft.run


def _register(draft: Draft, waiter: Waiter) -> None:
    run = draft.run
    current = run.waiters.get(waiter.id)
    if current is None and len(run.waiters) >= MAX_WAITERS:
        raise Refusal("too_large", f"A run has at most {MAX_WAITERS} waiters.", Remedy("cancel_some_waiters"))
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


def _deadline(given: str | None, same: Waiter | None, pinned: Pinned, now: datetime) -> datetime:
    if same and same.deadline_as_given == given:
        return same.deadline
    if given:
        deadline = parse_moment(given, now, "deadline")
        if deadline <= now:
            raise invalid("deadline", f"{stamp(deadline)} has already passed")
        return deadline
    if pinned.at and not is_polled(pinned):
        return max(now, pinned.at) + DEFAULT_DEADLINE
    return now + DEFAULT_DEADLINE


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


async def _stop_following(target: Target, waiter_id: str, operation: str, plan: FollowUp) -> Run:
    async with target.change() as draft:
        if draft.run.follow_ups.get(operation) != plan:
            draft.observe(events.FollowUpPlanned(operation=operation, plan=plan))
        _cancel(draft, waiter_id)
    return draft.run


async def _webhook_url(target: Target, waiter: Waiter) -> str | None:
    base_url = target.engine.settings.http.public_url or target.caller.base_url
    if not base_url or waiter.condition.spec.kind != "signal" or waiter.fired:
        return None
    scope = f"{waiter.id} {waiter.registered_at.timestamp()}"
    token = await issue_token(target.engine, "waiter", scope, waiter.deadline)
    return f"{base_url.rstrip('/')}/hooks/{token}"


def has_news(run: Run, since: float) -> bool:
    resumed_meanwhile = run.resume is not None and run.resume.at.timestamp() > since and run.resume.how != "relaunch"
    return run.ready or run.state == "finished" or (run.state == "active" and resumed_meanwhile)


async def wait_for_news(engine: Engine, run_id: str, timeout: float | None) -> tuple[Run, bool]:
    since = engine.clock.now().timestamp()
    give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
    with engine.log.feed.listen(run_id) as listener:
        run = await engine.log.load(run_id)
        while not has_news(run, since) and time.monotonic() < give_up:
            left = give_up - time.monotonic()
            try:
                await engine.revive_watcher()
                await listener.changes(min(left, _LOOK_AGAIN_SECONDS))
                run = await engine.log.load(run_id)
            except Refusal as refusal:
                if refusal.code != "store_unavailable":
                    raise
                await listener.changes(min(left, 0.5))
    return run, has_news(run, since)


async def take_wake(engine: Engine, run: Run, to: str) -> bool:
    """Keep the configured route from delivering the same news. Returns False if it, or another wait, already has."""
    if not can_hand_over(run):
        return False
    async with engine.change(run.id) as draft:
        hand_over(draft, to)
    return bool(draft.events)


async def wait_for_run(engine: Engine, run_id: str, timeout: float | None) -> tuple[Run, bool]:
    """Return the run, and whether it has news."""
    run, settled = await wait_for_news(engine, run_id, timeout)
    await take_wake(engine, run, "wait_for_run")
    return run, settled
