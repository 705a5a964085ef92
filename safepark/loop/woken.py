"""Supervising a woken agent. The run becomes this supervisor's when that agent resumes it."""

import os
from dataclasses import replace

from safepark import markers
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.run import Owner, Run
from safepark.core.rules.stops import park_for, record_outage, stop_without_recovery
from safepark.engine import Engine
from safepark.entry.stopping import stop_processes_of
from safepark.home.notes import read_note
from safepark.host.processes.identity import identify, is_alive
from safepark.loop.launches import (
    SUPERVISOR,
    Exit,
    Launch,
    Watching,
    is_mine,
    is_my_wake,
    launch_once,
    next_attempt,
    survives_crash,
)
from safepark.loop.supervise import TOLD_TO_STOP, clear_up_after, wind_up
from safepark.operations.endings import interrupt
from safepark.operations.park import hold_conversation
from safepark.records.prompts import wake_with_brief
from safepark.text import clip, outside_text, within


def woken_launch(engine: Engine, run: Run, argv: list[str], folder: str, stdin: str = "") -> Launch:
    """It has the limits of the run's first launch, where that had any."""
    settings = engine.settings
    if run.supervision is None:
        return Launch(argv, folder, settings.restart_limit, settings.wake.work_seconds, stdin)
    timeout = run.supervision.timeout_seconds or settings.wake.work_seconds
    return Launch(argv, folder, run.supervision.restart_limit, timeout, stdin)


async def carry_wake(engine: Engine, run: Run, launch: Launch, same_conversation: bool) -> None:
    watching = Watching({markers.WOKEN_RUN: run.id}, leaves_in=["parked"])
    while True:
        ended = await launch_once(engine, run.id, launch, watching)
        if not is_mine(ended.run):
            await _after_no_answer(engine, ended, same_conversation)
            return
        run = await _after_exit(engine, launch, ended, same_conversation)
        if not (ended.crash and run.state == "active" and is_mine(run)):
            break
        if not same_conversation:
            launch = replace(launch, stdin=await wake_with_brief(engine, run))
    if run.state == "active" and is_mine(run):
        if not run.waiters:  # or its jobs are what it waits for
            await stop_processes_of(engine, run)
        why = f"The woken agent exited with {ended.code}, and left the run active."
        await interrupt(engine, run, why + within(" ", _denial(engine, ended)))
    else:
        await wind_up(engine, run)


async def _after_no_answer(engine: Engine, ended: Exit, same_conversation: bool) -> None:
    """The watcher tries again. A wake command may have started an agent that is yet to answer, so that is left."""
    run, denial = ended.run, _denial(engine, ended)
    if same_conversation and run.live_park and is_my_wake(run):
        await stop_processes_of(engine, run)
    async with engine.change(run.id) as draft:
        if is_my_wake(draft.run) and ended.failure:
            record_outage(draft, ended.failure, engine.settings)
        elif is_my_wake(draft.run) and denial:
            draft.observe(events.WakeAbandoned(why=f"its wake failed. {denial.rstrip('.')}"))


async def _after_exit(engine: Engine, launch: Launch, ended: Exit, same_conversation: bool) -> Run:
    conversation, denial = ended.run.conversation, _denial(engine, ended)
    if conversation and is_alive(conversation.process) and not (same_conversation or ended.crash):
        return await _leave_to_conversation(engine, ended.run)
    await clear_up_after(engine, ended)
    async with engine.change(ended.run.id, SUPERVISOR) as draft:
        run = draft.run
        if run.state == "active" and is_mine(run):
            _judge(engine, draft, launch, ended, same_conversation)
        elif run.state != "finished" and is_mine(run) and denial:
            draft.observe(events.QuestionSeen(question=denial))
    return draft.run


def _judge(engine: Engine, draft: Draft, launch: Launch, ended: Exit, same_conversation: bool) -> None:
    if ended.asked_to_stop:
        stop_without_recovery(draft, TOLD_TO_STOP)
    elif ended.failure:
        park_for(draft, record_outage(draft, ended.failure, engine.settings))
        hold_conversation(engine, draft.run)
    elif ended.crash and survives_crash(draft, launch, ended.crash):
        next_attempt(draft, "relaunch", identify(os.getpid()), same_conversation)


async def _leave_to_conversation(engine: Engine, run: Run) -> Run:
    """The wake command has started its agent in the background."""
    async with engine.change(run.id) as draft:
        conversation = draft.run.conversation
        if conversation and draft.run.state in WORKING and is_mine(draft.run):
            owner = Owner(kind="conversation", id=conversation.id, process=conversation.process)
            draft.observe(events.ConversationBound(owner=owner))
    return draft.run


def _denial(engine: Engine, ended: Exit) -> str | None:
    conversation = ended.run.conversation
    session = read_note(str(engine.home), "session", conversation.id if conversation else "") or {}
    if "denied" not in session or float(session["started"]) < ended.began_at:
        return None
    asked = clip(outside_text(session["denied"]) or "", 200)
    text = f"The woken agent's client refused it a tool, with nobody to ask: {asked}"
    if engine.settings.wake.permissions == "same":
        return f"{text}."
    return f'{text}. With wake.permissions = "same" it would have the grants that it was started with.'
