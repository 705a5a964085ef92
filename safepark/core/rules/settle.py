"""Turning observations into events. An unchanged check emits none."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.conditions import Observation, Pinned, Status, observation
from safepark.core.model.run import Contract, Run, Waiter
from safepark.core.rules.kinds import is_polled, read_from_log

_LATE_AFTER = timedelta(minutes=1)
_DECISIVE: tuple[Status, ...] = ("failed", "expired", "needs_input", "ambiguous")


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
    """For conditions of which none is polled."""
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
