"""How a run's agent will be woken, said plainly."""

import shlex
from datetime import timedelta
from typing import Any

from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.model import Run
from safepark.settings import Settings

WAKEABLE_CLIENTS = ("claude-code", "codex", "gemini")
_HANDOVER_GRACE = timedelta(minutes=2)


def route_for(run: Run, settings: Settings) -> str | None:
    wake = settings.wake
    if wake.conversation and run.conversation and run.conversation.client in WAKEABLE_CLIENTS:
        return "conversation"
    return "command" if wake.command else "webhook" if wake.webhook else None


def describe_route(run: Run, settings: Settings) -> dict[str, Any]:
    route = route_for(run, settings)
    if route and run.wakes_sent < settings.wake.max_per_run:
        return {"autonomous": True, "route": route, "note": "safepark will wake you. End your turn; do not poll."}
    why = "It has used up its wakes" if route else "No wake route is configured"
    return {
        "autonomous": False,
        "route": "none",
        "note": f"{why}, so this run will not wake by itself. Call wait_for_run, or start `safepark wait "
        f"{shlex.quote(run.id)}` as a background job. Otherwise tell the user: a person must run that command "
        "and then have an agent call resume_run.",
    }


def backoff(settings: Settings, earlier_tries: int) -> timedelta:
    return timedelta(seconds=min(settings.wake.retry_seconds * 2 ** min(earlier_tries, 20), 3600))


def can_hand_over(run: Run) -> bool:
    wake = run.wake
    return bool(wake and wake.route and not (wake.sends or wake.handed_to or wake.abandoned))


def hand_over(draft: Draft, to: str) -> None:
    """The agent has the news by a better route. The configured one is kept only in case it does not resume."""
    if can_hand_over(draft.run):
        draft.observe(events.WakeHandedOver(to=to, due_at=draft.now + _HANDOVER_GRACE))
