"""Learning that a run has changed, in this process or another. It costs nothing while nobody listens."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from safepark.store.database import Database


class Listener:
    def __init__(self) -> None:
        self._changed: set[str | None] = set()
        self._news = asyncio.Event()

    def tell(self, run_id: str | None) -> None:
        self._changed.add(run_id)
        self._news.set()

    async def changes(self, timeout: float | None) -> set[str | None]:
        """The runs changed since the last call, with None for "any may have"; empty after the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._news.wait()
        self._news.clear()
        changed, self._changed = self._changed, set()
        return changed


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: dict[str | None, set[Listener]] = {}
        self._following: asyncio.Task[None] | None = None

    @contextmanager
    def listen(self, run_id: str | None = None, poll_seconds: float = 0.02) -> Iterator[Listener]:
        """Listen first and read the run second, and no change is missed."""
        listener = Listener()
        self._listeners.setdefault(run_id, set()).add(listener)
        if self._following is None or self._following.done():
            self._following = asyncio.create_task(self._database.follow(self.announce, poll_seconds))
        try:
            yield listener
        finally:
            self._listeners[run_id].discard(listener)
            if not self._listeners[run_id]:
                del self._listeners[run_id]
            # Not at once: the news must go out first, and another wait often follows.
            asyncio.get_running_loop().call_later(1, self._stop_if_unheard)

    def announce(self, run_id: str | None) -> None:
        for key in [run_id, None] if run_id else self._listeners:
            for listener in self._listeners.get(key, ()):
                listener.tell(run_id)

    def _stop_if_unheard(self) -> None:
        if not self._listeners:
            self.stop()

    def stop(self) -> None:
        if self._following:
            self._following.cancel()
            self._following = None
