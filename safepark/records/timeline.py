"""An event in one line, for the terminal's trace and the inbox's timeline."""

from typing import Any

from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import Owner
from safepark.text import clip

# The fields that say most about an event, by their path in its data, in the order in which they are shown.
_TELLING = (
    *("objective", "blocker.summary", "step.path", "step.outcome", "step.reason", "waiter.operation"),
    *(
        "name",
        "request_id",
        "decision",
        "answer",
        "question",
        "outcome",
        "verdict",
        "summary",
        "status",
        "observed.status",
    ),
    *("observed.detail", "scene.verdict", "seal.path", "seal.gate", "gate", "exit_code", "commit", "how", "reason"),
    *("kind", "problem", "route", "to", "why", "outage.evidence", "note", "failing_command", "supervision.command"),
    *("conversation.client", "conversation.transcript"),
)
_LABELLED = ("mandate", "done_when", "started", "done", "count", "work.changed", "forced_restarts")


def event_line(event: LoggedEvent) -> str:
    telling = [_find(event.data, path) for path in _TELLING]
    parts = [str(value) for value in telling if value is not None]
    for path in _LABELLED:
        value = _find(event.data, path)
        if isinstance(value, list):
            value = ", ".join(value)
        if value:
            parts.append(f"{path.replace('.', ' ')}: {value}")
    if event.data.get("handed_from"):
        parts.append(f"handed over from {Owner.model_validate(event.data['handed_from']).describe()}")
    if event.actor.kind in ("person", "outside") or event.actor.has_a_token:
        parts.append(f"by {event.actor.describe()}")
    return " · ".join(clip(" ".join(part.split()), 200) for part in parts)


def _find(data: Any, path: str) -> Any:
    for key in path.split("."):
        if not isinstance(data, dict):
            return None
        data = data.get(key)
    return data
