"""These rules say what a run needs from a person, and what that person has yet to be told.

The most pressing need comes first, and each has the one action that would unblock it.
"""

import shlex
from datetime import timedelta
from typing import Literal, NamedTuple

from safepark.canonical import derived_id
from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.loop import Loop
from safepark.core.model.run import Park, Request, Run, Wake
from safepark.core.rules.requests import waiters_for
from safepark.core.rules.rounds import ANOTHER_AGENT, free_agents, held_back_until
from safepark.core.rules.routes import can_be_continued
from safepark.text import clip, name_some, within

_NEWS = {
    "failed": "What it waited for has failed. The agent must hear that",
    "expired": "Its wait has run out. The agent must hear that",
    "needs_input": "What it waits for needs the agent",
    "ambiguous": "What it waits for cannot be checked. The agent must hear that",
}
_ENDING = "ending"
_OUTAGE = "outage"
_LONG_OUTAGE = 8  # With the default backoff, that takes 20 minutes.
_LONG_LIMIT = timedelta(hours=12)


class Need(NamedTuple):
    action: Literal[
        "decide", "answer", "signal", "seal", "accept", "retry", "release", "resume", "hand", "check", "dismiss"
    ]
    what: str
    command: str
    target: str = ""  # the request or signal, or a retry's options


def needs_of(run: Run) -> list[Need]:
    if run.successor:
        return []
    if run.state == "finished":
        unproven = run.requests_with("pending") if run.can_still_be_proven else []
        return [_of_request(each) for each in unproven if each.kind == "change"] + _of_failure(run)
    needs = [_of_request(each) for each in run.requests_with("pending")]
    if run.question:
        needs.append(Need("check", run.question, ""))
    if run.live_park:
        needs += _of_park(run, run.live_park)
    needs += _to_go_on(run) + _of_a_long_outage(run)
    if run.unsaved and not any(run.unsaved in need.what for need in needs):
        needs.append(Need("check", f"Its work is not saved: {run.unsaved}.", ""))
    is_asking = run.loop and any(each.kind == "change" for each in run.requests_with("pending"))  # That restarts it.
    if is_asking or run.left_to or any(task.kind == "retry" for task in run.errands):
        needs = [need for need in needs if need.action != "retry"]
    for operation, plan in run.follow_ups.items():
        if plan.manual_check:
            what = f"Follow-ups on {operation} have stopped. Check by hand: {clip(plan.manual_check, 500)}"
            needs.append(Need("check", what, ""))
    return needs


def _of_failure(run: Run) -> list[Need]:
    """A sub-agent that was cut off is its parent's news."""
    if not run.has_failed or run.dismissed_by or run.automatic:
        return []
    ending = "It failed" if run.outcome == "failed" else "It ran out of time"
    return [Need("dismiss", f"{ending}: {clip(run.summary or '', 300)}{run.how_it_left}", f"safepark dismiss {run.id}")]


def _of_request(request: Request) -> Need:
    if request.kind == "question":
        choices = within(" (", " / ".join(request.choices), ")")
        return Need("answer", request.question + choices, f"safepark answer {request.id} TEXT", request.id)
    return Need("decide", request.question, f"safepark approve {request.id}", request.id)


def _to_go_on(run: Run) -> list[Need]:
    """Return the needs of a run that nobody works on, and that nothing will wake."""
    wake, park = run.wake, run.live_park
    if run.is_revoked and run.owner and not run.dismissed_by:
        again = "Make a new one under that name, or hand" if run.agent == run.owner.name else "Hand"
        what = f"The token of {run.owner.describe()} is revoked. {again} the run to another agent."
        return [Need("hand", what, f"safepark hand {run.id} AGENT")]
    if run.loop and run.loop.ended and run.is_supervised and (run.ready or not park or park.contract.when):
        return [_retry(run, f"{run.loop.ended} Nothing will continue it by itself.")]
    if wake and (run.state != "active" or run.interruption):
        return _of_wake(run, wake)
    if not run.interruption or run.waiters or run.dismissed_by:
        return []
    what = run.interruption + within(" It left running: ", name_some(run.left_running, 3), ".")
    if run.supervision or can_be_continued(run):
        return [_retry(run, what)]
    return [Need("resume", f"{what} Have an agent call resume_run.", f"safepark show {run.id}")]


def _of_wake(run: Run, wake: Wake) -> list[Need]:
    news = _news_of(run, wake)
    if wake.obstacle and not wake.abandoned:
        return [Need("check", f"{news}, but {wake.obstacle}.", "")]
    if (wake.route or wake.awaits_host) and not wake.abandoned:
        return []
    what = f"{news}, but {wake.abandoned or 'no wake route is set'}."
    if run.supervision or (can_be_continued(run) and (run.outage or wake.abandoned)):
        return [_retry(run, what)]
    return [Need("resume", f"{what} Have an agent call resume_run.", f"safepark wait {run.id}")]


def _news_of(run: Run, wake: Wake) -> str:
    awaited = run.requests_awaited_by(run.live_park) if run.live_park else []
    awaited += [each for each in run.requests.values() if waiters_for(run, each)]
    refused = [each for each in awaited if each.status in ("denied", "revoked") and each.decided_by]
    if wake.reason == "failed" and refused:
        return f"Its request was {refused[0].describe_status(wake.at)}. The agent must hear that, to find another way"
    return _NEWS.get(wake.reason) or f"It can go on ({wake.reason.replace('_', ' ')})"


def _retry(run: Run, what: str) -> Need:
    """Its `target` has the options that would change something."""
    way_on = run.loop.way_on if run.loop and run.loop.ended else None
    is_its_own = run.live_park and run.live_park.by.kind in ("agent", "person")
    left = "" if is_its_own else run.how_it_left
    return Need("retry", what + left, f"safepark retry {run.id}{within(' ', way_on)}", way_on or "")


def _of_a_long_outage(run: Run) -> list[Need]:
    """Its loop goes on trying, but a person could do better."""
    outage, command = run.outage, f"safepark retry {run.id} {ANOTHER_AGENT}"
    if run.night and run.running_loop:
        return _of_a_nights_limit(run, run.running_loop, command)
    if not (run.running_loop and outage and outage.retry_at and outage.count):
        return []
    if not run.task and held_back_until(run, run.updated_at) and outage.retry_at - outage.at > _LONG_LIMIT:
        what = f"{outage.evidence} It goes on at {stamp(outage.retry_at)}, unless you hand it to another agent."
        return [Need("retry", what, command, ANOTHER_AGENT)]
    if outage.kind == "outage" and (outage.keeps_trying or outage.count >= _LONG_OUTAGE):
        return [Need("check", f"{outage.evidence} It keeps trying.", "", _OUTAGE)]
    return []


def _of_a_nights_limit(run: Run, loop: Loop, command: str) -> list[Need]:
    until = min((each.until for each in loop.away if each.until), default=None)
    if until is None or free_agents(loop, run.updated_at) or until - run.updated_at <= _LONG_LIMIT:
        return []
    what = f"{loop.away[-1].why} It goes on at {stamp(until)}, unless you hand it to another agent."
    return [Need("retry", what, command, ANOTHER_AGENT)]


def _of_park(run: Run, park: Park) -> list[Need]:
    needs = []
    if run.state == "stopping" and park.scene:
        found = name_some([each.describe() for each in park.scene.remaining], 2)
        needs.append(
            Need(
                "accept",
                f"The scene is not clean: {found}. Stop that, or accept it.",
                f"safepark park {run.id} --accept-unclean",
            )
        )
    if run.ready or park.contract.final:
        return needs
    summary = clip(park.recovery.blocker.summary, 300)
    if not park.contract.when:
        what = f"{summary} Only a person can restart it."
        if run.supervision or run.loop or (can_be_continued(run) and (run.standing_outage or run.is_supervised)):
            needs.append(_retry(run, what))
        else:
            needs.append(Need("release", what, f"safepark release {run.id}"))
    for condition, seen in zip(park.contract.when, park.checks, strict=True):
        target = shlex.quote(condition.target)
        if condition.spec.kind == "signal" and condition.target not in run.signals:
            what = f"Send the signal {target} once this is resolved: {summary}"
            needs.append(Need("signal", what, f"safepark signal {run.id} {target}", condition.target))
        elif condition.spec.kind == "seal" and not seen.settled:
            command = f"safepark seal {target} --gate {shlex.quote(condition.spec.gate or '')} --run {run.id}"
            needs.append(Need("seal", f"{condition.target} needs a fresh seal.", command))
    return needs


class Announcement(NamedTuple):
    key: str
    kind: Literal["request", "stuck", "failure", "finish"]
    what: str
    command: str = ""


def untold(run: Run, finishes: bool) -> list[Announcement]:
    """Return each request, and the most pressing of its other needs."""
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
    if need.target == _OUTAGE and need.action == "check":  # It lasts through many attempts.
        return Announcement(_OUTAGE, "stuck", need.what)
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
    if run.night and run.outcome == "succeeded":
        return [Announcement(_ENDING, "finish", summary, command)]
    if run.outcome == "succeeded" and not (run.task and run.task.commit):
        verdict = f"It is {run.verdict.replace('_', ' ')}{within(': ', run.verdict_reason)}."
        return [Announcement(_ENDING, "finish", f"{verdict} The agent says: {summary}", command)]
    return []
