"""A retry of a night, or of one of its tasks, lets tasks go on and gives the night a supervisor again.

New limits are always the night's. A night that has finished goes on as a successor, on the same branch.
"""

import asyncio
from contextlib import ExitStack

from safepark.control.fork import open_successor, require_sendable
from safepark.control.relaunch import Changes, plan_launch, terms_for
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.effects.night import night_of, task_of
from safepark.core.log.states import LIVE, refuse_if_made_final, wrong_state
from safepark.core.model.loop import LoopTerms
from safepark.core.model.night import Task
from safepark.core.model.run import Actor, Run
from safepark.core.rules.messages import leave_message
from safepark.core.rules.night import excused_for, limit_reached, terms_for_a_task
from safepark.engine import Engine
from safepark.entry.checkpoints import catch_up
from safepark.entry.stopping import scene_lock, stop_processes_of
from safepark.errors import Refusal
from safepark.home.commands import save_origin
from safepark.home.locks import locked
from safepark.host.processes.identity import ticks_now
from safepark.loop.handover import DetachedSupervisor, run_log, save_launch, supervisor_of
from safepark.loop.monitor import wake_for_news
from safepark.loop.tasks import restart_task, wake_night
from safepark.night.repository import Repository
from safepark.night.start import task_in_words
from safepark.remedies import Remedy
from safepark.text import clip, command_line, mask


async def latest_night(engine: Engine, run: Run) -> Run:
    night = await engine.log.load((run.parent or "") if run.task else run.id)
    while night.successor:
        night = await engine.log.load(night.successor)
    return night


async def retry_in_a_night(engine: Engine, run: Run, person: Actor, note: str | None, changes: Changes) -> Run:
    """Return the run that goes on. On a night that has finished, the note is one more task."""
    async with locked(engine.home, f"start-{night_of(await latest_night(engine, run)).name}"):
        run = await engine.log.load(run.id)
        night = await latest_night(engine, run)
        await _require_stopped(engine, run, night, note)
        of_the_night = changes._replace(command=()) if run.task else changes
        command, policy = plan_launch(engine, night, None, of_the_night)
        terms = terms_for(engine, night, command, of_the_night, night.spent)
        own = plan_launch(engine, night, None, changes) if run.task and changes.command else None
        if own:
            terms_for(engine, night, own[0], changes, night.spent)
        adds_a_task = run.night is not None and run.state == "finished"
        if night.state == "finished":
            night = await _reopen(engine, night, person, terms)
        if run.task and run.state == "finished":
            run, note = await _send_back(engine, run, night, person, terms, note or ""), None
        for run_id, (its_command, its_policy) in {
            night.id: (command, policy),
            **({run.id: own} if own else {}),
        }.items():
            save_launch(engine, run_id, its_command, its_policy)
            save_origin(engine.home, run_id, its_command)
        tip = await asyncio.to_thread(Repository(night_of(night).checkout).tip_of, night_of(night).branch)
        with ExitStack() as stack:
            supervisor = None
            if not (night.running_loop and night.state == "active"):
                supervisor = stack.enter_context(
                    DetachedSupervisor(night.id, command, policy, run_log(engine.home, night.id))
                )
            async with engine.change(night.id, person) as draft:
                if (draft.run.state, draft.run.attempt) != (night.state, night.attempt):
                    raise Refusal("wrong_state", f"Night {night.id} has just moved.", Remedy("call_again"))
                _go_on(
                    draft,
                    terms,
                    supervisor.process if supervisor else (draft.run.owner or supervisor_of(night.id, None)).process,
                    tip,
                )
                if adds_a_task:
                    draft.emit(events.TaskAdded(task=task_in_words(night_of(night), mask(note or ""))))
                elif run.night:
                    leave_message(draft, note, "a retry")
            await _restart_tasks(engine, night, run, person, terms_for_a_task(terms), note, changes)
            if supervisor:
                supervisor.begin()
    return await engine.log.load(run.id if run.task else night.id)


async def _require_stopped(engine: Engine, run: Run, night: Run, note: str | None) -> None:
    refuse_if_made_final(run)
    refuse_if_made_final(night)
    if run.state == "finished":
        require_sendable(run, note)
    elif not (run.live_park or run.interruption or (run.night and run.loop and run.loop.away)):
        raise wrong_state(run)
    if night.state == "finished" and night.outcome != "succeeded":
        raise wrong_state(night, Remedy("use_a_new_id"))
    if run.task and run.live_park and run.workspace_problem:  # They have been told, so they accept it as it is.
        await catch_up(engine, run, person_knows=True)


def _go_on(night: Draft, terms: LoopTerms, process: str | None, tip: str | None) -> None:
    park = night.run.live_park
    if park:
        night.emit(events.Released(note="retry"))
    # Only a person who has been told of that very commit accepts it.
    if park and tip and tip != night_of(night.run).tip and tip[:12] in park.recovery.blocker.summary:
        night.emit(events.BranchAccepted(commit=tip))
    wake_night(night, "retry", terms, process)


async def _reopen(engine: Engine, night: Run, person: Actor, terms: LoopTerms) -> Run:
    first = [events.NightPlanned(night=night_of(night)), events.SpendingSeen(bills=night.bills)]
    return await open_successor(engine, night, person, terms, None, night.parent, first)


async def _send_back(engine: Engine, source: Run, night: Run, person: Actor, terms: LoopTerms, note: str) -> Run:
    """What has landed stays, and the change becomes another commit."""
    was = task_of(source)
    has_landed = any(each.run_id == source.id for each in night_of(night).task(was.number).landings)
    has_landed |= bool(was.commit) and night_of(night).task(was.number).stage == "open"
    task = Task(**was.model_dump(exclude={"awaits_proof", "set_aside", "is_rebased", "commit"}))
    if has_landed:
        task.base, task.request, task.conflicts = was.commit or "", note, []
        task.excused, task.must_fix_one = excused_for(note, night_of(night).red)
    first = [events.TaskAssigned(task=task)]
    return await open_successor(engine, source, person, terms_for_a_task(terms), note, night.id, first)


async def _restart_tasks(
    engine: Engine, night: Run, asked: Run, person: Actor, terms: LoopTerms, note: str | None, changes: Changes
) -> None:
    """Those that had stopped for the night's reason go on too."""
    for task in await engine.log.runs(states=LIVE, parent=night.id):
        is_asked = task.id == asked.id
        has_waited = task.live_park and task.live_park.by.kind == "server" and task.standing_outage
        if not (task.task and (is_asked or task.left_to or has_waited)):
            continue
        await stop_processes_of(engine, task)
        async with scene_lock(engine, task.id), engine.change(task.id, person) as draft:
            if (draft.run.state, draft.run.attempt) != (task.state, task.attempt):
                continue
            restart_task(draft, terms, note if is_asked else None)
            leave_message(draft, note if is_asked else None, "a retry")
            if changes.command and (is_asked or asked.night):
                why = f"A person has handed it to `{clip(command_line(changes.command), 200)}`."
                draft.emit(events.RecoveryTaken(path="reroute", why=why, agent=0, ticks=ticks_now()))


async def go_on_after_a_decision(engine: Engine, task: Run, person: Actor) -> Run:
    """It has asked about changed tests. Accepted work lands with no launch, so also past the night's limits."""
    night = await latest_night(engine, task)
    assert night.loop is not None
    async with scene_lock(engine, task.id), engine.change(task.id, person) as draft:
        if draft.run.live_park and draft.run.attempt == task.attempt and night.state != "finished":
            restart_task(draft, terms_for_a_task(night.loop), "decided")
    if night.left_to or (night.live_park and limit_reached(night.loop, night.spent, engine.clock.now())):
        await wake_for_news(engine, night)
    return draft.run
