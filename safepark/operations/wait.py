"""Blocking until a run has news. A wait that times out or is cancelled changes nothing."""

import time

from safepark.core.model.run import Run
from safepark.core.rules.routes import can_hand_over, hand_over
from safepark.engine import Engine
from safepark.errors import Refusal

_LOOK_AGAIN_SECONDS = 5


def has_news(run: Run, since: float) -> bool:
    resumed_meanwhile = run.resume is not None and run.resume.at.timestamp() > since and run.resume.how != "relaunch"
    return run.ready or run.state == "finished" or (run.state == "active" and resumed_meanwhile)


async def wait_for_news(engine: Engine, run_id: str, timeout: float | None) -> tuple[Run, bool]:
    since = engine.clock.now().timestamp()
    give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
    with engine.log.feed.listen(run_id) as listener:
        run = await engine.log.load(run_id)
        while not has_news(run, since) and time.monotonic() < give_up:
            left = give_up - time.monotonic()
            try:
                await engine.revive_watcher()
                await listener.changes(min(left, _LOOK_AGAIN_SECONDS))
                run = await engine.log.load(run_id)
            except Refusal as refusal:
                if refusal.code != "store_unavailable":
                    raise
                await listener.changes(min(left, 0.5))
    return run, has_news(run, since)


async def take_wake(engine: Engine, run: Run, to: str) -> bool:
    """Keep the configured route from delivering the same news. False if it, or another wait, already has."""
    if not can_hand_over(run):
        return False
    async with engine.change(run.id) as draft:
        hand_over(draft, to)
    return bool(draft.events)


async def wait_for_run(engine: Engine, run_id: str, timeout: float | None) -> tuple[Run, bool]:
    """The run, and whether it has news."""
    run, settled = await wait_for_news(engine, run_id, timeout)
    await take_wake(engine, run, "wait_for_run")
    return run, settled
