"""The watcher serves the watches that are due, each in a task of its own.

Probes that can hang have their own lanes, so that nothing else waits behind them.
"""

import asyncio
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from safepark.core.rules.schedule import CLOCK_SKEW, lane_and_duty
from safepark.engine import Engine
from safepark.store.watches import LeasedWatch
from safepark.watcher import handlers
from safepark.watcher.notify import send_notice
from safepark.watcher.wake import deliver_wake

# A probe that has gone on for this long is waiting for its answer, and no longer needs the processor.
_STARTING_SECONDS = 0.1
_STARTING_AT_ONCE = 48
NETWORK_PROBES = 2048
logger = logging.getLogger(__name__)
_WHILE_FULL = 0.05
_AFTER_FAILURE = timedelta(seconds=10)
_HANDLERS: dict[str, Callable[[Engine, LeasedWatch], Awaitable[handlers.NextTurn | None]]] = {
    "waiter": handlers.check_waiter,
    "contract": handlers.check_contract,
    "scene": handlers.finish_park,
    "agent": handlers.monitor_agent,
    "expiry": handlers.expire_requests,
    "errand": handlers.do_host_tasks,
    "wake": deliver_wake,
    "notice": send_notice,
}


@dataclass
class Lane:
    width: int
    starting_at_once: int
    began: dict[object, float] = field(default_factory=dict)
    # One write at a time, or a thousand time-outs would stand before another lane's commit.
    turn_to_write: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def room(self) -> int:
        recently = time.monotonic() - _STARTING_SECONDS
        starting = sum(moment > recently for moment in self.began.values())
        return min(self.width - len(self.began), self.starting_at_once - starting)


def new_lanes() -> dict[str, Lane]:
    return {
        "": Lane(256, 256),
        "network": Lane(min(NETWORK_PROBES, _open_file_limit() // 4), _STARTING_AT_ONCE),
        "program": Lane(64, _STARTING_AT_ONCE),
    }


def make_room_for_lanes() -> None:
    """This is for the watcher's own process.

    Each probe has a socket, and a name that does not resolve holds a thread.
    """
    from concurrent.futures import ThreadPoolExecutor

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(NETWORK_PROBES + 32))
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 4 * NETWORK_PROBES if hard == resource.RLIM_INFINITY else min(hard, 4 * NETWORK_PROBES)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):  # the lane is then narrower
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _open_file_limit() -> int:
    if sys.platform == "win32":
        return 1024
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if soft > 0 else 4 * NETWORK_PROBES


class Watcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._serving: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._lanes = new_lanes()
        self._last_seen: datetime | None = None

    @property
    def busy(self) -> bool:
        return bool(self._serving)

    async def start_due(self, when_done: Callable[[], None] = lambda: None) -> float | None:
        """Returns when the next watch falls due; None if there is none."""
        watches, now = self._engine.watches, self._engine.clock.now()
        if self._last_seen is None:
            await watches.end_leases(now)
            self._last_seen = datetime.fromtimestamp(await watches.latest_moment(), UTC)
        if self._last_seen - now > CLOCK_SKEW:
            await watches.pull_forward(self._last_seen - now)
        self._last_seen = now
        next_due = await watches.next_due()
        if next_due is None or next_due > now.timestamp():
            return next_due
        kinds_by_lane = defaultdict(list)
        for kind in await watches.kinds_due(now):
            kinds_by_lane[lane_and_duty(kind)[0]].append(kind)
        for name, kinds in sorted(kinds_by_lane.items()):
            await self._fill(self._lanes.get(name, self._lanes[""]), kinds, now, when_done)
        next_due = await watches.next_due()
        return next_due and max(next_due, now.timestamp() + _WHILE_FULL)

    async def _fill(self, lane: Lane, kinds: list[str], now: datetime, when_done: Callable[[], None]) -> None:
        room = lane.room
        if room <= 0:
            return
        for watch in await self._engine.watches.lease_due(now, room, kinds):
            key = (watch.watch_id, watch.revision)
            if key not in self._serving:
                lane.began[key] = time.monotonic()
                self._serving[key] = asyncio.create_task(self._serve(watch, lane, when_done))

    async def serve_due(self) -> None:
        """Serve all that is due at the clock's present time, and wait for it."""
        await self.start_due()
        while self._serving:
            await asyncio.gather(*self._serving.values())
            await self.start_due()

    async def _serve(self, watch: LeasedWatch, lane: Lane, when_done: Callable[[], None]) -> None:
        engine = self._engine
        try:
            try:
                turn = await _HANDLERS[lane_and_duty(watch.kind)[1]](engine, watch)
            except Exception as error:  # one bad watch must not end the others
                logger.warning("%s: %r", watch.watch_id, error)
                turn = None
            # A handler that did its job has removed or revised its watch, and this then changes nothing.
            turn = turn or handlers.NextTurn(engine.clock.now() + _AFTER_FAILURE)
            async with lane.turn_to_write:
                await engine.watches.put_off(watch, turn.at, turn.errors, turn.observed)
        except Exception as error:
            logger.warning("%s: %r", watch.watch_id, error)
            self._last_seen = None  # the store is away; take back this lease once it returns
        finally:
            del self._serving[watch.watch_id, watch.revision]
            del lane.began[watch.watch_id, watch.revision]
            when_done()
