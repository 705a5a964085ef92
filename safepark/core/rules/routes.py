"""These rules say how a run's agent will be woken."""

from datetime import timedelta

from safepark.clients import PROGRAMS
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Run
from safepark.settings import Settings

_HANDOVER_GRACE = timedelta(minutes=2)


def route_for(run: Run, settings: Settings) -> str | None:
    wake = settings.wake
    if run.running_loop:
        return "supervisor"
    if run.is_revoked or (run.loop and run.is_supervised):  # What has ended a loop holds for every route.
        return None
    if wake.conversation and can_be_continued(run):
        return "conversation"
    if wake.command:
        return "command"
    if wake.webhook:
        return "webhook"
    return None


def can_be_continued(run: Run) -> bool:
    """Say whether its conversation is one of a client that can be told to go on."""
    return run.conversation is not None and run.conversation.client in PROGRAMS and not run.is_a_sub_agents


def has_wakes_left(run: Run, settings: Settings) -> bool:
    if run.running_loop:
        return run.running_loop.rounds + 1 < run.running_loop.max_attempts
    cap = settings.wake.max_per_run
    return run.wakes_sent < cap or (cap > 0 and run.standing_outage is not None)


def backoff(settings: Settings, earlier_tries: int) -> timedelta:
    return timedelta(seconds=min(settings.wake.retry_seconds * 2 ** min(earlier_tries, 20), 3600))


def can_hand_over(run: Run) -> bool:
    wake = run.wake
    return bool(wake and wake.due_at and not (wake.sends or wake.handed_to or wake.abandoned))


def hand_over(draft: Draft, to: str) -> None:
    """The agent has the news by a better route. The configured one is kept only in case it does not resume."""
    if can_hand_over(draft.run):
        draft.observe(events.WakeHandedOver(to=to, due_at=draft.now + _HANDOVER_GRACE))
