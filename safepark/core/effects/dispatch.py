"""The function that each kind of event registers its effect with."""

from functools import singledispatch

from safepark.core.events import Event
from safepark.core.logged import LoggedEvent
from safepark.core.model import Run


@singledispatch
def take_effect(event: Event, run: Run, logged: LoggedEvent) -> None:
    """An event with no function of its own is only on record."""
