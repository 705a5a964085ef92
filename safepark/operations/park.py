"""A park goes from its call to its last commit in three steps.

1. Decide: hold the call to the recovery order, pin its restart contract, and commit `stop_decided`.
2. Complete: stop the run's processes, watch its folder stay still while the work is saved, and commit `parked`.
3. Check that the agent can be woken, before it is told so.

The first commit is all that the caller must live for. Anyone can repeat the second step, and the watcher does.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from safepark.canonical import fingerprint
from safepark.checks.caller import storable_path
from safepark.checks.evaluate import pin, probe_all
from safepark.checks.kind import Context
from safepark.checks.permits import Unpermitted, own_folders, permit_file
from safepark.checks.witness import commands_seen, refused_command, witness_of
from safepark.clock import parse_moment
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING, require, wrong_state
from safepark.core.model.conditions import Condition, Observation
from safepark.core.model.reports import Account, Blocker, KeptJob, Restart, Step
from safepark.core.model.run import Contract, Park, Run
from safepark.core.model.scene import Scene
from safepark.core.rules import recovery
from safepark.core.rules.settle import contract_status
from safepark.engine import Engine
from safepark.entry.checkpoints import Saving, why_not_saved
from safepark.entry.locate import Target
from safepark.entry.spending import count_spending
from safepark.entry.stopping import is_being_woken, note_stopped, scene_lock
from safepark.errors import Refusal, invalid
from safepark.host.processes.identity import lineage
from safepark.host.scene.exemptions import check_kept_jobs
from safepark.host.workspace import ReportProgress, silently
from safepark.operations.wake_check import WakeCheck, check_wake
from safepark.proof.verdict import ask_at_a_park
from safepark.remedies import Remedy, RemedyName
from safepark.text import name_some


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


class ParkOutcome(NamedTuple):
    run: Run
    wake: WakeCheck


async def park_run(target: Target, call: ParkCall) -> ParkOutcome:
    """Returns the run as the call leaves it: parked, ended in a Safe Stop, or `stopping` if the scene is not clean."""
    rehearsal = target.rehearse()
    target.caller.refuse_to_end_a_relative(rehearsal.run)
    check_kept_jobs(call.keep_running, rehearsal.run.workspace)
    if rehearsal.run.state in WORKING:
        try:
            run = await _decide(target, call, rehearsal)
        except _Overtaken:
            target.found = await target.engine.log.find(target.run_id)
            return await park_run(target, call)
    else:
        async with target.change() as draft:
            _repeat(draft, call)
        run = draft.run
    if run.state == "stopping":
        run = await complete_park(target.engine, run.id, target.caller.report)
    return ParkOutcome(run, check_wake(target.engine, run))


# Deciding


class _Overtaken(Exception):
    """The run changed while the contract was probed, so that the contract names other requests than it must."""


async def _decide(target: Target, call: ParkCall, rehearsal: Draft) -> Run:
    # The rules are rehearsed first, because probing the contract is too slow to do inside a transaction.
    commands = commands_seen(target.engine, rehearsal.run, target.caller.conversation)
    refused = refused_command(rehearsal.run, call.blocker, commands)
    rehearsal = await _rehearse_recovery(target, call, rehearsal, refused)
    if (account := call.account) is None:
        raise invalid("account", "a park needs an account, with at least what you observed")
    try:
        logs_at = await _permitted_logs(target, rehearsal.run, account.logs)
        contract, checks = await _write_contract(target, call.restart, rehearsal.run)
    except Unpermitted as missing:
        raise await target.ask(missing.permit) from None
    witness = await witness_of(target.engine, rehearsal.run, account, commands)
    scene = None
    if not (account.logs or call.keep_running):
        scene = await target.engine.workspace_of(rehearsal.run).check_scene_at_once()

    async with target.change(rehearsal) as draft:
        if draft.run.state not in WORKING:  # a twin of this call got there first
            _repeat(draft, call)
            return draft.run
        if draft.run is not rehearsal.run:  # it has moved since, so the rehearsal was not adopted
            _require_recovery(draft, call, refused)
            if _asked(draft.run) != _asked(rehearsal.run):
                raise _Overtaken
        draft.emit(
            events.StopDecided(
                call=call.key,
                outcome=call.outcome,
                account=account,
                logs_at=logs_at or None,
                contract=contract,
                checks=checks,
                keep_running=list(call.keep_running) or None,
                quiet_seconds=call.quiet_seconds or None,
                spared=None if scene else sorted(lineage()),
            )
        )
        if witness:
            draft.observe(events.Witnessed(witness=witness))
        if scene:  # with no folder and no process, the same commit completes the park
            conclude(draft, scene)
    return draft.run


async def _rehearse_recovery(target: Target, call: ParkCall, rehearsal: Draft, refused: str | None) -> Draft:
    with suppress(Refusal):
        _require_recovery(rehearsal, call, refused)
        return rehearsal
    # Refused, so once more for real, which keeps the steps that were sound.
    async with target.change() as draft:
        require(draft.run, events.StopDecided)
        _require_recovery(draft, call, refused)
    return Draft(draft.run_id, draft.run, draft.actor, draft.now)


def _require_recovery(draft: Draft, call: ParkCall, refused: str | None) -> None:
    weighed = recovery.evaluate(draft, call.blocker, call.recovery, refused)
    with recovery.noting_refusals(draft):
        recovery.require_exhausted(draft.run, weighed)


async def _permitted_logs(target: Target, run: Run, logs: Sequence[str]) -> dict[str, str]:
    caller = target.caller
    paths = {log: os.path.join(run.workspace or "", os.path.expanduser(log)) for log in logs}
    paths = {
        log: storable_path(caller.confine(path, "account.logs"), "account.logs") or "" for log, path in paths.items()
    }
    own = await own_folders(run, caller.workspace) if logs else []
    return {log: await permit_file(target.engine, run, path, own) for log, path in paths.items()}


async def _write_contract(target: Target, restart: Restart | None, run: Run) -> tuple[Contract, list[Observation]]:
    """Return the contract, and what a first look at each of its conditions found."""
    restart = restart or Restart()
    if restart.final:
        return _final_contract(restart), []
    context = Context(target.engine, run, target.engine.clock.now(), target.caller, in_contract=True)
    contract = await _pin_contract(restart, context)
    checks = await probe_all(contract.when, context)
    status = contract_status(contract, checks, context.now)
    if status != "pending":
        found = name_some([each.detail for each in checks if each.settled]) or "its deadline has passed"
        raise _no_contract(f"The restart contract is already {status}: {found}.", "give_an_unmet_condition")
    return contract, checks


def _final_contract(restart: Restart) -> Contract:
    if restart.when:
        raise invalid("restart", "a final stop has no conditions; give either `when` or `final`")
    if not restart.reason:
        raise _no_contract("A Safe Stop needs a reason.", "give_a_final_reason")
    return Contract(final=True, reason=restart.reason)


async def _pin_contract(restart: Restart, context: Context) -> Contract:
    if not restart.when:
        raise _no_contract(
            "A park needs a condition for restart that the server can check.", "give_a_restart_condition"
        )
    if not restart.resume_at:
        raise _no_contract("The restart contract does not say where to resume.", "give_a_resume_point")
    when = [await pin(spec, context) for spec in restart.when]
    for request_id in _awaited_requests(context.run):
        if request_id not in [each.target for each in when]:
            when.append(await pin(Condition(kind="decision", target=request_id), context))
    contract = Contract(when=when, resume_at=restart.resume_at, verify_first=restart.verify_first)
    if restart.deadline:
        contract.deadline = parse_moment(restart.deadline, context.now, "restart.deadline")
    return contract


def _awaited_requests(run: Run) -> list[str | None]:
    assert run.recovery is not None
    return [step.request_id for step in run.recovery.steps if step.outcome == "pending"]


def _asked(run: Run) -> tuple[object, ...]:
    """Return the requests that a contract takes from the recovery.

    A new one's id depends on those that came before it.
    """
    assert run.recovery is not None
    return run.recovery.request_id, _awaited_requests(run)


def _no_contract(message: str, remedy: RemedyName) -> Refusal:
    return Refusal("restart_contract_missing", message, Remedy(remedy))


def _repeat(draft: Draft, call: ParkCall) -> None:
    """The first account stands. While the scene is unproven, a repeat may name more exceptions."""
    run, park = draft.run, draft.run.park
    if park is None or not (run.live_park or run.outcome == "safe_stop"):
        raise wrong_state(run)
    if run.state == "stopping":
        new_jobs = [job for job in call.keep_running if job not in park.keep_running]
        if new_jobs or call.quiet_seconds > park.quiet_seconds:
            quiet_seconds = max(call.quiet_seconds, park.quiet_seconds)
            draft.emit(events.ExceptionsNamed(keep_running=park.keep_running + new_jobs, quiet_seconds=quiet_seconds))
    elif call.account and park.call != call.key:
        raise wrong_state(run)


# Completing


async def complete_park(engine: Engine, run_id: str, report: ReportProgress = silently) -> Run:
    """Take a run from `stopping` to `parked`. Safe to repeat, from any process, after a crash at any point.

    Returns the run as it then stands: still `stopping` if the scene is not shown clean.
    """
    async with scene_lock(engine, run_id):
        run = await engine.log.load(run_id)
        workspace = engine.workspace_of(run)
        if not run.awaits_clean_check or is_being_woken(run):
            workspace.thaw()
            return run
        if workspace.is_here and run.park and not run.park.scene:
            engine.hold_conversation(run)  # Whoever decided the park may have died since, or be on another host.
        engine.ensure_watcher()  # from here on, it finishes the job if this process dies
        await count_spending(engine, run)
        await report("Stopping the run's processes")
        await note_stopped(engine, run, await workspace.stop(spare_agent=True))
        try:
            finding = await workspace.check_scene(report)
        except OSError as error:
            async with engine.change(run_id) as draft:
                Saving(problem=why_not_saved(error)).record(draft)
            raise
        if finding is None:
            return run
        async with engine.change(run_id) as draft:
            if draft.run.awaits_clean_check:
                if finding.work:
                    draft.observe(events.WorkSaved(work=finding.work))
                conclude(draft, finding.scene)
        return await ask_at_a_park(engine, draft.run)


def conclude(draft: Draft, scene: Scene) -> None:
    """Record the scene and, if it will do, end the attempt."""
    park = draft.run.park
    assert park is not None
    will_do = scene.verdict != "not_clean" or park.accepted_by is not None
    if will_do or park.scene is None or _causes(park.scene) != _causes(scene):
        draft.observe(events.SceneChecked(scene=scene))
    if will_do and park.contract.final:
        draft.observe(_safe_stop(park))
    elif will_do:
        draft.observe(events.Parked())
    elif draft.run.state == "parked":
        draft.observe(events.ParkReopened())


def _safe_stop(park: Park) -> events.SafeStopped:
    return events.SafeStopped(
        outcome="safe_stop", summary=park.contract.reason, verdict_reason="the run ended in a Safe Stop"
    )


def _causes(scene: Scene) -> set[str | None]:
    """They are coarse, so that a scene that stays unclean in the same way does not grow the log."""
    return {each.command or (None if each.path else each.why) for each in scene.remaining}
