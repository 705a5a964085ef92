"""The watcher's life as a process: single, silent, and gone when idle."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock

from safepark.engine import Engine, open_engine
from safepark.errors import Refusal
from safepark.home.locks import try_lock
from safepark.host.processes.commands import cap_logs
from safepark.host.watcher_launch import answer_about_folders, record_path, running_watcher, write_record
from safepark.records.views import silent_hosts
from safepark.store.feed import Listener
from safepark.store.hosts import HEARTBEAT, report_alive
from safepark.watcher.notify import announce_silent_hosts
from safepark.watcher.watcher import Watcher, make_room_for_lanes

logger = logging.getLogger(__name__)
IDLE_SECONDS = 5
_LOCK_WAIT_SECONDS = 5
_CAP_LOGS_SECONDS = 5
# The wall clock is read at least this often, since sleeps do not count time spent in suspend.
_LONGEST_SLEEP = 2
# News comes in bursts, and one look serves them all. Meanwhile a blocked wait has the processor to itself.
_GATHER_SECONDS = 0.02


async def run_daemon(stay: bool = False) -> None:
    """With `stay`, as under a service manager, it waits its turn and never leaves for being idle."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    make_room_for_lanes()
    async with open_engine(watcher=False) as engine:
        while True:
            lock = await _take_turn(engine, stay)
            if lock is None:
                return
            chores = [
                asyncio.create_task(each(engine)) for each in (_keep_logs_capped, _answer_doctor, _look_out_for_hosts)
            ]
            try:
                await _serve(engine, stay, Path(lock.lock_file))
                return
            except _HomeReplaced:
                if not await _comes_back(engine.home):
                    return
            finally:
                for chore in chores:
                    chore.cancel()
                lock.release()


async def _keep_logs_capped(engine: Engine) -> None:
    while True:
        await asyncio.to_thread(cap_logs, engine.home)
        await asyncio.sleep(_CAP_LOGS_SECONDS)


async def _answer_doctor(engine: Engine) -> None:
    while True:
        with suppress(OSError):
            await asyncio.to_thread(answer_about_folders, engine.home, engine.host)
        await asyncio.sleep(_LONGEST_SLEEP)


async def _look_out_for_hosts(engine: Engine) -> None:
    """After an outage of the database all seem silent, so they first get the time to report."""
    has_answered = True
    while engine.database.shared:
        try:
            await (announce_silent_hosts(engine) if has_answered else silent_hosts(engine))
            has_answered = True
        except Refusal:
            has_answered = False
        await asyncio.sleep(2 * HEARTBEAT.total_seconds())


class _HomeReplaced(Exception):
    """The home was removed, or put back from a backup, and the lock that keeps the watcher single went with it."""


async def _take_turn(engine: Engine, stay: bool) -> BaseFileLock | None:
    give_up = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        lock = try_lock(engine.home, f"watcher-{engine.host}")
        if lock or (time.monotonic() > give_up and not stay):
            return lock
        await asyncio.sleep(1 if stay else 0.05)


async def _comes_back(home: Path) -> bool:
    await asyncio.sleep(IDLE_SECONDS)
    return home.is_dir()


def _require_same(lock_file: Path, locked: os.stat_result) -> None:
    if not (lock_file.exists() and os.path.samestat(lock_file.stat(), locked)):
        raise _HomeReplaced


async def _serve(engine: Engine, stay: bool, lock_file: Path) -> None:
    watcher, locked = Watcher(engine), lock_file.stat()
    busy_at, heartbeat_at = time.monotonic(), float("-inf")
    write_record(engine.home, engine.host, os.getpid())
    with engine.log.feed.listen(poll_seconds=0.25) as listener:
        while True:
            _require_same(lock_file, locked)
            next_due: float | None = time.time() + _LONGEST_SLEEP
            try:
                if engine.database.shared and time.monotonic() - heartbeat_at > HEARTBEAT.total_seconds():
                    await report_alive(engine.database, engine.host, engine.clock.now(), None)
                    heartbeat_at = time.monotonic()
                next_due = await watcher.start_due(lambda: listener.tell(None))
                if next_due is not None or watcher.busy or await engine.needs_a_watcher():
                    busy_at = time.monotonic()
                elif not stay and time.monotonic() - busy_at > IDLE_SECONDS and await _may_leave(engine):
                    return
            except Refusal as refusal:
                logger.warning("%s", refusal.message)
                if not refusal.details.get("retryable"):
                    return
            if running_watcher(engine.home, engine.host) is None:
                write_record(engine.home, engine.host, os.getpid())
            await _await_news(listener, _sleep_until(next_due, engine))


async def _await_news(listener: Listener, at_most: float) -> None:
    if await listener.changes(at_most):
        await asyncio.sleep(_GATHER_SECONDS)


def _sleep_until(next_due: float | None, engine: Engine) -> float:
    if next_due is None:
        return _LONGEST_SLEEP
    return max(0.02, min(next_due - engine.clock.now().timestamp(), _LONGEST_SLEEP))


async def _may_leave(engine: Engine) -> bool:
    # The record goes first: whoever adds a watch after our last look then finds no watcher, and starts one.
    with suppress(FileNotFoundError):
        record_path(engine.home, engine.host).unlink()
    return not await engine.needs_a_watcher()
