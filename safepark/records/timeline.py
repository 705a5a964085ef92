"""An event in one line, for the terminal's trace and the inbox's timeline."""

from typing import Any

from safepark.core.logged import LoggedEvent
from safepark.text import clip

# The fields that say most about an event, by their path in its data, in the order in which they are shown.
_TELLING = (
    *("objective", "blocker.summary", "step.path", "step.outcome", "step.reason", "waiter.operation"),
    *("name", "request_id", "decision", "question", "outcome", "verdict", "summary", "status", "observed.status"),
    *("observed.detail", "scene.verdict", "seal.path", "seal.gate", "gate", "exit_code", "commit", "how", "reason"),
    *(
        "route",
        "to",
        "why",
        "note",
        "failing_command",
        "supervision.command",
        "conversation.client",
        "conversation.transcript",
    ),
)
_LABELLED = ("started", "done", "count", "work.changed", "forced_restarts")


def event_line(event: LoggedEvent) -> str:
    parts = [str(value) for path in _TELLING if (value := _find(event.data, path)) is not None]
    for path in _LABELLED:
        value = _find(event.data, path)
        if value:
            parts.append(f"{path.replace('.', ' ')}: {', '.join(value) if isinstance(value, list) else value}")
    if event.actor.kind in ("person", "outside"):
        parts.append(f"by {event.actor.describe()}")
    return " · ".join(clip(" ".join(part.split()), 200) for part in parts)


def _find(data: Any, path: str) -> Any:
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data
