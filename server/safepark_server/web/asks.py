"""What a page asks of a person, and what has just been decided."""

from datetime import datetime, timedelta
from typing import NamedTuple

from safepark.canonical import fingerprint
from safepark.core.model.run import Request, Run
from safepark.core.rules.needs import Need, needs_of
from safepark.core.rules.routes import can_be_continued
from safepark.records.confirmations import EFFECT, exact_subject
from safepark.records.night import what_follows_for_a_task
from safepark.text import within

JUST_NOW = timedelta(minutes=10)


class Ask(NamedTuple):
    """With the whole of any request: nobody should approve what they were shown only part of."""

    need: Need | None  # None once it is decided
    request: Request | None = None
    next: str = ""  # what follows from the decision
    can_retry: bool = False
    can_dismiss: bool = False

    @property
    def key(self) -> str:
        """Tells it from the run's other needs, and stays while its details change."""
        assert self.need is not None
        return f"{self.need.action}-{fingerprint(self.need.command or self.need.what)[:8]}"

    @property
    def exact(self) -> list[str]:
        return exact_subject(self.request) if self.request and self.request.kind != "question" else []

    @property
    def effect(self) -> str:
        return EFFECT[self.request.kind].replace("`", "") if self.request else ""


def asks_of(run: Run, now: datetime, night: Run | None = None) -> list[Ask]:
    """A request that was just decided keeps its place, so that no other slides under the pointer."""
    needs = needs_of(run)
    by_request = {each.target: each for each in needs if each.action in ("decide", "answer")}
    asks = [
        Ask(by_request[each.id], each)
        if each.id in by_request
        else Ask(None, each, _what_follows(run, each, night, now))
        for each in run.requests.values()
        if each.id in by_request or _was_just_decided(each, now)
    ]
    for need in (each for each in needs if each not in by_request.values()):
        can_retry = need.action == "retry" or (need.action == "resume" and can_be_continued(run))
        can_dismiss = need.action == "dismiss" or (bool(run.interruption) and not run.wake and need.action != "check")
        asks.append(Ask(need, can_retry=can_retry, can_dismiss=can_dismiss))
    return asks


def _was_just_decided(request: Request, now: datetime) -> bool:
    return request.decided_at is not None and now - request.decided_at < JUST_NOW and not request.of_run


def _what_follows(run: Run, request: Request, night: Run | None, now: datetime) -> str:
    if run.state == "finished":
        return "The run has finished" + ("." if run.verdict == "not_proven" else f", and is {run.verdict}.")
    if night and (follows := what_follows_for_a_task(night, run, now)):
        return follows.replace("`", "")
    told = "The agent may not do this, and must find another way or stop. " * (request in run.denials)
    if run.is_revoked:
        return f"{told}Its agent's token is revoked, so it still needs you."
    if run.wake and run.wake.awaits_host:
        return f"{told}Host {run.host} wakes it, if its settings have a route."
    if run.wake:
        is_woken = run.wake.route and not run.wake.abandoned
        return told + ("safepark is waking it." if is_woken else "Nothing wakes it by itself.")
    if run.live_park:
        pairs = zip(run.live_park.contract.when, run.live_park.checks, strict=True)
        unmet = "; ".join(condition.describe() for condition, seen in pairs if not seen.settled)
        return f"{told}It stays parked{within(', and still awaits ', unmet)}."
    if run.resume and request.decided_at and run.resume.at >= request.decided_at:
        return f"{told}It has heard this, and has gone on."
    return f"{told}It hears this when it next asks, waits or resumes."
