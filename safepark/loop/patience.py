"""A supervisor waits for many things, and stops waiting once it is told to stop."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from safepark.errors import Refusal
from safepark.host.processes.commands import is_shutting_down
from safepark.host.processes.job import is_stop

PASSING = ("store_unavailable", "bad_settings")  # A loop waits for these to be mended.
_RETRY_SECONDS = 5
_Result = TypeVar("_Result")


class Patience:
    def __init__(self) -> None:
        self._signal: int | None = None
        self._told = asyncio.Event()

    def hear(self, number: int) -> None:
        if is_stop(number):
            self._signal = number
            self._told.set()

    @property
    def was_told_to_stop(self) -> bool:
        return self._told.is_set()

    async def is_left_to_watcher(self) -> bool:
        """Neither a terminal that hangs up nor a machine that goes down is a person's wish to stop."""
        if self._signal == getattr(signal, "SIGHUP", 0):
            return True
        return self._signal == signal.SIGTERM and await is_shutting_down()

    async def unless_stopped(self, work: Awaitable[_Result], seconds: float | None = None) -> _Result | None:
        task, told = asyncio.ensure_future(work), asyncio.ensure_future(self._told.wait())
        await asyncio.wait([task, told], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        task.cancel()
        told.cancel()
        with suppress(asyncio.CancelledError):
            return await task
        return None

    async def until_it_works(self, work: Callable[[], Awaitable[_Result]], say: Callable[[str], None]) -> _Result:
        while True:
            try:
                return await work()
            except Refusal as refusal:
                if refusal.code not in PASSING or self.was_told_to_stop:
                    raise
                say(f"It cannot go on for now: {refusal.message}")
                await self.unless_stopped(asyncio.sleep(_RETRY_SECONDS))
