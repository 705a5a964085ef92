"""When a seal is new enough for a condition that demands a fresh one."""

from datetime import datetime

from safepark.core.model.run import Run


def fresh_after(run: Run, written_at: datetime) -> datetime | None:
    """The instant that a seal must follow; None while a decision that the park awaits is still open."""
    park = run.live_park
    if park is None:
        return written_at
    awaited = run.requests_awaited_by(park)
    if any(request.status != "approved" for request in awaited):
        return None
    return max([park.at, *(request.decided_at or park.at for request in awaited)])


def demand_marks(run: Run) -> list[datetime | None]:
    """Part of a seal's identity, so that the same bytes are gated anew when a fresh seal is demanded."""
    if run.live_park:
        conditions = run.live_park.contract.when
    else:
        conditions = [each.condition for each in run.waiters.values()]
    return [fresh_after(run, each.at) for each in conditions if each.spec.kind == "seal" and each.at]
