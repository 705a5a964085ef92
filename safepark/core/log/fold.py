"""A run's state is a pure fold of its events."""

from collections.abc import Iterable

from safepark.core.log import events
from safepark.core.log.effects import take_effect
from safepark.core.log.logged import LoggedEvent
from safepark.core.log.states import TRANSITIONS, require
from safepark.core.model.run import Progress, Run


def apply(run: Run | None, event: LoggedEvent) -> Run:
    """Return the run after the event. It is changed in place: callers own the copy that they pass."""
    happened = event.event
    if run is None:
        run = _start(happened, event)
    else:
        require(run, type(happened))
        take_effect(happened, run, event)
        run.state = TRANSITIONS[type(happened)].leads_to or run.state
    run.seq = event.seq
    run.head = event.hash
    run.attempt = event.attempt
    if not (run.dismissed_by and run.keeps_date and isinstance(happened, events.Dismissed | events.NoticeLapsed)):
        run.updated_at = event.at  # That a person has seen an old failure is no news of it.
    if run.wake and not run.ready:
        run.wake = None
    return run


def replay(events: Iterable[LoggedEvent], run: Run | None = None) -> Run | None:
    for event in events:
        run = apply(run, event)
    return run


def _start(event: events.Event, logged: LoggedEvent) -> Run:
    assert isinstance(event, events.RunStarted), "a log begins with run_started"
    fields = {"progress": Progress(), **event.stored_data()}
    return Run(id=logged.run_id, created_at=logged.at, updated_at=logged.at, **fields)
