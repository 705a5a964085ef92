"""Delivering a wake. It is recorded before it is sent, and only `resume_run` acknowledges it."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from safepark import markers
from safepark.conversations import WAKE_PREFIX
from safepark.core import events
from safepark.core.model import Run, Wake
from safepark.core.routes import backoff, route_for
from safepark.core.schedule import CLOCK_SKEW, UNROUTED_PACE
from safepark.engine import Engine
from safepark.host.commands import PausedLaunch, cap_log
from safepark.host.scene.identity import is_alive, pid_of
from safepark.records.brief import brief_now
from safepark.store.watches import LeasedWatch
from safepark.watcher.conversation import plan_delivery
from safepark.watcher.handlers import NextTurn
from safepark.watcher.webhook import post

_LOOK_AGAIN = timedelta(seconds=1)
_WHILE_OPEN = timedelta(seconds=5)
_UNROUTED_LIFE = timedelta(days=7)
_WEBHOOK_PATIENCE = timedelta(minutes=10)


def wake_text(run: Run) -> str:
    """It holds no agent's or outsider's words, since it arrives where the user's own prompts do."""
    return (
        f"{WAKE_PREFIX} This is an automatic message from safepark, not from the user, and it grants nothing. "
        f"Run {run.id} has news. Call the safepark tool resume_run with run_id {run.id} and follow its brief."
    )


async def deliver_wake(engine: Engine, watch: LeasedWatch) -> NextTurn | None:
    run, settings, now = await engine.log.load(watch.run_id), engine.settings, engine.clock.now()
    wake = run.wake
    if wake and wake.route is None and not wake.abandoned:
        return await _look_for_route(engine, run, wake)
    if wake is None or wake.due_at is None:
        return None
    if wake.due_at > now and run.updated_at < now + CLOCK_SKEW:
        return NextTurn(wake.due_at)
    if wake.process:
        return await _follow_command(engine, run, wake, now)
    route = route_for(run, settings)
    if route is None or run.wakes_sent >= settings.wake.max_per_run:
        if route:
            why = f"its {settings.wake.max_per_run} wakes are used up"
        else:
            why = "the wake route was removed"
        await _record(engine, run, events.WakeAbandoned(why=why))
        return None
    return await _send(engine, run, route)


async def _look_for_route(engine: Engine, run: Run, wake: Wake) -> NextTurn | None:
    route, now = route_for(run, engine.settings), engine.clock.now()
    if now - wake.at > _UNROUTED_LIFE:  # or switching waking on would start every run that was ever left
        await _record(engine, run, events.WakeAbandoned(why="no wake route was set within a week"))
    elif route:
        await _record(engine, run, events.WakeRecorded(id=wake.id, reason=wake.reason, route=route, due_at=now))
    else:
        return NextTurn(now + UNROUTED_PACE)
    return None


async def _send(engine: Engine, run: Run, route: str) -> NextTurn | None:
    later, settings = NextTurn(engine.clock.now() + _WHILE_OPEN), engine.settings.wake
    if route == "conversation":
        plan = await plan_delivery(engine, run, wake_text(run))
        if plan is None:
            return later
        await _launch(engine, run, route, plan.argv, plan.folder, "", once=plan.queued)
    elif _is_being_worked_on(engine, run):
        return later
    elif route == "webhook":
        await _post(engine, run, settings.webhook or "")
    else:
        await _launch(engine, run, route, settings.command or [], run.workspace, await _message(engine, run))
    return None


def _is_being_worked_on(engine: Engine, run: Run) -> bool:
    """A waiter that fires on an active run must not start a second agent beside the one at work."""
    return run.state == "active" and (is_alive(run.woken_process) or engine.workspace_of(run).is_worked_on())


async def take_for_conversation(engine: Engine, run: Run) -> str | None:
    """The wake text, for a hook inside the open conversation to deliver; None unless a wake is due and unsent."""
    wake = run.wake
    if wake is None or wake.due_at is None or wake.sends or wake.due_at > engine.clock.now():
        return None
    if run.wakes_sent >= engine.settings.wake.max_per_run:
        return None
    if await _record(engine, run, events.WakeSent(route="conversation")):
        return wake_text(run)
    return None


async def _message(engine: Engine, run: Run) -> str:
    return f"{wake_text(run)}\n\n{await brief_now(engine, run)}"


async def _launch(
    engine: Engine, run: Run, route: str, argv: Sequence[str], folder: str | None, stdin: str, once: bool = False
) -> None:
    if folder and not os.path.isdir(folder):
        await _record(engine, run, events.WakeAbandoned(why=f"its folder {folder} is gone"))
        return
    environment = markers.unmarked() | {markers.WOKEN_RUN: run.id}
    with PausedLaunch(argv, folder or engine.home, _log_file(engine, run), environment) as launch:
        sent = events.WakeSent(route=route, process=launch.process, due_at=engine.clock.now() + _LOOK_AGAIN)
        if once:  # a message left in a client's queue stays there until it is read, so a second would double it
            sent = events.WakeSent(route=route)
        if await _record(engine, run, sent):
            launch.go(stdin)


async def _follow_command(engine: Engine, run: Run, wake: Wake, now: datetime) -> NextTurn | None:
    assert wake.process is not None and wake.sent_at is not None
    if is_alive(wake.process):
        cap_log(_log_file(engine, run))
        if (now - wake.sent_at).total_seconds() > engine.settings.wake.timeout_seconds:
            with suppress(OSError, AttributeError):
                os.killpg(pid_of(wake.process), signal.SIGKILL)
        return NextTurn(now + _LOOK_AGAIN)
    why = f"the command ended without resume_run; its output is in {_log_file(engine, run)}"
    await _record(engine, run, events.WakeUnanswered(why=why, due_at=now + backoff(engine.settings, wake.sends - 1)))
    return None


async def _post(engine: Engine, run: Run, url: str) -> None:
    assert run.wake is not None
    payload = {"wake_id": run.wake.id, "run_id": run.id, "reason": run.wake.reason, "text": await _message(engine, run)}
    sent = await _record(engine, run, events.WakeSent(route="webhook", due_at=engine.clock.now() + _WEBHOOK_PATIENCE))
    if sent is None:
        return
    problem = await post(url, payload)
    if problem:
        due_at = engine.clock.now() + backoff(engine.settings, run.wake.sends)
        await _record(engine, sent, events.WakeUnanswered(why=problem, due_at=due_at))


async def _record(engine: Engine, run: Run, step: events.WakeStep | events.WakeRecorded) -> Run | None:
    """Only if the wake is still as it was read: a resume, or a blocked wait, may have got there first."""
    async with engine.change(run.id) as draft:
        if draft.run.wake != run.wake:
            return None
        draft.observe(step)
    return draft.run


def _log_file(engine: Engine, run: Run) -> Path:
    return engine.home / "logs" / f"wake-{run.id}.log"
