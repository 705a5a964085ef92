"""This module delivers a wake. It is recorded before it is sent, and only `resume_run` acknowledges it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from safepark import markers
from safepark.clients.command import AgentCommand
from safepark.core.log import events
from safepark.core.model.run import Run, Wake
from safepark.core.rules.next_step import Duty
from safepark.core.rules.reactions import routed
from safepark.core.rules.routes import backoff, has_wakes_left, route_for
from safepark.core.rules.schedule import CLOCK_SKEW, UNROUTED_PACE
from safepark.core.rules.stops import record_outage
from safepark.engine import Engine
from safepark.entry.checkpoints import catch_up
from safepark.entry.resume_command import Agent
from safepark.entry.stopping import scene_lock
from safepark.errors import Refusal
from safepark.host.processes.commands import PausedLaunch, cap_log, kill_group, run_bounded
from safepark.host.processes.identity import is_alive, pid_of
from safepark.loop.api_failure import goes_on_by_itself, new_failure
from safepark.loop.handover import DetachedSupervisor, wake_log, wake_policy
from safepark.operations.park import complete_park
from safepark.records.prompts import wake_text, wake_with_brief
from safepark.store.watches import LeasedWatch
from safepark.watcher.handlers import NextTurn
from safepark.watcher.webhook import post

_LOOK_AGAIN = timedelta(seconds=1)
_WHILE_OPEN = timedelta(seconds=2)
_UNREACHABLE_AFTER = timedelta(seconds=30)
_UNROUTED_LIFE = timedelta(days=7)
_TIMEOUT = timedelta(minutes=10)  # with a wake that has no process to follow


async def deliver_wake(engine: Engine, watch: LeasedWatch) -> NextTurn | None:
    run, now = await engine.log.load(watch.run_id), engine.clock.now()
    wake = run.wake
    if wake and wake.route is None and not wake.abandoned:
        return await _look_for_route(engine, run, wake)
    if wake is None or wake.due_at is None:
        return None
    if wake.due_at > now and run.updated_at < now + CLOCK_SKEW:
        return NextTurn(wake.due_at)
    if wake.process:
        return await _follow_command(engine, run, wake, now)
    if await _is_put_off(engine, run, wake):
        return None
    if wake.left_in_conversation:
        return await _await_answer(engine, run, wake, now)
    if await _has_finished_its_park(engine, run):
        return NextTurn(now)
    return await _send(engine, run, wake)


async def _has_finished_its_park(engine: Engine, run: Run) -> bool:
    """Finish one that a crash has cut short, or the agent would come back among its strays, with its work not saved."""
    if run.live_park is None or run.live_park.scene:
        return False
    with suppress(OSError, Refusal):  # a park that cannot be finished must not keep the agent away
        return (await complete_park(engine, run.id)).seq != run.seq
    return False


async def _look_for_route(engine: Engine, run: Run, wake: Wake) -> NextTurn | None:
    route, now = route_for(run, engine.settings), engine.clock.now()
    if wake.awaits_host:
        unrouted = events.WakeRecorded(id=wake.id, reason=wake.reason, due_at=wake.due_at)
        await _record(engine, run, routed(unrouted, run, engine.settings, wake.at))
    elif now - wake.at > _UNROUTED_LIFE:  # or switching waking on would start every run that was ever left
        await _abandon(engine, run, "no wake route was set within a week")
    elif route:
        await _record(engine, run, events.WakeRecorded(id=wake.id, reason=wake.reason, route=route, due_at=now))
    else:
        return NextTurn(now + UNROUTED_PACE)
    return None


async def _is_put_off(engine: Engine, run: Run, wake: Wake) -> bool:
    """A wake is put off by a failure of the model API on the turn that parked, or on the one that was woken."""
    failure = new_failure(engine, run)
    if failure is None or (failure.kind == "sign_in" and not wake.sends):  # they may have signed in since
        return False
    client_goes_on = goes_on_by_itself(engine, run)
    async with engine.change(run.id) as draft:
        if draft.run.seq == run.seq:
            record_outage(draft, failure, engine.settings, client_goes_on)
    return True


async def _send(engine: Engine, run: Run, wake: Wake) -> NextTurn | None:
    route, settings = route_for(run, engine.settings), engine.settings.wake
    if route is None:
        await _abandon(engine, run, "the wake route was removed")
    elif not has_wakes_left(run, engine.settings):
        await _abandon(engine, run, f"its {settings.max_per_run} wakes are used up")
    elif route == "conversation":
        return await _send_to_conversation(engine, run, wake)
    elif _is_being_worked_on(engine, run):
        return NextTurn(engine.clock.now() + _WHILE_OPEN)
    elif await _caught_up_text(engine, run) is None:
        return None
    elif route == "webhook":
        await _post(engine, run, settings.webhook or "")
    else:
        await _send_by_command(engine, run, settings.command or [])
    return None


async def _caught_up_text(engine: Engine, run: Run) -> str | None:
    """Return the text of the wake. Returns None where the workspace needs a person, and the wake is given up."""
    _, drift, obstacle = await catch_up(engine, run)
    if obstacle:
        await _abandon(engine, run, obstacle)
        return None
    return wake_text(run, drift)


def _is_being_worked_on(engine: Engine, run: Run) -> bool:
    """A waiter that fires on an active run must not start a second agent beside the one at work."""
    return run.state == "active" and (is_alive(run.woken_process) or engine.workspace_of(run).is_worked_on())


async def _send_by_command(engine: Engine, run: Run, argv: list[str]) -> None:
    agent = Agent(engine, run)
    environment = agent.environment()
    if markers.BORROWED not in os.environ:  # Then the user has set the watcher up, perhaps for this very command.
        environment = markers.unmarked() | environment
    folder, message = run.workspace or str(engine.home), await wake_with_brief(engine, run)
    await _launch(
        engine, run, "wake_command", AgentCommand(argv, folder, environment, message, obstacle=agent.obstacle)
    )


async def _send_to_conversation(engine: Engine, run: Run, wake: Wake) -> NextTurn | None:
    """An open conversation is never resumed from outside, since that would fork it."""
    assert run.conversation is not None
    agent, conversation_id = Agent(engine, run), run.conversation.id
    command, is_open = agent.continued(""), agent.is_open
    can_queue = is_open and command.program and agent.is_interactive and agent.client.wake_open(conversation_id, "")
    if not can_queue and (is_open or await _is_still_in_use(engine, run, command)):
        return await _while_open(engine, run, wake)
    text = await _caught_up_text(engine, run)
    if text and can_queue:
        queueing = agent.client.wake_open(conversation_id, text) or []
        await _queue(engine, run, [*command.program, *queueing], command.environment)
    elif text:
        await _launch(engine, run, "conversation", agent.continued(text))
    return None


async def _is_still_in_use(engine: Engine, run: Run, command: AgentCommand) -> bool:
    if run.is_supervised and engine.workspace_of(run).owner_is_present():  # It is still clearing up.
        return True
    if not (command.client and command.client.lists_open_conversations and command.conversation):
        return False
    listing = [*command.program, *command.client.lists_open_conversations]
    listed = await run_bounded(listing, engine.home, 20, env=command.environment, keep=1 << 20)
    return command.conversation in listed.output


async def _while_open(engine: Engine, run: Run, wake: Wake) -> NextTurn | None:
    """The wake is sent once it has closed. A headless one is still at work, and will close by itself."""
    assert run.conversation is not None and wake.due_at is not None
    now = engine.clock.now()
    timeout = _UNREACHABLE_AFTER if Agent(engine, run).is_interactive else _TIMEOUT
    if wake.obstacle or now < wake.due_at + timeout:
        return NextTurn(now + _WHILE_OPEN)
    why = f"its {run.conversation.client} conversation is open, and out of reach. Tell it to go on, or close it"
    await _record(engine, run, events.WakeObstructed(why=why, due_at=now))
    return None


async def take_for_conversation(engine: Engine, run: Run) -> str | None:
    """Return the text of a wake that is due and unsent, for a hook inside the open conversation to deliver."""
    wake, now = run.wake, engine.clock.now()
    if wake is None or wake.due_at is None or wake.due_at > now or wake.process or wake.left_in_conversation:
        return None
    if wake.awaits_host or not has_wakes_left(run, engine.settings) or await _is_put_off(engine, run, wake):
        return None
    text = await _caught_up_text(engine, run)
    if text and await _record(engine, run, events.WakeSent(route="conversation", due_at=now + _LOOK_AGAIN)):
        return text
    return None


async def _queue(engine: Engine, run: Run, argv: list[str], environment: Mapping[str, str]) -> None:
    with PausedLaunch(argv, engine.home, wake_log(engine.home, run.id), environment) as launch:
        if await _record(engine, run, events.WakeSent(route="conversation", due_at=engine.clock.now() + _LOOK_AGAIN)):
            launch.go()


async def _await_answer(engine: Engine, run: Run, wake: Wake, now: datetime) -> NextTurn | None:
    """A message that was left in a client stays there until it is read, so a second would double it."""
    assert wake.sent_at is not None
    if now < wake.sent_at + _TIMEOUT:
        return NextTurn(now + _WHILE_OPEN)
    await _abandon(engine, run, "its open conversation has not answered the wake")
    return None


async def _launch(engine: Engine, run: Run, duty: Duty, command: AgentCommand) -> None:
    if command.obstacle:
        await _abandon(engine, run, command.obstacle)
        return
    route, policy = "command" if duty == "wake_command" else "conversation", wake_policy(engine, run, duty)
    with DetachedSupervisor(run.id, command, policy, wake_log(engine.home, run.id)) as supervisor:
        sent = events.WakeSent(route=route, process=supervisor.process, due_at=engine.clock.now() + _LOOK_AGAIN)
        async with scene_lock(engine, run.id):  # a stop that is under way would take the agent for a stray
            is_recorded = await _record(engine, run, sent)
        if is_recorded:
            supervisor.begin()


async def _follow_command(engine: Engine, run: Run, wake: Wake, now: datetime) -> NextTurn | None:
    assert wake.process is not None and wake.sent_at is not None
    log = wake_log(engine.home, run.id)
    if is_alive(wake.process):
        cap_log(log)
        if (now - wake.sent_at).total_seconds() > engine.settings.wake.timeout_seconds:
            kill_group(pid_of(wake.process))
        return NextTurn(now + _LOOK_AGAIN)
    why = f"the command ended without resume_run; its output is in {log}"
    await _record(engine, run, events.WakeUnanswered(why=why, due_at=now + backoff(engine.settings, wake.sends - 1)))
    return None


async def _post(engine: Engine, run: Run, url: str) -> None:
    assert run.wake is not None
    text = await wake_with_brief(engine, run)
    payload = {"wake_id": run.wake.id, "run_id": run.id, "reason": run.wake.reason, "text": text}
    sent = await _record(engine, run, events.WakeSent(route="webhook", due_at=engine.clock.now() + _TIMEOUT))
    if sent is None:
        return
    problem = await post(url, payload)
    if problem:
        due_at = engine.clock.now() + backoff(engine.settings, run.wake.sends)
        await _record(engine, sent, events.WakeUnanswered(why=problem, due_at=due_at))


async def _abandon(engine: Engine, run: Run, why: str) -> None:
    await _record(engine, run, events.WakeAbandoned(why=why))


async def _record(engine: Engine, run: Run, step: events.WakeStep | events.WakeRecorded) -> Run | None:
    """Record it only if the wake is still as it was read: a resume, or a blocked wait, may have got there first."""
    async with engine.change(run.id) as draft:
        if draft.run.wake != run.wake:
            return None
        draft.observe(step)
    return draft.run
