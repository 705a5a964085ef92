"""What a person is told of a run, each thing once."""

from typing import Literal, NamedTuple

from safepark.canonical import derived_id
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Run
from safepark.core.rules.needs import Need, needs_of
from safepark.text import clip, within

_ENDING = "ending"


class Announcement(NamedTuple):
    key: str
    kind: Literal["request", "stuck", "failure", "finish"]
    what: str
    command: str = ""


def untold(run: Run, finishes: bool) -> list[Announcement]:
    """Each request, and the most pressing of its other needs."""
    current = [each for each in _current(run) if finishes or each.kind != "finish"]
    stuck = [each for each in current if each.kind == "stuck"]
    return [each for each in current if each.key not in run.told and each not in stuck[1:]]


def lapse_what_is_over(draft: Draft) -> None:
    run = draft.run
    if not (run.notice or run.told):
        return
    keys = {each.key for each in _current(run)}
    over = [each for each in run.told if each.split()[0] not in keys]
    if over or not keys:
        draft.observe(events.NoticeLapsed(keys=over if keys else None))


def is_news(draft: Draft, announcement: Announcement) -> bool:
    """An ending is news only as it happens, or switching notifications on would bring up old runs."""
    return announcement.key != _ENDING or any(isinstance(each.event, events.Ending) for each in draft.events)


def _current(run: Run) -> list[Announcement]:
    return [_of_need(run, need) for need in needs_of(run)] + _of_ending(run)


def _of_need(run: Run, need: Need) -> Announcement:
    if need.action in ("decide", "answer"):
        return Announcement(need.target, "request", need.what, need.command)
    if need.action == "dismiss":
        return Announcement(_ENDING, "failure", need.what, f"safepark report {run.id}")
    # The wording of a need changes with its details, such as what is left running.
    about = need.what if need.action == "check" else (need.target, *_cause_of_standstill(run))
    return Announcement(derived_id("need", run.attempt, need.action, about), "stuck", need.what, need.command)


def _cause_of_standstill(run: Run) -> tuple[object, ...]:
    """One attempt can need the same action for one reason after another."""
    return run.live_park and run.live_park.at, run.wake is not None, bool(run.wake and run.wake.abandoned)


def _of_ending(run: Run) -> list[Announcement]:
    if run.state != "finished" or run.automatic or run.only_for_seal or run.has_failed:
        return []
    summary, command = clip(run.summary or "", 300), f"safepark report {run.id}"
    park = run.park
    if run.outcome == "safe_stop" and park and park.by.kind != "person" and not park.made_final_by:
        return [Announcement(_ENDING, "failure", f"It has stopped for good: {summary}", command)]
    if run.outcome == "succeeded":
        verdict = "It is proven." if run.verdict == "proven" else f"It is not proven{within(': ', run.verdict_reason)}."
        return [Announcement(_ENDING, "finish", f"{verdict} The agent says: {summary}", command)]
    return []
