"""This module puts a run, or one of its events, into the few plain words that people read."""

import asyncio
import os
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.log.logged import LoggedEvent
from safepark.core.log.states import WORKING
from safepark.core.model.conditions import Pinned
from safepark.core.model.run import Owner, Run
from safepark.core.model.scene import ChangeSummary
from safepark.core.model.spending import Spent, dollars
from safepark.core.rules.needs import needs_of
from safepark.core.rules.standing import Standing, standing_of
from safepark.engine import Engine
from safepark.home.notes import session_of
from safepark.host.files.git import Git, top_of
from safepark.records.evidence import in_a_few_words
from safepark.text import clip, counted, name_some, shown, within

_STANDINGS: dict[Standing, str] = {
    "working": "working",
    "waiting": "waiting",
    "parked": "parked",
    "interrupted": "interrupted",
    "proven": "proven",
    "unbroken": "unbroken",
    "unproven": "done, not proven",
    "failed": "failed",
    "ended": "aborted",
}
_OUTAGES = {
    "limit": "the end of a usage limit",
    "outage": "its next try of a model API that is overloaded or out of reach",
    "sign_in": "a new sign-in",
    "at_once": "its next try of a command that has failed at once",
}
_OUTCOMES = {"timed_out": "out of time", "safe_stop": "stopped for good"}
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
    *(
        "text",
        "last_words",
        "successor",
        "away.why",
        "kind",
        "problem",
        "route",
        "to",
        "why",
        "outage.evidence",
        "note",
        "failing_command",
        "supervision.command",
    ),
    *("task.title", "task.branch", "cause", "landing.commit", "base"),
    *("work.occasion", "conversation.client", "conversation.transcript"),
)
_LABELLED = (
    "number",
    "conflicts",
    "mandate",
    "done_when",
    "started",
    "done",
    "count",
    "work.changed",
    "forced_restarts",
)


def standing_now(engine: Engine, run: Run) -> Standing:
    """An agent's death is on record only a moment later."""
    return "interrupted" if engine.workspace_of(run).is_interrupted() else standing_of(run)


def standing_in_words(run: Run, standing: Standing) -> str:
    if run.state == "stopping":
        return "stopping"
    return _OUTCOMES.get(run.outcome or "") or _STANDINGS[standing]


def repository_name(path: str | None) -> str:
    return os.path.basename(path or "").removesuffix(".git")


def is_at_work(run: Run) -> bool:
    """Say whether its workspace is still its own. Once it has stopped, others may work there."""
    return run.state in WORKING and not (run.interruption or run.workspace_problem)


async def branch_now(engine: Engine, run: Run) -> str | None:
    folder = engine.workspace_of(run).folder
    if folder and is_at_work(run) and top_of(folder):
        branch = await asyncio.to_thread(Git(folder).branch)
        return branch and shown(branch)
    return run.latest_branch


def where(repository: str | None, branch: str | None) -> str:
    return repository_name(repository) + within(" on ", branch)


def size_of_the_work(changes: ChangeSummary | None, with_commits: bool = True) -> str:
    if changes is None:
        return ""
    commits = within("", with_commits and changes.commit_count and counted(changes.commit_count, "commit"), ", ")
    if not changes.file_count:
        return f"{commits}no file changed"
    lines = (
        f" ({'up to ' * changes.counts_older_lines}+{changes.insertions} -{changes.deletions})"
        if changes.insertions or changes.deletions
        else ""
    )
    uncounted = within(
        ", not counting the lines of ",
        changes.uncompared and counted(changes.uncompared, "file"),
        " too large to compare",
    )
    return f"{commits}{counted(changes.file_count, 'file')} changed{lines}{uncounted}"


def credentials_in(paths: Sequence[str] | None) -> str:
    return within("It seems to add a credential, which is masked only here, to: ", name_some(paths or [], 10), ".")


def awaited_by(run: Run) -> list[str]:
    """Say what it still waits for, and why."""
    park = run.live_park
    if park is None:
        return [_awaited(run, each.condition, each.operation) for each in run.waiters.values() if not each.fired]
    pairs = zip(park.contract.when, park.checks, strict=True)
    return [_awaited(run, each, None) for each, seen in pairs if not (seen.settled or run.ready)]


def _awaited(run: Run, condition: Pinned, operation: str | None) -> str:
    kind, outage = condition.spec.kind, run.standing_outage
    if kind == "decision":
        return f"a decision on \u201c{clip(run.requests[condition.target].question, 120)}\u201d"
    if kind == "time" and outage and condition.at:
        return f"{_OUTAGES[outage.kind]}, at {stamp(condition.at)}"
    if kind == "time" and condition.at:
        return f"{operation or condition.spec.reason or 'its time'}, at {stamp(condition.at)}"
    if kind == "signal":
        why = operation or (run.live_park and run.live_park.recovery.blocker.summary)
        return f"the signal {condition.target} ({clip(why or '', 120)})"
    return operation or condition.describe()


def status_line(run: Run) -> str:
    if run.state == "finished":
        unsaved = within(" Its work is not saved: ", run.unsaved, ".")
        why = (
            in_a_few_words(list(run.proofs.values())) if run.verdict == "proven" else run.proofs and run.verdict_reason
        )
        return f"{run.id} is finished ({run.outcome}, {run.verdict}){within(': ', why)}.{unsaved}"
    line = f"{run.id} is {run.state}, in attempt {run.attempt}."
    awaited = [each.operation for each in run.waiters.values()]
    if run.live_park:
        line += f" {clip(run.live_park.recovery.blocker.summary, 200).rstrip('.')}."
        awaited = awaited_by(run)
    elif run.loop and run.resume and run.resume.how == "next_round":
        line += within(" Before it: ", run.loop.shortfall)
    if run.loop and run.loop.ended and awaited:
        line, awaited = f"{line} {run.loop.ended}", []
    line += within(" It awaits ", clip("; ".join(awaited), 200), ".")
    return line + "".join(within(" It needs you: ", need.command or need.what) for need in needs_of(run)[:1])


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


def recovery_in_words(recovery: events.RecoveryTaken, program: str | None = None) -> str:
    done = {
        "replan": "A new conversation takes it up (replan).",
        "reauthorize": "A person is asked (reauthorize).",
        "reroute": f"It is handed to {os.path.basename(program or 'another agent')} (reroute).",
    }
    return f"{done[recovery.path]} {clip(recovery.why, 200)}"


def live_status(run: Run, now: datetime, doing: str | None) -> str:
    """Say in one line how a loop stands."""
    loop, counts = run.loop, [each.counts for each in run.proofs.values()]
    failing, tests = (sum(each.get(name, 0) for each in counts) for name in ("blamed", "tests"))
    awaited: list[tuple[Pinned, datetime | None]] = [
        (each.condition, each.deadline) for each in run.waiters.values() if not each.fired
    ]
    if run.live_park:
        awaited = [(each, run.live_park.contract.deadline) for each in run.live_park.contract.when]
    if awaited and run.state != "active":
        condition, deadline = awaited[0]
        what = "its model API" if run.standing_outage else clip(condition.describe(), 60)
        until = condition.at or deadline
        doing = f"waits for {what}" + (f" until {_clock_time(until, now)}" if until else "")
    facts = [
        run.id,
        f"round {min(loop.rounds + 1, loop.max_attempts)} of {loop.max_attempts}" if loop else "",
        within("", tests and f"{failing} of {tests}", " tests fail"),
        (run.spent.describe() or "nothing spent yet")
        + within(", cap ", loop and loop.max_cost and dollars(loop.max_cost)),
        doing or ("works" if run.state == "active" else run.state),
    ]
    return " \u00b7 ".join(filter(None, facts))


def night_status(run: Run, spent: Spent, at_work: Sequence[tuple[Run, str | None]], now: datetime) -> str:
    """Say in one line how a night stands, with what each task that has a turn is doing."""
    assert run.night is not None and run.loop is not None
    loop, back_at = run.loop, [each.until for each in run.loop.away if each.until and each.until > now]
    facts = [
        f"{run.id}: {len(run.night.landed)} of {len(run.night.tasks)} landed",
        *(
            f"task {each.task.number}, round {each.loop.rounds + 1}: {doing or 'works'}"
            for each, doing in at_work
            if each.task and each.loop
        ),
        "" if at_work else f"waits{within(' for its model API until ', back_at and _clock_time(min(back_at), now))}",
        (spent.describe() or "nothing spent yet") + within(", cap ", loop.max_cost and dollars(loop.max_cost)),
    ]
    return " \u00b7 ".join(filter(None, facts))


def _clock_time(moment: datetime, now: datetime) -> str:
    return (
        f"{moment.astimezone():%H:%M}" if moment - now < timedelta(hours=20) else f"{moment.astimezone():%b %d %H:%M}"
    )


def when_it_is_told(engine: Engine, run: Run) -> str:
    if run.night:
        return "Each of its tasks gets that, now or when it begins."
    if run.state != "active" or run.interruption:
        return "Its agent gets that when it goes on."
    has_hooks = run.conversation and (session_of(engine.home, run.conversation.id).client or not engine.is_host_of(run))
    if has_hooks:
        return "Its agent gets that with its next tool result."
    when = "with its next round" if run.loop else "only if it calls resume_run or finish_run"
    return f"No hook of its agent's is known, so it gets that {when}."
