"""Some events follow from a change by themselves, in its transaction. So a signal and its wake cannot come apart."""

from datetime import datetime, timedelta

from safepark.canonical import derived_id
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Run
from safepark.core.rules.needs import is_news, lapse_what_is_over, untold
from safepark.core.rules.requests import expire_overdue
from safepark.core.rules.routes import backoff, route_for
from safepark.core.rules.settle import settle_from_log
from safepark.settings import NotifySettings, Settings

# A blocked wait is the better route, so it gets a head start on the configured one.
HEAD_START = timedelta(seconds=1.5)
_WAKES_WITHOUT_BACKOFF = 3


def react(draft: Draft, settings: Settings, host: str | None = None) -> None:
    """`host` is the one whose settings those are. They say nothing about a run of another."""
    run = draft.run
    if run.state != "finished":
        expire_overdue(draft)
        settle_from_log(draft)
        record_wake(draft, settings, host)
    _keep_notice_current(draft, settings.notify if host in (None, run.host) else None)


def _keep_notice_current(draft: Draft, settings: NotifySettings | None) -> None:
    """With no settings, whatever could be announced is due, and the run's host decides."""
    lapse_what_is_over(draft)
    if settings and not settings.is_on:
        return
    announcements = untold(draft.run, finishes=settings.finishes if settings else True)
    notice, news = draft.run.notice, [each for each in announcements if is_news(draft, each)]
    key = derived_id("notice", [each.key for each in news])
    if news and not (notice and notice.due_at and notice.key == key):
        draft.observe(events.NoticeDue(key=key, due_at=draft.now + HEAD_START))


def record_wake(draft: Draft, settings: Settings, host: str | None = None) -> None:
    run = draft.run
    if not run.ready or run.wake:
        return
    wake = events.WakeRecorded(id=derived_id("wake", run.id, run.seq), reason=_reason(run))
    if host in (None, run.host) or run.running_loop:
        draft.observe(routed(wake, run, settings, draft.now))
    else:
        draft.observe(wake.model_copy(update={"awaits_host": True, "due_at": draft.now + HEAD_START}))


def routed(wake: events.WakeRecorded, run: Run, settings: Settings, now: datetime) -> events.WakeRecorded:
    route, due_at = route_for(run, settings), None
    if route not in (None, "supervisor"):  # a supervisor watches the run itself
        due_at = max(_first_try(run, settings, now), wake.due_at or now)
    return wake.model_copy(update={"route": route, "due_at": due_at})


def _first_try(run: Run, settings: Settings, now: datetime) -> datetime:
    outage = run.standing_outage
    if outage:
        return max(now + HEAD_START, outage.retry_at or now)
    # An agent that is woken, meets the same limit and waits again is slowed down until it reports progress.
    fruitless = run.wakes_since_progress - _WAKES_WITHOUT_BACKOFF
    if fruitless >= 0:
        return now + HEAD_START + backoff(settings, fruitless)
    return now + HEAD_START


def _reason(run: Run) -> str:
    park = run.live_park
    if park:
        if park.released_by:
            return "released"
        return park.status
    return run.fired_waiters[0].observed.status
