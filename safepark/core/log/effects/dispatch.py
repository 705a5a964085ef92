"""The function that each kind of event registers its effect with."""

from functools import singledispatch

from safepark.core.log.events import Event
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.run import Run


@singledispatch
def take_effect(event: Event, run: Run, logged: LoggedEvent) -> None:
    """An event with no function of its own is only on record."""
