"""How a run's agent will be woken."""

from datetime import timedelta

from safepark.clients import PROGRAMS
from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.model import Run
from safepark.settings import Settings

_HANDOVER_GRACE = timedelta(minutes=2)


def route_for(run: Run, settings: Settings) -> str | None:
    wake = settings.wake
    if wake.conversation and run.conversation and run.conversation.client in PROGRAMS:
        return "conversation"
    if wake.command:
        return "command"
    if wake.webhook:
        return "webhook"
    return None


def will_wake(run: Run, settings: Settings) -> bool:
    return route_for(run, settings) is not None and run.wakes_sent < settings.wake.max_per_run


def backoff(settings: Settings, earlier_tries: int) -> timedelta:
    return timedelta(seconds=min(settings.wake.retry_seconds * 2 ** min(earlier_tries, 20), 3600))


def can_hand_over(run: Run) -> bool:
    wake = run.wake
    return bool(wake and wake.route and not (wake.sends or wake.handed_to or wake.abandoned))


def hand_over(draft: Draft, to: str) -> None:
    """The agent has the news by a better route. The configured one is kept only in case it does not resume."""
    if can_hand_over(draft.run):
        draft.observe(events.WakeHandedOver(to=to, due_at=draft.now + _HANDOVER_GRACE))
