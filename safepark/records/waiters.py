"""A waiter, with all that an agent with no memory needs on waking."""

from datetime import UTC, datetime
from typing import Any

from safepark.canonical import plain
from safepark.checks.kind import kind_of
from safepark.clock import stamp
from safepark.core.conditions import Observation
from safepark.core.model import Waiter
from safepark.core.schedule import checks_allowed, describe_backoff
from safepark.engine import Engine


async def describe_waiter(engine: Engine, waiter: Waiter, just_seen: Observation | None = None) -> dict[str, Any]:
    watch = None if waiter.fired else await engine.watches.checked(waiter.id)
    seen = just_seen or (watch.observed if watch else None) or waiter.observed
    condition = waiter.condition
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
        "schedule": {
            "checks_made": 1 + (watch.checks if watch else 0),
            "checks_allowed": checks_allowed(condition, waiter.deadline - waiter.registered_at),
            "backoff": describe_backoff(condition),
            "next_check": stamp(datetime.fromtimestamp(watch.due_at, UTC)) if watch else None,
        },
    }
