"""Hearing signals in several places at once, where asyncio allows one handler."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_HEARD = (*_STOPS, "SIGUSR1", "SIGUSR2")
_listeners: list[Callable[[int], None]] = []


def is_stop(number: int) -> bool:
    return signal.Signals(number).name in _STOPS


@contextmanager
def hearing_signals(listener: Callable[[int], None]) -> Iterator[None]:
    """One that is ignored, as under nohup, stays so."""
    loop = asyncio.get_running_loop()
    numbers = []
    if not _listeners and os.name == "posix":
        numbers = [signal.Signals[name] for name in _HEARD if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN]
    for number in numbers:
        loop.add_signal_handler(number, _tell, number)
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
        for number in numbers:
            loop.remove_signal_handler(number)


def _tell(number: int) -> None:
    for listener in _listeners:
        listener(number)
