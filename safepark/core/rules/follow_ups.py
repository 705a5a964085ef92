"""Follow-ups wake the model on a timer and so cost turns. This policy keeps them few."""

from datetime import datetime, timedelta

from safepark.clock import spell
from safepark.core.model.conditions import Pinned
from safepark.core.model.run import FollowUp
from safepark.errors import Refusal
from safepark.remedies import Remedy

SOONEST = timedelta(minutes=60)
LONGEST = timedelta(hours=4)
UNCHANGED_CHECKS = 3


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
