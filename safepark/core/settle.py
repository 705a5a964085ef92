"""Turning observations into events. An unchanged check emits none."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from safepark.checks.kind import LogKind, kind_of, observation
from safepark.clock import stamp
from safepark.core import events
from safepark.core.conditions import Observation, Pinned, Status
from safepark.core.draft import Draft
from safepark.core.model import Contract, Run, Waiter

_LATE_AFTER = timedelta(minutes=1)
_DECISIVE: tuple[Status, ...] = ("failed", "expired", "needs_input", "ambiguous")


def settle_from_log(draft: Draft) -> None:
    """Settle whatever needs no probe."""
    run = draft.run
    for waiter in list(run.waiters.values()):
        if waiter.signalled:
            settle_waiter(draft, waiter, observation("met", "its webhook was called", draft.now))
        elif seen := read_from_log(waiter.condition, run, draft.now):
            settle_waiter(draft, waiter, seen)
    if (park := run.live_park) and not run.ready:
        checks = [seen for each in park.contract.when if (seen := read_from_log(each, run, draft.now))]
        if len(checks) == len(park.contract.when):
            settle_contract(draft, checks)


def read_from_log(condition: Pinned, run: Run, now: datetime) -> Observation | None:
    kind = kind_of(condition)
    return kind.read(condition, run, now) if isinstance(kind, LogKind) else None


def settle_waiter(draft: Draft, waiter: Waiter, seen: Observation, due_at: datetime | None = None) -> None:
    if waiter.fired:
        return
    if not seen.settled and draft.now >= waiter.deadline:
        detail = f"its deadline of {stamp(waiter.deadline)} passed; last seen: {seen.detail}"
        seen, due_at = observation("expired", detail, draft.now), due_at or waiter.deadline
    if seen.settled:
        timer = waiter.condition.at if isinstance(kind_of(waiter.condition), LogKind) else None
        late = draft.now - max(timer or due_at or draft.now, waiter.registered_at)
        late_seconds = round(late.total_seconds()) if late > _LATE_AFTER else None
        draft.observe(events.WaiterFired(waiter_id=waiter.id, observed=seen, late_seconds=late_seconds))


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
    overdue = contract.deadline is not None and now >= contract.deadline
    return next((status for status in _DECISIVE if status in found), "expired" if overdue else "pending")
