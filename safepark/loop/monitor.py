"""The monitor watches each run whose agent or supervisor could stop without a word."""

import time
from datetime import datetime

import psutil

from safepark.clients import client_named
from safepark.clients.failures import ApiFailure
from safepark.core.log import events
from safepark.core.log.effects.night import night_of
from safepark.core.log.states import LIVE, WORKING
from safepark.core.model.run import SUPERVISOR, Conversation, Run
from safepark.core.rules.night import has_news, terms_of
from safepark.core.rules.rounds import Ending, end_loop
from safepark.core.rules.stops import park_for, record_outage, wait_for
from safepark.engine import Engine
from safepark.entry.checkpoints import save_work
from safepark.entry.resume_command import Agent
from safepark.entry.stopping import is_being_woken
from safepark.home.client_records import reading_records
from safepark.home.notes import stall_of
from safepark.host.processes.identity import is_from_this_boot, pid_of, unless_unreadable
from safepark.loop.api_failure import goes_on_by_itself, last_failure, new_failure
from safepark.loop.handover import DetachedSupervisor, run_log, supervisor_of
from safepark.loop.tasks import hold_task, launch_of, wake_night
from safepark.operations.children import after_its_sub_agent
from safepark.operations.finish import interrupt
from safepark.operations.park import complete_park
from safepark.text import clip, counted, outside_text, within

_EXITS_WITHIN_SECONDS = 30  # a headless client does, after a failure, unless a program keeps it open
_ANSWERED_WITHIN_SECONDS = 6
_MOST_GONE = 200
_JOB_SECONDS = 3  # longer than a hook or a status line takes


async def monitor(engine: Engine, run_id: str) -> None:
    run = await engine.log.load(run_id)
    is_present = engine.workspace_of(run).owner_is_present()
    engine.flag_messages(run)  # One may have been sent from another host.
    if run.left_to == "tasks":
        await wake_for_news(engine, run)
    elif run.running_loop and run.state != "finished":
        if not is_present:
            await (_leave_to_its_night(engine, run) if run.task else _replace_supervisor(engine, run))
    elif run.state not in WORKING or run.interruption:
        return
    elif run.is_a_sub_agents:
        if not is_present and run.state == "active" and not is_being_woken(run):
            await after_its_sub_agent(engine, run)
    elif not is_present:
        await _after_leaving(engine, run)
    elif run.conversation and Agent(engine, run).is_open:
        await _look_at_open(engine, run, run.conversation)


async def notice_gone_agents(engine: Engine) -> None:
    """A report may be asked for before the watcher, which has only just come back, has seen them."""
    for run in (await engine.log.listing(states=["active"], limit=_MOST_GONE)).runs:
        if engine.workspace_of(run).is_interrupted() and not (run.interruption or run.running_loop):
            await monitor(engine, run.id)


async def _last_seen(engine: Engine, run: Run) -> datetime:
    last_due = await engine.watches.last_due(f"{run.id} agent") or run.updated_at
    return min(max(last_due, run.updated_at), engine.clock.now())


async def _replace_supervisor(engine: Engine, run: Run) -> None:
    assert run.loop is not None and run.owner is not None
    after_reboot = not (run.owner.process and is_from_this_boot(run.owner.process))
    try:
        supervisor = _next_supervisor(engine, run, 0 if after_reboot else run.loop.lost_supervisors + 1)
    except OSError as error:
        supervisor = f"Its supervisor is gone, and no other could be started: {error}."
    if isinstance(supervisor, str):
        async with engine.change(run.id, SUPERVISOR) as draft:
            if draft.run.owner == run.owner:
                end_loop(draft, Ending(supervisor))
        return
    last_seen = await _last_seen(engine, run)
    with supervisor:
        async with engine.change(run.id) as draft:
            if draft.run.owner != run.owner or not draft.run.running_loop:
                return
            owner = supervisor_of(run.id, supervisor.process)
            draft.observe(
                events.SupervisorReplaced(owner=owner, after_reboot=after_reboot or None, last_seen=last_seen)
            )
        supervisor.begin()


async def _leave_to_its_night(engine: Engine, task: Run) -> None:
    """With no night to go on with it, its agent must not either."""
    night = await engine.log.load(task.parent or "")
    if night.state == "finished" or not (night.running_loop or night.left_to):
        await hold_task(engine, task, Ending(f"Its night, {night.id}, has stopped."))


async def wake_for_news(engine: Engine, night: Run) -> None:
    """A night that has stopped gets a supervisor again once one of its tasks has something for it to do."""
    assert night.loop is not None
    live = [each for each in await engine.log.runs(states=LIVE, parent=night.id) if each.task]
    if not has_news(night_of(night), live, engine.clock.now()):
        return
    try:
        supervisor = DetachedSupervisor(night.id, *launch_of(engine, night), run_log(engine.home, night.id))
    except OSError as error:
        async with engine.change(night.id, SUPERVISOR) as draft:
            if draft.run.left_to:
                draft.emit(events.LoopEnded(why=f"A task can go on, but no supervisor could be started: {error}."))
        return
    with supervisor:
        async with engine.change(night.id) as draft:
            if (draft.run.attempt, draft.run.state) != (night.attempt, "parked"):
                return
            wake_night(draft, "contract", terms_of(night.loop), supervisor.process)
        supervisor.begin()


def _next_supervisor(engine: Engine, run: Run, deaths: int) -> DetachedSupervisor | str:
    """Return one that waits to begin, or the reason why there is none."""
    command, policy = launch_of(engine, run)
    if deaths >= policy.restart_limit:
        return f"Its supervisor died {counted(deaths, 'time')}."
    return DetachedSupervisor(run.id, command, policy, run_log(engine.home, run.id))


async def _after_leaving(engine: Engine, run: Run) -> None:
    if is_being_woken(run):
        return
    failure = new_failure(engine, run)
    if run.outage_waiter or (failure and run.state == "active"):
        await _stop_for_outage(engine, run, failure, stays_open=False)
    elif run.state == "active":
        gone = (
            "Its supervisor has died."
            if run.is_supervised
            else "Its client has closed or crashed, and left the run active."
        )
        await interrupt(engine, run, gone, await _last_seen(engine, run))


async def _look_at_open(engine: Engine, run: Run, conversation: Conversation) -> None:
    failure = new_failure(engine, run)
    if failure and run.state == "active":
        if Agent(engine, run).is_interactive or time.time() > failure.at + _EXITS_WITHIN_SECONDS:
            await _stop_for_outage(engine, run, failure, stays_open=True)
    elif run.outage_waiter and run.standing_outage and last_failure(engine, run) is None:
        await _end_outage(engine, run)
    else:
        await _note_question(engine, run, _question(engine, run, conversation))


async def _stop_for_outage(engine: Engine, run: Run, failure: ApiFailure | None, stays_open: bool) -> None:
    client_goes_on = goes_on_by_itself(engine, run)
    async with engine.change(run.id) as draft:
        if draft.run.seq != run.seq:
            return
        if failure:
            record_outage(draft, failure, engine.settings, client_goes_on)
        outage = draft.run.outage
        assert outage is not None
        if stays_open and outage.retry_at:
            wait_for(draft, outage)
            return
        park_for(draft, outage)
    await complete_park(engine, run.id)


async def _end_outage(engine: Engine, run: Run) -> None:
    """The client or a person has continued the conversation, so it must not be woken too."""
    async with engine.change(run.id) as draft:
        if draft.run.seq == run.seq and run.outage_waiter:
            draft.observe(events.WaiterCancelled(waiter_id=run.outage_waiter.id))
            draft.observe(events.WaitEnded())


def _question(engine: Engine, run: Run, conversation: Conversation) -> str | None:
    stall = stall_of(engine.home, conversation.id)
    if stall is None:
        return None
    said, waited = clip(outside_text(stall.said) or "", 400), time.time() - stall.at
    if stall.idle and not run.waiters and waited > engine.settings.hooks.idle_seconds:
        last_words = within(" It last said: ", said)
        return f"Its {conversation.client} conversation waits for a prompt, with the run active.{last_words}"
    is_shown = stall.shown or (stall.asking and waited > _ANSWERED_WITHIN_SECONDS)
    if is_shown and not _has_gone_on(engine, conversation, stall.at):
        return f"Answer in its {conversation.client} conversation: {said}"
    return None


def _has_gone_on(engine: Engine, conversation: Conversation, asked_at: float) -> bool:
    """No hook tells of an answer, and a command that was allowed may run for long before anything is written."""
    with reading_records(engine.home, conversation.client):
        if client_named(conversation.client).has_acted_since(conversation.transcript or "", asked_at):
            return True
    children = []
    with unless_unreadable():
        children = psutil.Process(pid_of(conversation.process or "")).children()
    for child in children:
        with unless_unreadable():
            is_hook = "safepark" in " ".join(child.cmdline())
            if asked_at < child.create_time() < time.time() - _JOB_SECONDS and not is_hook:
                return True
    return False


async def _note_question(engine: Engine, run: Run, question: str | None) -> None:
    if question == run.question:
        return
    async with engine.change(run.id) as draft:
        if draft.run.seq == run.seq:
            draft.observe(events.QuestionSeen(question=question) if question else events.QuestionGone())
    if draft.run.question:  # nobody may ever answer
        await save_work(engine, draft.run, "interruption")
