"""A park, from the call to its last commit."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal

from safepark.canonical import fingerprint, plain
from safepark.checks.evaluate import pin, probe
from safepark.checks.kind import Context
from safepark.checks.permits import Unpermitted
from safepark.clock import parse_moment
from safepark.conversations import write_note
from safepark.core import events, recovery
from safepark.core.conditions import Condition, Observation
from safepark.core.draft import Draft
from safepark.core.model import Contract, Park, Run
from safepark.core.reports import Account, Blocker, KeptJob, Restart, Step
from safepark.core.routes import describe_route
from safepark.core.scene import Scene, Stopped
from safepark.core.settle import contract_status
from safepark.core.states import WORKING, header_of, require, success, wrong_state
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.scene.exemptions import check_kept_jobs
from safepark.host.scene.identity import lineage
from safepark.host.workspace import ReportProgress, silently
from safepark.locks import locked
from safepark.operations.locate import Target
from safepark.records.uris import run_uri
from safepark.text import name_some

_SHOWN = 30
_LOGGED_PROCESSES = 200


@dataclass(frozen=True)
class ParkCall:
    account: Account | None
    restart: Restart | None
    blocker: Blocker | None = None
    recovery: Sequence[Step] = ()
    outcome: Literal["blocked", "failed", "timed_out"] = "blocked"
    keep_running: Sequence[KeptJob] = ()
    quiet_seconds: float = 0

    @property
    def key(self) -> str:
        return fingerprint(self.account, self.restart, self.outcome)[:16]


async def park_run(target: Target, call: ParkCall) -> dict[str, Any]:
    engine = target.engine
    rehearsal = target.rehearse()
    check_kept_jobs(call.keep_running, rehearsal.run.workspace)
    if rehearsal.run.state in WORKING:
        run = await _decide(target, call, rehearsal)
    else:
        async with target.change() as draft:
            _repeat(draft, call)
        run = draft.run
    if run.state == "stopping":
        run = await complete_park(engine, run.id, target.caller.report)
    return park_result(engine, run)


async def _decide(target: Target, call: ParkCall, rehearsal: Draft) -> Run:
    try:
        _require_recovery(rehearsal, call)
    except Refusal:
        # Once more for real, which keeps the steps that were sound.
        async with target.change() as draft:
            require(draft.run, events.StopDecided)
            _require_recovery(draft, call)
        rehearsal = Draft(draft.run_id, draft.run, draft.actor, draft.now)
    if call.account is None:
        raise invalid("account", "a park needs an account, with at least what you observed")
    engine, run = target.engine, rehearsal.run
    context = Context(engine, run, engine.clock.now(), target.caller, in_contract=True)
    try:
        contract, checks = await _write_contract(call.restart, context)
    except Unpermitted as missing:
        raise await target.ask(missing.permit) from None
    for log in call.account.logs:
        target.caller.confine(os.path.join(run.workspace or "", os.path.expanduser(log)), "account.logs")
    quiet_scene = None if call.account.logs or call.keep_running else await engine.workspace_of(run).prove_at_once()

    async with target.change(rehearsal) as draft:
        if draft.run.state not in WORKING:
            _repeat(draft, call)
            return draft.run
        _require_recovery(draft, call)
        draft.emit(
            events.StopDecided(
                call=call.key,
                outcome=call.outcome,
                account=call.account,
                contract=contract,
                checks=checks,
                keep_running=list(call.keep_running) or None,
                quiet_seconds=call.quiet_seconds or None,
                spared=None if quiet_scene else sorted(lineage()),
            )
        )
        hold_conversation(engine, draft.run)
        if quiet_scene:
            conclude(draft, quiet_scene)
    return draft.run


def hold_conversation(engine: Engine, run: Run) -> None:
    """Tell the hooks. They confirm it with the store, so a note whose commit then fails holds nobody."""
    if run.conversation:
        note = {"run_id": run.id, "attempt": str(run.attempt), "store": "shared" if engine.database.shared else "file"}
        write_note(str(engine.home), "hold", run.conversation.id, note)


def _require_recovery(draft: Draft, call: ParkCall) -> None:
    recovery.require_exhausted(draft.run, recovery.evaluate(draft, call.blocker, call.recovery))


def _repeat(draft: Draft, call: ParkCall) -> None:
    """The first account stands. While the scene is unproven, a repeat may name more exceptions."""
    run, park = draft.run, draft.run.park
    if run.state == "stopping" and park:
        jobs = [*park.keep_running, *(job for job in call.keep_running if job not in park.keep_running)]
        if jobs != park.keep_running or call.quiet_seconds > park.quiet_seconds:
            draft.emit(
                events.ExceptionsNamed(keep_running=jobs, quiet_seconds=max(call.quiet_seconds, park.quiet_seconds))
            )
    elif not (run.state == "parked" or run.outcome == "safe_stop") or (park and call.account and park.call != call.key):
        raise wrong_state(run)


async def _write_contract(restart: Restart | None, context: Context) -> tuple[Contract, list[Observation]]:
    if restart and restart.final:
        if restart.when:
            raise invalid("restart", "a final stop has no conditions; give either `when` or `final`")
        if not restart.reason:
            raise _missing("A final Safe Stop needs a reason.", "with restart.reason saying why the run must not go on")
        return Contract(final=True, reason=restart.reason), []
    if restart is None or not restart.when:
        raise _missing(
            "A park needs a condition for restart that the server can check.",
            'with restart.when, such as [{"kind": "signal", "target": NAME}], or [{"kind": "decision"}] for a '
            "pending request; or with restart {final: true, reason}",
        )
    if not restart.resume_at:
        raise _missing("The restart contract does not say where to resume.", "with restart.resume_at")
    when = [await pin(spec, context) for spec in restart.when]
    run = context.run
    for step in run.recovery.steps if run.recovery else []:
        if step.outcome == "pending" and step.request_id not in [each.target for each in when]:
            when.append(await pin(Condition(kind="decision", target=step.request_id), context))
    deadline = parse_moment(restart.deadline, context.now, "restart.deadline") if restart.deadline else None
    contract = Contract(when=when, resume_at=restart.resume_at, verify_first=restart.verify_first, deadline=deadline)
    probes = [probe(each, context) for each in when]
    checks = [await probes[0]] if len(probes) == 1 else await asyncio.gather(*probes)
    if (status := contract_status(contract, checks, context.now)) != "pending":
        found = name_some([each.detail for each in checks if each.settled]) or "its deadline has passed"
        raise _missing(
            f"The restart contract is already {status}: {found}.",
            "with a condition that is unmet now and whose meeting removes the blocker. "
            "If the blocker is gone, go on instead",
        )
    return contract, checks


def _missing(message: str, remedy: str) -> Refusal:
    return Refusal("restart_contract_missing", message, f"Call park_run again {remedy}.")


# Completing the park


async def complete_park(engine: Engine, run_id: str, report: ReportProgress = silently) -> Run:
    """Take a run from `stopping` to `parked`. Safe to repeat, from any process, after a crash at any point.

    Returns the run as it then stands: still `stopping` if the scene is not shown clean.
    """
    async with scene_lock(engine, run_id):
        run = await engine.log.load(run_id)
        workspace = engine.workspace_of(run)
        if run.state != "stopping":
            workspace.thaw()
            return run
        engine.ensure_watcher()  # from here on, it finishes the job if this process dies
        await report("Stopping the run's processes")
        await _note_stopped(engine, run, await workspace.stop(spare_agent=True))
        finding = await workspace.prove(report)
        if finding is None:
            return run
        async with engine.change(run_id) as draft:
            if draft.run.state == "stopping":
                if finding.work:
                    draft.observe(events.WorkSaved(work=finding.work))
                conclude(draft, finding.scene)
        return draft.run


def conclude(draft: Draft, scene: Scene) -> None:
    """Record the scene and, if it will do, end the attempt."""
    park = draft.run.park
    assert park is not None
    will_do = scene.verdict != "not_clean" or park.accepted_by is not None
    if will_do or park.scene is None or _causes(park.scene) != _causes(scene):
        draft.observe(events.SceneChecked(scene=scene))
    if will_do and park.contract.final:
        draft.observe(safe_stop(park))
    elif will_do:
        draft.observe(events.Parked())


def safe_stop(park: Park) -> events.SafeStopped:
    return events.SafeStopped(
        outcome="safe_stop", summary=park.contract.reason, verdict_reason="the run ended in a Safe Stop"
    )


def _causes(scene: Scene) -> set[str | None]:
    """Coarse, so that a scene that stays unclean in the same way does not grow the log."""
    return {each.command for each in scene.remaining}


def scene_lock(engine: Engine, run_id: str) -> AbstractAsyncContextManager[None]:
    """Keeps a stop that is under way from meeting the processes of a later attempt."""
    return locked(engine.home, f"scene-{run_id}")


async def stop_processes_of(engine: Engine, run: Run) -> None:
    """Stop what the run owns, outside a park: after an abort, or between a supervisor's launches."""
    async with scene_lock(engine, run.id):
        if (await engine.log.load(run.id)).attempt == run.attempt:  # or they are the next attempt's
            await _note_stopped(engine, run, await engine.workspace_of(run).stop(spare_agent=False))


async def _note_stopped(engine: Engine, run: Run, stopped: Sequence[Stopped]) -> None:
    if run.live_park and run.live_park.scene:  # an earlier try has put the survivors on record
        stopped = [each for each in stopped if each.ended != "still running"]
    if stopped:
        async with engine.change(run.id) as draft:
            draft.observe(events.ProcessesStopped(processes=stopped[:_LOGGED_PROCESSES], count=len(stopped)))


def park_result(engine: Engine, run: Run) -> dict[str, Any]:
    park = run.park
    if park is None or run.state in WORKING or run.outcome == "aborted":
        raise wrong_state(run)
    scene = plain(park.scene) if park.scene else {"verdict": "unverified", "reason": f"only host {run.host} can look"}
    scene = {
        name: value[:_SHOWN] if isinstance(value, list) else value
        for name, value in scene.items()
        if value and name != "kept_processes"
    }
    details: dict[str, Any] = {
        "park_uri": run_uri(run.id, "park"),
        "scene": {"remaining": [], **scene, "stopped": plain(park.stopped[:_SHOWN])},
        **({"request_id": park.recovery.request_id} if park.recovery.request_id else {}),
    }
    if run.state == "stopping":
        found = [each.describe() for each in park.scene.remaining] if park.scene else [scene["reason"]]
        raise Refusal(
            "scene_not_clean",
            f"The decision and account are saved, but the scene is not shown clean: {name_some(found)}.",
            "Take no more work. Stop that process if you may; if it must survive, name it in "
            "`keep_running`; otherwise tell the user. Then repeat park_run. The watcher also keeps trying.",
            **header_of(run),
            **details,
        )
    if run.state == "finished":
        ended = {"outcome": run.outcome, "verdict": run.verdict, "wake": {"autonomous": False, "route": "none"}}
        return success(run, "The run has ended in a Safe Stop. Tell the user why, and stop.", **details, **ended)
    return success(
        run,
        "Do no more work on this run. Tell the user what the park record needs from them, and end your turn.",
        **details,
        wake=describe_route(run, engine.settings),
    )
