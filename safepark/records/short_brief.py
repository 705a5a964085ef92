"""The news for an agent that comes back to its own wait, and still has its conversation."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from safepark.core.model.run import Run
from safepark.records import sections
from safepark.records.brief import ending_of
from safepark.records.findings import Findings
from safepark.records.outline import Section, to_markdown
from safepark.records.uris import run_uri
from safepark.text import clip, counted, inline

RESULT_CHARACTERS = 1200
_HEADER = 160  # a result's `ok`, state, attempt and `next`
_LISTED = 2
_WORDS_CHARACTERS = 6000


def short_news(
    news: dict[str, Any], run: Run, findings: Findings, new_terms: Sequence[str], now: datetime
) -> dict[str, Any]:
    """Only a person's words and new limits may take the result past its limit."""
    news = {**news, "brief": ""}
    if "fired" in news:  # so that it is never the bad news that is cut
        news["fired"] = sorted(news["fired"], key=lambda each: each["status"] == "met")
    for name in {"fired", "pending", "broken"} & news.keys():
        if len(json.dumps(news[name])) > 150 * _LISTED:
            news["omitted"] = news.get("omitted", 0) + len(news[name][_LISTED:])
            news[name] = [_clipped(each) for each in news[name][:_LISTED]]
    room = RESULT_CHARACTERS - _HEADER - len(run.id) - len(json.dumps({**news, "answers": []}))
    budget = room
    brief = _outline(run, findings, budget)
    while len(json.dumps(brief)) > room and budget > 0:
        budget -= 25
        brief = _outline(run, findings, budget)
    words = _words_and_limits(run, findings, new_terms, now)
    return news | {
        "brief": brief + (to_markdown("From a person", [Section("New", words)], _WORDS_CHARACTERS) if words else "")
    }


def _clipped(entry: Any) -> Any:
    if isinstance(entry, dict):
        return {name: _clipped(each) for name, each in entry.items()}
    return clip(entry, 30 if entry.isascii() else 8) if isinstance(entry, str) else entry


def _outline(run: Run, findings: Findings, budget: int) -> str:
    pending = [each.operation for each in run.waiters.values()]
    fired = sorted(findings.fired, key=lambda each: each.observed.status == "met")
    lines = [line for waiter in fired for line in ending_of(waiter)] or ["No wait has ended."]
    lines += findings.broken
    lines += sections.labelled(f"Still pending, {counted(len(pending), 'wait')}", [", ".join(pending)])
    link = f"The rest: {run_uri(run.id, 'brief')}\n"
    title = inline(clip(run.objective, 100 if run.objective.isascii() else 30))
    return to_markdown(title, [Section("What changed", lines)], budget - len(link)) + link


def _words_and_limits(run: Run, findings: Findings, new_terms: Sequence[str], now: datetime) -> list[str]:
    decided = findings.newly_decided(run)
    awaited = {waiter.condition.target for waiter in findings.fired}
    worth_telling = [each for each in decided if each.their_words or each.id not in awaited or each in run.denials]
    elsewhere = [each for each in findings.standing_requests if each.decided_at and each.decided_at > findings.since]
    lines = [sections.outcome_of(each, now) for each in worth_telling if each not in run.denials]
    lines += [sections.not_granted(each, "", now) for each in worth_telling if each in run.denials]
    lines += [sections.not_granted(each, ", another run here", now) for each in elsewhere]
    return lines + sections.labelled("A new limit", new_terms)
