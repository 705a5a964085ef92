"""These rules say what must be watched for a run, and when.

They are pure, so the log can rebuild the watcher's queue.
"""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from safepark.core.model.conditions import Pinned
from safepark.core.model.run import Park, Run, Waiter, Wake
from safepark.core.rules.kinds import Pace, is_polled, pace_of, traits_of
from safepark.core.rules.needs import needs_of

ANY_HOST = ""
CLOCK_SKEW = timedelta(seconds=5)  # a moment further ahead than this shows that the clock was set back
UNROUTED_PACE = timedelta(seconds=5)
_STALLED_PARK_AFTER = timedelta(seconds=2)


class Watch(NamedTuple):
    kind: str
    host: str
    revision: str  # when it changes, the schedule starts again from `due_at`
    due_at: datetime


def watches_of(run: Run) -> dict[str, Watch]:
    watches = {} if run.state == "finished" else _of_a_live_run(run)
    if run.notice:
        watches[f"{run.id} notice"] = _watch("notice", run.host, run.notice.due_at)
    for task in run.errands:
        host = task.host or run.host
        watches[f"{run.id} errand {host}"] = _watch("errand", host, task.at)
    return {watch_id: watch for watch_id, watch in watches.items() if watch}


def may_fall_due(run: Run) -> bool:
    """Say whether a call on another host could give the run's own something to do."""
    return run.state != "finished" or bool(run.left_running) or (run.can_still_be_proven and bool(needs_of(run)))


def _of_a_live_run(run: Run) -> dict[str, Watch | None]:
    watches = {waiter.id: _waiter_watch(run, waiter) for waiter in run.waiters.values() if not waiter.fired}
    park = run.live_park
    if park and not run.ready and not park.contract.final:
        watches[f"{run.id} contract"] = _contract_watch(run, park)
    if park and run.awaits_clean_check:
        watches[f"{run.id} scene"] = _watch("scene", run.host, park.at + _STALLED_PARK_AFTER)
    expiries = [request.expires_at for request in run.requests_with("pending") if request.expires_at]
    watches[f"{run.id} expiry"] = _watch("expiry", ANY_HOST, min(expiries, default=None))
    if run.wake:
        watches[f"{run.id} wake"] = _wake_watch(run, run.wake)
    if _needs_monitoring(run):
        watches[f"{run.id} agent"] = _watch("agent", run.host, run.created_at, run.owner and run.owner.process)
    return watches


def _needs_monitoring(run: Run) -> bool:
    """Say whether its agent or supervisor could stop without a word. Nothing tells that of a session."""
    if run.running_loop or run.left_to == "tasks":
        return run.state != "finished"
    if run.owner is None or run.owner.kind == "session" or run.interruption:
        return False
    return run.state == "active" or run.outage_waiter is not None


def _watch(kind: str, host: str, due_at: datetime | None, revision: object = "") -> Watch | None:
    if due_at is None:
        return None
    return Watch(kind, host, f"{due_at.timestamp()} {revision}", due_at)


def _waiter_watch(run: Run, waiter: Waiter) -> Watch | None:
    conditions = [waiter.condition]
    due_at = next_check(conditions, waiter.registered_at, waiter.observed.at, waiter.deadline)
    due_at = postponed(due_at, waiter.observed.not_before, waiter.deadline)
    return _watch(_in_its_lane("waiter", conditions), _host(run, conditions), due_at)


def _wake_watch(run: Run, wake: Wake) -> Watch | None:
    if wake.awaits_host:
        return _watch("wake", run.host, wake.at, "unrouted")
    if wake.route is None and not wake.abandoned:  # one may be set later
        return _watch("wake", run.host, wake.at + UNROUTED_PACE)
    return _watch("wake", run.host, wake.due_at)


def _contract_watch(run: Run, park: Park) -> Watch | None:
    # A polled contract is looked at again as soon as the log gains something that it may be waiting for.
    news = (len(run.signals), len(run.seals), len(run.requests_with("pending")))
    due_at = next_check(open_conditions(park), park.at, park.at, park.contract.deadline)
    return _watch(_in_its_lane("contract", park.contract.when), _host(run, park.contract.when), due_at, news)


def _in_its_lane(kind: str, conditions: Sequence[Pinned]) -> str:
    """Return a kind such as `network waiter`."""
    lane = max((traits_of(each).lane for each in conditions), default="")
    return f"{lane} {kind}".strip()


def lane_and_duty(kind: str) -> tuple[str, str]:
    lane, _, duty = kind.rpartition(" ")
    return lane, duty


def open_conditions(park: Park) -> list[Pinned]:
    """Return those that time may still change: a polled condition can also stop being met."""
    pairs = zip(park.contract.when, park.checks, strict=True)
    return [condition for condition, seen in pairs if is_polled(condition) or not seen.settled]


def next_check(
    conditions: Sequence[Pinned], since: datetime, now: datetime, deadline: datetime | None
) -> datetime | None:
    moments = list(filter(None, [deadline]))
    moments += [
        each.at for each in conditions if each.at and not is_polled(each) and (each.at > now or len(conditions) == 1)
    ]
    intervals = [_interval(pace_of(each), now - since) for each in conditions if is_polled(each)]
    if intervals:
        moments.append(now + timedelta(seconds=max(intervals)))
    return min(moments, default=None)


def postponed(due_at: datetime | None, not_before: datetime | None, deadline: datetime | None) -> datetime | None:
    """A service's Retry-After delays the next check, though never past the deadline."""
    if due_at is None or not_before is None:
        return due_at
    return min(max(due_at, not_before), deadline or max(due_at, not_before))


def checks_allowed(condition: Pinned, span: timedelta) -> int:
    if not is_polled(condition):
        return 2  # at registration, and when it settles
    checks, start = 1, 0.0
    for end, interval in pace_of(condition):
        checks += math.ceil(max(0, min(end, span.total_seconds()) - start) / interval)
        start = end
    return checks


def describe_backoff(condition: Pinned) -> str:
    if not is_polled(condition):
        return "none: it is not polled"
    steps = []
    for end, interval in pace_of(condition):
        step = f"every {interval} s"
        if end < math.inf:
            step += f" until minute {end / 60:g}"
        steps.append(step)
    return ", then ".join(steps)


def _interval(pace: Pace, age: timedelta) -> int:
    return next(interval for end, interval in pace if age.total_seconds() < end)


def _host(run: Run, conditions: Sequence[Pinned]) -> str:
    if any(traits_of(each).is_local(each) for each in conditions):
        return run.host
    return ANY_HOST
