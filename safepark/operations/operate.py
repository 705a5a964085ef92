"""What a person or the supervisor does to a run. Each is recorded in their name."""

from collections.abc import Sequence

from safepark.core import events
from safepark.core.conditions import Condition, Pinned
from safepark.core.draft import Draft
from safepark.core.model import Actor, Contract, Run
from safepark.core.reports import Account, Blocker, KeptJob
from safepark.core.settle import read_all_from_log
from safepark.core.states import WORKING, require
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.workspace import ReportProgress, silently
from safepark.operations.park import complete_park, hold_conversation, stop_processes_of
from safepark.operations.signals import signal_name
from safepark.text import outside_text

_RETRY_RACE_SECONDS = 5


def stop_without_recovery(
    draft: Draft,
    why: str,
    outcome: str = "blocked",
    *,
    by_server: bool = False,
    failing_command: str | None = None,
    contract: Contract | None = None,
    keep_running: Sequence[KeptJob] = (),
) -> None:
    run = draft.run
    progress = run.progress
    last_seen = progress.note or (progress.done[-1].step if progress.done else None)
    contract = contract or Contract()
    if not contract.final:
        contract.resume_at = next(
            iter(progress.started or progress.remaining), "Where the last recorded progress ends."
        )
    (draft.observe if by_server else draft.emit)(
        events.StopDecided(
            outcome=outcome,
            recovery_skipped=True,
            blocker=Blocker(cause="environment", summary=why, failing_command=failing_command),
            account=Account(observed=[why, f"Last progress seen: {last_seen or 'none was recorded'}"]),
            contract=contract,
            checks=read_all_from_log(contract.when, run, draft.now),
            keep_running=list(keep_running) or None,
        )
    )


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
) -> Run:
    why = outside_text(reason) or f"Parked by {person.describe()}."
    if until_signal:
        until_signal = signal_name(until_signal, "until_signal")
    if final and until_signal:
        raise invalid("until_signal", "a final stop has no condition for restart")
    async with engine.change(run_id, person) as draft:
        run = draft.run
        if final and run.live_park and not run.live_park.contract.final:
            draft.emit(
                events.Resumed(how="released", claim="final stop", ticks=0)
            )  # only a final park ends in a Safe Stop
        if run.state in WORKING:
            if until_signal in run.signals:
                raise invalid("until_signal", "that signal has already been sent")
            when = [Pinned(spec=Condition(kind="signal", target=until_signal))] if until_signal else []
            contract = Contract(when=when, final=final, reason=why if final else None)
            stop_without_recovery(draft, why, contract=contract, keep_running=keep_running)
            hold_conversation(engine, run)
        elif run.state == "finished":
            require(run, events.StopDecided)
        elif run.state == "stopping" and keep_running and run.park:
            jobs = [*run.park.keep_running, *keep_running]
            draft.emit(events.ExceptionsNamed(keep_running=jobs, quiet_seconds=run.park.quiet_seconds))
        if accept_unclean and run.state == "stopping" and run.park and not run.park.accepted_by:
            draft.emit(events.SceneAccepted())
    return await complete_park(engine, run_id, report)


async def release_run(
    engine: Engine, run_id: str, person: Actor, note: str | None = None, attempt: int | None = None
) -> Run:
    """`attempt` is the one that the person was shown, so that their answer cannot release a later park."""
    async with engine.change(run_id, person) as draft:
        run = draft.run
        require(run, events.Released)
        if attempt not in (None, run.attempt):
            raise Refusal("wrong_state", f"Run {run_id} has parked again since.", "Look at its new park record first.")
        if run.park and not run.park.released_by:
            draft.emit(events.Released(note=outside_text(note)))
    return draft.run


async def abort_run(engine: Engine, run_id: str, person: Actor, reason: str | None = None, force: bool = False) -> Run:
    async with engine.change(run_id, person) as draft:
        run = draft.run
        require(run, events.Aborted)
        retry = run.resume if run.resume and run.resume.how == "retry" and run.state == "active" else None
        if retry and not force and (draft.now - retry.at).total_seconds() < _RETRY_RACE_SECONDS:
            raise Refusal(
                "wrong_state",
                f"Run {run_id} was retried a moment ago, and is running again.",
                "To abort it all the same, use --force.",
            )
        summary = outside_text(reason) or f"Aborted by {person.describe()}."
        draft.emit(events.Aborted(outcome="aborted", summary=summary, verdict_reason="the run was aborted"))
    await stop_processes_of(engine, run)
    return run
