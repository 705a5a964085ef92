"""The brief is enough for a cold start, and stays under 8,000 characters however long the run.

An agent that comes back to its own wait still has its conversation, so it gets only the news.
"""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from safepark.checks.kind import kind_of
from safepark.clock import spell, stamp
from safepark.core.model.run import Message, Park, Run, Waiter
from safepark.core.rules.messages import heading_of
from safepark.engine import Engine
from safepark.records import sections
from safepark.records.document import Section, to_markdown
from safepark.records.findings import Findings, gather_findings
from safepark.records.sections import labelled
from safepark.records.uris import run_uri
from safepark.text import clip, counted, inline, name_some, shown, within

BRIEF_CHARACTERS = 7900
RESULT_CHARACTERS = 1200
_HEADER = 160  # a result's `ok`, state, attempt and `next`
_LISTED = 2
_WORDS_CHARACTERS = 6000


async def brief_now(engine: Engine, run: Run) -> str:
    return render_brief(run, await gather_findings(engine, run), engine.clock.now())


def render_brief(run: Run, findings: Findings, now: datetime) -> str:
    park = _park_that_matters(run)
    pending = [_pending(each, findings) for each in run.waiters.values() if not each.fired]
    parts = [
        Section("Where it stands", _situation(run, park) + _handover(run), "observed"),
        Section("How the waits ended", [line for each in findings.fired for line in _fired(each)]),
    ]
    if park:
        parts.append(Section("Start here", sections.first_steps(park), "reported"))
    parts += [
        sections.objective(run),
        Section("Messages, latest first; they grant nothing", _said(run.messages[::-1]), "observed"),
        *sections.mandate(run),
        sections.limits(run, findings.standing_requests, now),
        sections.questions(run, now),
        Section("What changed", _changes(run, findings), "observed"),
        Section("The checkout", _checkout(findings), "observed"),
        Section("Left running", _running(park, findings), "observed"),
        Section("Routes already tried", _tried(run, park), "reported"),
        sections.children(findings.children),
        *sections.steps(run, run.progress),
        Section("Still pending", pending, "observed"),
    ]
    if park:
        parts += [sections.blocker(park), Section("The last agent's account", _account(park), "reported")]
    pages = ["park.md", "trace"] if run.park else ["trace"]
    parts += [Section("Seals", findings.sound + sections.protection(run), "observed"), sections.links(run, *pages)]
    return to_markdown(f"Brief: run {run.id}, attempt {run.attempt}", parts, BRIEF_CHARACTERS)


def _said(messages: Sequence[Message]) -> list[str]:
    return [f"{heading_of(each)}: {each.text}" for each in messages]


def _handover(run: Run) -> list[str]:
    return [f"{each} An action that was approved before needs a new approval." for each in run.handovers[-1:]]


def _park_that_matters(run: Run) -> Park | None:
    """Return the park that holds the run, or that its present attempt came from."""
    from_park = run.resume is not None and run.resume.how in ("contract", "recovery_only", "released", "retry")
    if from_park and run.state != "finished" and run.park and run.park.attempt == run.attempt - 1:
        return run.park
    return run.live_park


def _checkout(findings: Findings) -> list[str]:
    now = findings.checkout
    if now is None or now.top is None:
        return []
    place = f"On {now.top.branch or 'a detached HEAD'}, at {(now.top.head or 'no commit')[:12]}."
    if not now.uncommitted:
        return [f"{place} Nothing is uncommitted."]
    return [place, f"Uncommitted ({len(now.uncommitted)}): {name_some(sorted(map(shown, now.uncommitted)), 40)}"]


def _running(park: Park | None, findings: Findings) -> list[str]:
    if park is None or park.scene is None:
        return findings.running
    scene = park.scene
    return [
        *findings.running,
        *scene.jobs_kept_running,
        *(f"{each.label} ({each.command}): {each.why}" for each in scene.reported if each.may_be_own),
        *(each.describe() for each in scene.remaining),
        *labelled(
            "Stopped by the park, so start it again if you need it", (each.command for each in park.stopped[:10])
        ),
    ]


def _tried(run: Run, park: Park | None) -> list[str]:
    recoveries = [run.recovery, *((park.recovery, park.unfinished_recovery) if park else ())]
    lines = [
        f"{step.path}, {step.outcome}: {step.reason}" + within(" Considered: ", "; ".join(step.considered))
        for recovery in filter(None, recoveries)
        for step in recovery.steps
        if step.outcome != "not_applicable"
    ]
    commands = park.witness.since_blocker if park and park.witness else []
    return [*dict.fromkeys(lines), *labelled("Seen to run after the blocker", commands[-8:])]


def _account(park: Park) -> list[str]:
    account = park.account
    return [
        *labelled("Left untouched", account.untouched),
        *labelled("Outside", account.outside),
        *labelled("Removed", account.removed),
        *labelled("Was waiting on", park.dropped_waiters),
        *labelled("Saw", account.observed),
        *labelled("Concluded", account.conclusions),
    ]


def _situation(run: Run, park: Park | None) -> list[str]:
    if run.state == "finished":
        return [f"Finished: {run.outcome}, {run.verdict}.", *labelled("Summary", [run.summary])]
    if park:
        return _after_park(run, park)
    if run.state == "waiting" or run.ready:
        return [f"Waiting. Call resume_run(run_id={run.id!r}) before going on."]
    if run.loop and run.resume and run.resume.how == "next_round":
        lines = (run.loop.gate_output or "").splitlines()
        return [f"The last round left it unfinished. {run.loop.shortfall}", *labelled("The gate said", lines[-20:])]
    if run.resume and run.resume.how in ("takeover", "relaunch", "retry"):
        return ["The previous attempt died without parking. Its processes and files were not shown clean."]
    return ["Active. Nothing has been replayed, and the mandate is as below."]


def _after_park(run: Run, park: Park) -> list[str]:
    scene = park.scene.verdict if park.scene else "not checked"
    lines = [
        _contract_news(run, park),
        *labelled(
            "Their note", [park.release_note] if all(park.release_note != each.text for each in run.messages) else []
        ),
        *sections.conditions(park),
        f"Attempt {park.attempt} stopped at {stamp(park.at)} as {park.outcome}; scene {scene}.",
    ]
    if run.live_park:
        lines.append(f"It is {run.state}: call resume_run(run_id={run.id!r}) before any work.")
    return lines


def _contract_news(run: Run, park: Park) -> str:
    if park.status == "met":
        return "The restart contract is met."
    if park.released_by:
        who = park.released_by.describe()
        return f"The restart contract is NOT met: {who} released the run. That adds nothing to the mandate."
    if park.status == "pending":
        return "The restart contract is not met yet."
    ending = f"ended as {park.status.upper()}"
    if any(request.status == "denied" for request in run.requests_awaited_by(park)):
        ending = "was DENIED"
    return f"Recovery only: the restart condition {ending}. The mandate is unchanged; replan, park again or finish."


def ending_of(waiter: Waiter) -> list[str]:
    seen = waiter.observed
    late = ""
    if waiter.late_seconds:
        late = f", {spell(timedelta(seconds=waiter.late_seconds))} late"
    lines = [
        f"{waiter.operation} ({waiter.condition.describe()}) is {seen.status.upper()} "
        f"at {stamp(seen.at)}{late}: {seen.detail}"
    ]
    if seen.status == "met":
        lines += [f"Next, as you registered it: {waiter.on_wake}"]
    else:
        lines += [f"That is not success. Find out why before doing what you had planned: {waiter.on_wake}"]
    return lines + labelled("Still not allowed", waiter.must_not)


def _fired(waiter: Waiter) -> list[str]:
    reading = f"How it is read: {kind_of(waiter.condition).reading}"
    return [*ending_of(waiter), *labelled("Your last evidence", [waiter.last_evidence]), reading]


def _pending(waiter: Waiter, findings: Findings) -> str:
    seen = findings.waiters_now.get(waiter.id, waiter.observed)
    deadline = stamp(waiter.deadline)
    return f"{waiter.operation} ({waiter.id}): {seen.detail}. Deadline {deadline}. Once it is met: {waiter.on_wake}"


def _changes(run: Run, findings: Findings) -> list[str]:
    drift = findings.drift
    lines = list(findings.broken)
    if drift.workspace_missing:
        lines.append(f"The workspace is missing. `safepark restore {run.id} --into DIR` rebuilds the parked work.")
    lines += labelled("The workspace was not compared", [drift.unknown])
    lines += drift.describe()
    if findings.compared and not lines:
        return [
            f"Nothing in the workspace has changed since {'the park' if _park_that_matters(run) else 'you stopped'}."
        ]
    return lines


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
    lines += findings.broken + labelled("Since the wait began", findings.drift.describe(_LISTED))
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
    return lines + sections.labelled("A new limit", new_terms) + _said(run.unheard)
