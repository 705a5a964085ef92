"""These rules settle waits: they turn observations into events, and an unchanged check emits none.

They also say when a seal is fresh enough for a condition, and keep few the follow-ups, which cost the model turns.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from safepark.clock import spell, stamp
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.conditions import Observation, Pinned, Status, observation
from safepark.core.model.run import Contract, FollowUp, Run, Waiter
from safepark.core.rules.kinds import is_polled, read_from_log
from safepark.errors import Refusal
from safepark.remedies import Remedy

_LATE_AFTER = timedelta(minutes=1)
_DECISIVE: tuple[Status, ...] = ("failed", "expired", "needs_input", "ambiguous")
SOONEST = timedelta(minutes=60)
LONGEST = timedelta(hours=4)
UNCHANGED_CHECKS = 3


def settle_from_log(draft: Draft) -> None:
    """Settle whatever needs no probe."""
    run = draft.run
    for waiter in list(run.waiters.values()):
        seen = read_from_log(waiter.condition, run, draft.now)
        if waiter.signalled:
            seen = observation("met", "its webhook was called", draft.now)
        if seen:
            settle_waiter(draft, waiter, seen)
    park = run.live_park
    if park and not run.ready and not any(map(is_polled, park.contract.when)):
        settle_contract(draft, read_all_from_log(park.contract.when, run, draft.now))


def read_all_from_log(conditions: Sequence[Pinned], run: Run, now: datetime) -> list[Observation]:
    """This is for conditions of which none is polled."""
    return list(filter(None, (read_from_log(each, run, now) for each in conditions)))


def settle_waiter(draft: Draft, waiter: Waiter, seen: Observation, due_at: datetime | None = None) -> None:
    if waiter.fired:
        return
    if not seen.settled and draft.now >= waiter.deadline:
        detail = f"its deadline of {stamp(waiter.deadline)} passed; last seen: {seen.detail}"
        seen, due_at = observation("expired", detail, draft.now), due_at or waiter.deadline
    if seen.settled:
        draft.observe(
            events.WaiterFired(waiter_id=waiter.id, observed=seen, late_seconds=_lateness(waiter, due_at, draft.now))
        )


def _lateness(waiter: Waiter, due_at: datetime | None, now: datetime) -> int | None:
    if not is_polled(waiter.condition):
        due_at = waiter.condition.at or due_at
    late = now - max(due_at or now, waiter.registered_at)
    if late <= _LATE_AFTER:
        return None
    return round(late.total_seconds())


def recheck_waiter(draft: Draft, waiter: Waiter, seen: Observation) -> None:
    """On resume, what is true now replaces what fired. A waiter that is no longer met goes on waiting."""
    was = waiter.observed.status
    undone = was == "met" and not (seen.error or waiter.signalled)
    if waiter.fired and seen.status != was and was != "expired" and (seen.settled or undone):
        draft.observe(events.WaiterRechecked(waiter_id=waiter.id, observed=seen))
    settle_waiter(draft, waiter, seen)


def settle_contract(draft: Draft, checks: Sequence[Observation]) -> None:
    park = draft.run.live_park
    assert park is not None
    status = contract_status(park.contract, checks, draft.now)
    if status != park.status or [each.status for each in checks] != [each.status for each in park.checks]:
        draft.observe(events.ContractChecked(status=status, checks=checks))


def contract_status(contract: Contract, checks: Sequence[Observation], now: datetime) -> Status:
    found = {each.status for each in checks}
    if found == {"met"}:
        return "met"
    for status in _DECISIVE:
        if status in found:
            return status
    if contract.deadline and now >= contract.deadline:
        return "expired"
    return "pending"


def fresh_after(run: Run, written_at: datetime) -> datetime | None:
    """Return the instant that a seal must follow; None while a decision that the park awaits is still open."""
    park = run.live_park
    if park is None:
        return written_at
    awaited = run.requests_awaited_by(park)
    if any(request.status != "approved" for request in awaited):
        return None
    return max([park.at, *(request.decided_at or park.at for request in awaited)])


def demand_marks(run: Run) -> list[datetime | None]:
    """They are part of a seal's identity, so that the same bytes are gated anew when a fresh seal is demanded."""
    if run.live_park:
        conditions = run.live_park.contract.when
    else:
        conditions = [each.condition for each in run.waiters.values()]
    return [fresh_after(run, each.at) for each in conditions if each.spec.kind == "seal" and each.at]


def plan_follow_up(earlier: FollowUp | None, pinned: Pinned, on_wake: str, now: datetime) -> FollowUp:
    """`earlier` is the plan of a follow-up that came due; registering again means that nothing had changed."""
    assert pinned.at is not None
    if earlier is None:
        if pinned.at - now < SOONEST and not pinned.spec.user_requested:
            raise Refusal(
                "invalid_input",
                f"target: a follow-up sooner than 60 minutes ({spell(pinned.at - now)}) costs turns for little.",
                Remedy("follow_up_later"),
            )
        return FollowUp(interval_seconds=max(1, (pinned.at - now).total_seconds()))
    unchanged = earlier.unchanged + (earlier.manual_check is None)
    if unchanged >= UNCHANGED_CHECKS and not pinned.spec.persistent:
        return FollowUp(interval_seconds=earlier.interval_seconds, unchanged=unchanged, manual_check=on_wake)
    doubled = max(min(earlier.interval_seconds * 2, LONGEST.total_seconds()), earlier.interval_seconds)
    return FollowUp(interval_seconds=doubled, unchanged=unchanged)
