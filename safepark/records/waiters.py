"""A waiter, with all that an agent with no memory needs on waking."""

from datetime import UTC, datetime

from safepark.canonical import plain
from safepark.checks.kind import kind_of
from safepark.clock import stamp
from safepark.core.model.conditions import Observation
from safepark.core.model.run import Waiter
from safepark.core.rules.schedule import checks_allowed, describe_backoff
from safepark.engine import Engine
from safepark.records.shapes import ScheduleView, WaiterView


async def describe_waiter(engine: Engine, waiter: Waiter, just_seen: Observation | None = None) -> WaiterView:
    condition, seen = waiter.condition, waiter.observed
    schedule = ScheduleView(
        checks_made=1,
        checks_allowed=checks_allowed(condition, waiter.deadline - waiter.registered_at),
        backoff=describe_backoff(condition),
        next_check=None,
    )
    watch = None if waiter.fired else await engine.watches.checked(waiter.id)
    if watch:
        seen = watch.observed or seen
        schedule["checks_made"] += watch.checks
        schedule["next_check"] = stamp(datetime.fromtimestamp(watch.due_at, UTC))
    seen = just_seen or seen
    return {
        "waiter_id": waiter.id,
        "operation": waiter.operation,
        "condition": plain(condition.spec),
        "reading": kind_of(condition).reading,
        "on_wake": waiter.on_wake,
        "must_not": waiter.must_not,
        "last_evidence": waiter.last_evidence,
        "observed": {"status": seen.status, "detail": seen.detail, "at": stamp(seen.at)},
        "deadline": stamp(waiter.deadline),
        "schedule": schedule,
    }
