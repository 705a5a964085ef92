"""These operations park, release, abort, dismiss, signal or tell a run, each in the name of whoever asked."""

from collections.abc import Sequence
from datetime import datetime

from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import refuse_if_made_final, require, wrong_state
from safepark.core.model.conditions import Condition, Pinned
from safepark.core.model.reports import KeptJob
from safepark.core.model.run import Actor, Contract, Run
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.messages import leave_message
from safepark.core.rules.stops import stop_without_recovery
from safepark.engine import Engine
from safepark.entry.checkpoints import save_work
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal, invalid, not_found
from safepark.host.workspace import ReportProgress, silently
from safepark.loop.monitor import monitor
from safepark.operations.park import complete_park
from safepark.remedies import Remedy
from safepark.text import outside_text, shown

_RETRY_RACE_SECONDS = 5


def require_as_shown(run: Run, attempt: int | None) -> None:
    """`attempt` is the one that the person was shown."""
    if attempt not in (None, run.attempt):
        message = f"Run {run.id} has gone on since, and is {run.state} in attempt {run.attempt}. Nothing was done."
        raise Refusal("wrong_state", message, Remedy("look_at_it_again"))


async def park_as_operator(
    engine: Engine,
    run_id: str,
    person: Actor,
    reason: str | None = None,
    *,
    until_signal: str | None = None,
    final: bool = False,
    accept_unclean: bool = False,
    keep_running: Sequence[KeptJob] = (),
    report: ReportProgress = silently,
    attempt: int | None = None,
) -> Run:
    why = outside_text(reason) or f"Parked by {person.describe()}."
    if until_signal:
        until_signal = signal_name(until_signal, "until_signal")
    if (final or until_signal) and (await engine.log.load(run_id)).night:
        problem = f"run {run_id} is a night, which goes on by `safepark retry`, and ends by `safepark abort`"
        raise invalid("final" if final else "until_signal", problem)
    if final and until_signal:
        raise invalid("until_signal", "a final stop has no condition for restart")
    async with engine.change(run_id, person) as draft:
        run = draft.run
        require_as_shown(run, attempt)
        _require_no_new_signal(run, until_signal)
        if run.live_park is None:
            require(run, events.StopDecided)
            contract = _operators_contract(run, until_signal, why if final else None)
            stop_without_recovery(draft, why, contract=contract, keep_running=keep_running)
        elif final and not run.live_park.contract.final:
            draft.emit(events.RestartRuledOut(reason=why, keep_running=list(keep_running)))
        elif run.state == "stopping" and keep_running:
            jobs = [*run.live_park.keep_running, *keep_running]
            draft.emit(events.ExceptionsNamed(keep_running=jobs, quiet_seconds=run.live_park.quiet_seconds))
        if not final:
            leave_message(draft, reason, "a park")
        if accept_unclean and run.awaits_clean_check and run.park and not run.park.accepted_by:
            draft.emit(events.SceneAccepted(note=outside_text(reason)))
    return await complete_park(engine, run_id, report)


def _require_no_new_signal(run: Run, until_signal: str | None) -> None:
    if not until_signal or run.live_park is None:
        return
    if not any((each.spec.kind, each.target) == ("signal", until_signal) for each in run.live_park.contract.when):
        raise invalid("until_signal", "the run has stopped already, and its restart contract stands")


def _operators_contract(run: Run, until_signal: str | None, final_reason: str | None) -> Contract:
    if not until_signal:
        return Contract(final=final_reason is not None, reason=final_reason)
    if until_signal in run.signals:
        raise invalid("until_signal", "that signal has already been sent")
    return Contract(when=[Pinned(spec=Condition(kind="signal", target=until_signal))])


async def release_run(
    engine: Engine, run_id: str, person: Actor, note: str | None = None, attempt: int | None = None
) -> Run:
    """`attempt` is the one that the person was shown, so that their answer cannot release a later park."""
    async with engine.change(run_id, person) as draft:
        run = draft.run
        require(run, events.Released)
        refuse_if_made_final(run)
        if attempt not in (None, run.attempt):
            raise Refusal("wrong_state", f"Run {run_id} has parked again since.", Remedy("read_the_new_park_record"))
        if run.park and not run.park.released_by:
            draft.emit(events.Released(note=outside_text(note)))
        leave_message(draft, note, "its release")
    return draft.run


async def abort_run(
    engine: Engine,
    run_id: str,
    person: Actor,
    reason: str | None = None,
    force: bool = False,
    attempt: int | None = None,
) -> Run:
    async with engine.change(run_id, person) as draft:
        run = draft.run
        require(run, events.Aborted)
        require_as_shown(run, attempt)
        was_saved = _has_left_its_workspace(run)
        if _was_just_retried(run, draft.now) and not force:
            raise Refusal(
                "wrong_state",
                f"Run {run_id} was retried a moment ago, and is running again.",
                Remedy("force_the_abort"),
            )
        summary = outside_text(reason) or f"Aborted by {person.describe()}."
        _abort(engine, draft, summary)
    children = [each for each in await engine.log.descendants_of(run_id) if each.state != "finished"]
    for child in children:
        async with engine.change(child.id, person) as draft:
            child_was_saved = draft.run.state == "finished" or _has_left_its_workspace(draft.run)
            if draft.run.state != "finished":
                _abort(engine, draft, f"Run {run_id}, of which it was part, was aborted.")
        await _stop_and_save(engine, draft.run, child_was_saved)
    if run.night and engine.is_host_of(run):
        from safepark.night.supervisor import NightSupervisor  # It is slow to load.

        await NightSupervisor(engine, run).tidy()
    return await _stop_and_save(engine, run, was_saved)


async def _stop_and_save(engine: Engine, run: Run, was_saved: bool) -> Run:
    await stop_processes_of(engine, run)
    return run if was_saved else await save_work(engine, run, "end")


def _has_left_its_workspace(run: Run) -> bool:
    """Its work was saved then, and what the workspace holds now may be another's."""
    return run.state == "parked" or bool(run.interruption and run.work)


def _abort(engine: Engine, draft: Draft, summary: str) -> None:
    has_unsaved_work = draft.run.workspace and not _has_left_its_workspace(draft.run)
    draft.emit(events.Aborted(outcome="aborted", summary=summary, verdict_reason="the run was aborted"))
    if not engine.is_host_of(draft.run):
        leave_to_its_host(draft, "stop")
        if has_unsaved_work:
            leave_to_its_host(draft, "save")


async def dismiss_run(
    engine: Engine, run_id: str, person: Actor, note: str | None = None, attempt: int | None = None
) -> Run:
    """A person has seen that it failed or was interrupted. Nothing is stopped, and an interrupted run can go on."""
    if engine.is_host_of(await engine.log.load(run_id)):
        await monitor(engine, run_id)
    async with engine.change(run_id, person) as draft:
        run = draft.run
        require_as_shown(run, attempt)
        if not (run.has_failed or run.interruption):
            message = f"Run {run.id} has neither failed nor been interrupted, so there is nothing to dismiss."
            raise Refusal("wrong_state", message, Remedy("look_at_it_again"))
        if not run.dismissed_by:
            draft.emit(events.Dismissed(note=outside_text(note), keeps_date=True))
    return draft.run


def _was_just_retried(run: Run, now: datetime) -> bool:
    if run.state != "active" or run.resume is None or run.resume.how != "retry":
        return False
    return (now - run.resume.at).total_seconds() < _RETRY_RACE_SECONDS


def signal_name(given: str, argument: str) -> str:
    name = shown(given.strip())
    if not 0 < len(name) <= 300:
        raise invalid(argument, "a signal's name has 1 to 300 characters")
    return name


async def send_signal(engine: Engine, run_id: str, name: str, actor: Actor, note: str | None = None) -> Run:
    name = signal_name(name, "name")
    async with engine.change(run_id, actor) as draft:
        require(draft.run, events.Signalled)
        if name not in draft.run.signals:
            draft.emit(events.Signalled(name=name, note=outside_text(note)))
        leave_message(draft, note, f"the signal {name}")
    return draft.run


async def tell_run(engine: Engine, run_id: str, person: Actor, text: str) -> Run:
    async with engine.change(run_id, person) as draft:
        if draft.run.state == "finished":
            raise wrong_state(draft.run, Remedy("give_it_a_note", run_id=run_id))
        leave_message(draft, text)
    return draft.run


async def signal_waiter(engine: Engine, scope: str) -> Run:
    """`scope` names one registration of one waiter, so an old webhook URL cannot fire a later wait."""
    waiter_id, _, registered_at = scope.partition(" ")
    run = await engine.log.run_holding("waiter", waiter_id)
    async with engine.change(run.id, Actor(kind="outside", channel="webhook")) as draft:
        waiter = draft.run.waiters.get(waiter_id)
        if waiter is None or str(waiter.registered_at.timestamp()) != registered_at:
            raise not_found("live waiter", waiter_id)
        if not waiter.fired:
            draft.emit(events.Signalled(name=waiter.condition.target, waiter_id=waiter_id))
    return draft.run
