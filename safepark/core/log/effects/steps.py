"""Folding reported steps into a bounded summary."""

from collections.abc import Mapping
from typing import Any

from safepark.canonical import fingerprint
from safepark.core.model.run import DoneStep, Progress
from safepark.text import clip

KEPT_STEPS = 100
_WIDTH = 500


def fold_steps(progress: Progress, reported: Mapping[str, Any]) -> None:
    """A step is in one list only. `remaining` replaces the earlier list, but never hides a step that was begun."""
    done = dict.fromkeys(map(_short, reported.get("done", [])))
    evidence = clip("; ".join(reported.get("evidence", [])), _WIDTH) or None
    newly_started = dict.fromkeys(step for step in map(_short, reported.get("started", [])) if step not in done)
    earlier = {each.step: each.evidence for each in progress.done if each.step in done}

    finished = [each for each in progress.done if each.step not in done and each.step not in newly_started]
    finished += [DoneStep(step=step, evidence=evidence or earlier.get(step)) for step in done]
    started = dict.fromkeys(step for step in progress.started if step not in done) | newly_started
    remaining = progress.remaining
    if "remaining" in reported:
        remaining = list(dict.fromkeys(map(_short, reported["remaining"])))
        progress.omitted.pop("remaining", None)
    remaining = [step for step in remaining if step not in done and step not in started]

    for name, count in (("done", len(finished)), ("started", len(started)), ("remaining", len(remaining))):
        if count > KEPT_STEPS:
            progress.omitted[name] = progress.omitted.get(name, 0) + count - KEPT_STEPS
    progress.done = finished[-KEPT_STEPS:]
    progress.started = list(started)[-KEPT_STEPS:]
    progress.remaining = remaining[:KEPT_STEPS]


def _short(step: str) -> str:
    if len(step) <= _WIDTH:
        return step
    return f"{clip(step, _WIDTH)} #{fingerprint(step)[:6]}"
