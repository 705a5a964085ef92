"""Resuming: check live, let exactly one caller win, and hand over a brief. Nothing is replayed."""

from contextlib import AsyncExitStack
from typing import Any

from safepark.canonical import plain
from safepark.checks.caller import Caller
from safepark.checks.look import ContractLook, look_at_contract, look_at_waiters
from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.model import ResumeWay, Run
from safepark.core.needs import needs_of
from safepark.core.settle import contract_status, recheck_waiter
from safepark.core.states import header_of, success, wrong_state
from safepark.engine import Engine
from safepark.errors import RecordedRefusal, Refusal, invalid
from safepark.operations.locate import callers_runs, the_only
from safepark.operations.operate import stop_without_recovery
from safepark.operations.park import complete_park, scene_lock
from safepark.records.brief import brief_now, render_brief
from safepark.records.findings import Findings, gather_findings
from safepark.records.uris import run_uri

_NEXT = {
    "contract": "Read the brief, do its first checks, then go on from the resume point.",
    "recovery_only": "The restart condition was NOT met, and the mandate is unchanged. Read the brief, then call "
    "evaluate_recovery, park_run or finish_run.",
    "wait": "Read the brief: it says how each wait ended, and what is still pending.",
    "takeover": "The previous agent is gone. Read the brief, and check its unconfirmed steps before repeating any.",
}


async def resume_run(
    engine: Engine,
    caller: Caller,
    run_id: str | None = None,
    claim: str | None = None,
    attempt: int | None = None,
    workspace: str | None = None,
) -> dict[str, Any]:
    run = await engine.log.load(run_id) if run_id else await _choose(engine, caller, workspace)
    caller.confine_to(engine.workspace_of(run))
    claim = claim or caller.claim
    while (result := await _try_resume(engine, caller, run, claim, attempt, workspace)) is None:
        run = await engine.log.load(run.id)  # it moved while we looked
    caller.attempts[run.id] = result["attempt"]
    return result


async def _choose(engine: Engine, caller: Caller, workspace: str | None) -> Run:
    runs = await callers_runs(engine, caller, caller.choose_workspace(workspace), explicit=workspace is not None)
    if not (runs := [run for run in runs if not run.only_for_seal]):
        raise Refusal(
            "not_found",
            "There is no run here to resume, other than any that another live conversation is working on.",
            "Call list_runs, then resume_run with a `run_id`.",
        )
    stopped = [run for run in runs if run.state != "active" or run.ready or engine.workspace_of(run).is_interrupted()]
    return the_only(stopped or runs)


async def _try_resume(
    engine: Engine, caller: Caller, run: Run, claim: str, attempt: int | None, workspace: str | None
) -> dict[str, Any] | None:
    if run.state == "finished":
        raise wrong_state(run)
    interrupted = engine.workspace_of(run).is_interrupted()
    look = await look_at_contract(engine, run) if run.live_park else None
    seen = await look_at_waiters(engine, run) if run.waiters else {}
    if run.state == "active" and not (interrupted or any(each.settled for each in seen.values()) or run.ready):
        return await _already_active(engine, caller, run, claim)
    if attempt is not None:
        caller.fence(run, attempt)
    moved = _move(engine, caller, run, workspace)

    async with AsyncExitStack() as locks:
        if run.state == "stopping":
            # Or the sweep that is under way could stop the new attempt's processes.
            await locks.enter_async_context(scene_lock(engine, run.id))
            engine.workspace_of(run).thaw()
        worth_gathering = look is None or _may_restart(engine, run, look)
        findings = await gather_findings(engine, run.model_copy(update=moved)) if worth_gathering else Findings()
        findings.waiters_now = seen
        async with engine.change(run.id, caller.actor) as draft:
            if _position(draft.run) != _position(run):
                return None
            joining = {**caller.joining(), **moved, "claim": claim}
            if run.supervision and caller.run_id == run.id and not interrupted:
                joining["owner"] = None  # the supervisor stays the owner of its agent's run
            if look:
                look.apply(draft)
                how = _restart(draft)
                if not worth_gathering:
                    return None
                draft.emit(events.Resumed(how=how, **joining))
            else:
                for waiter in list(draft.run.waiters.values()):
                    if waiter.observed == run.waiters[waiter.id].observed:  # or the watcher has seen something newer
                        recheck_waiter(draft, waiter, seen[waiter.id])
                findings.fired = draft.run.fired_waiters
                if interrupted and not findings.fired:
                    _take_over(engine, draft, joining)
                else:
                    draft.emit(events.WaitEnded(how="wait", **joining))
            if draft.run.state == "active":
                result = _result(draft, findings)
                draft.observe(events.Briefed(result=result))
                return result
    raise _crash_loop(await complete_park(engine, run.id))


def _move(engine: Engine, caller: Caller, run: Run, workspace: str | None) -> dict[str, Any]:
    """Only parked work can move, to another host or to where it was restored."""
    folder = caller.choose_workspace(workspace) if workspace else run.workspace
    if run.live_park is None and folder != run.workspace:
        raise invalid("workspace", f"the run works in {run.workspace}, and only a parked run can move")
    elsewhere = (engine.host, folder) != (run.host, run.workspace)
    return {"host": engine.host, "workspace": folder} if run.live_park and elsewhere else {}


def _position(run: Run) -> tuple[object, ...]:
    """What must not have changed between the look and the commit."""
    return (
        run.state,
        run.attempt,
        run.resume.at if run.resume else None,
        run.owner,
        [each.registered_at for each in run.waiters.values()],
    )


def _may_restart(engine: Engine, run: Run, look: ContractLook) -> bool:
    assert run.park is not None
    return (
        bool(run.park.released_by) or contract_status(run.park.contract, look.checks, engine.clock.now()) != "pending"
    )


def _restart(draft: Draft) -> ResumeWay:
    run, park = draft.run, draft.run.live_park
    assert park is not None
    if park.status == "met":
        return "contract"
    if park.released_by:
        return "released"
    if park.status != "pending":
        return "recovery_only"
    pairs = zip(park.contract.when, park.checks, strict=True)
    unmet = [f"{condition.describe()}: {seen.detail}" for condition, seen in pairs if not seen.settled]
    pending = [
        each.id for each in run.requests_with("pending") if each.id in [one.target for one in park.contract.when]
    ]
    raise RecordedRefusal(
        "condition_not_met",
        f"The restart contract is not met: {'; '.join(unmet) or 'only a person can restart this run'}.",
        "Do no work on this run. Tell the user what it needs, or call wait_for_run. "
        f"A person can override the contract with `safepark release {run.id}`.",
        needs=[need._asdict() for need in needs_of(run)],
        **({"request_id": pending[0]} if pending else {}),
    )


def _take_over(engine: Engine, draft: Draft, joining: dict[str, Any]) -> None:
    run = draft.run
    count = 0 if run.progress.attempt == run.attempt else run.forced_restarts + 1
    draft.observe(events.Crashed(how="its owner is gone", forced_restarts=count))
    if count >= (run.supervision.restart_limit if run.supervision else engine.settings.restart_limit):
        stop_without_recovery(
            draft, f"Its agent died {count} times without recording progress.", "failed", by_server=True
        )
    else:
        draft.emit(events.TakenOver(how="takeover", **joining))


def _crash_loop(run: Run) -> Refusal:
    return Refusal(
        "condition_not_met",
        f"Run {run.id} has reached its restart limit, and was parked instead of taken over.",
        f"Do no work on it. Tell the user; `safepark release {run.id}` lets it go on.",
        **header_of(run),
    )


async def _already_active(engine: Engine, caller: Caller, run: Run, claim: str) -> dict[str, Any]:
    if run.resume and run.resume.claim == claim and run.resume.result:
        if claim == caller.claim and run.progress.at and run.progress.at > run.resume.at:
            # No re-sent call, but an agent that has lost its context: the first brief would list done steps as open.
            return run.resume.result | {"brief": await brief_now(engine, run), "next": "The run is yours. Go on."}
        return run.resume.result
    if run.supervision and caller.run_id == run.id and caller.attempts.get(run.id, run.attempt) == run.attempt:
        # The supervisor opened this attempt on the agent's behalf.
        return success(
            run, "Read the brief and go on.", brief=await brief_now(engine, run), drift=plain(Findings().drift)
        )
    if run.resume:
        raise Refusal(
            "already_resumed",
            f"Run {run.id} has been resumed by another caller, and is theirs.",
            f"Do not work on it, unless that caller was you: then pass attempt={run.attempt} with your calls, "
            f"and read {run_uri(run.id, 'brief')}.",
            **header_of(run),
        )
    refusal = wrong_state(run)
    if caller.owns(run):
        refusal.details["brief"] = await brief_now(engine, run)
    elif run.owner and run.owner.kind != "session":
        refusal.next = "Another conversation is working on it. Leave it, or call wait_for_run."
    raise refusal


def _result(draft: Draft, findings: Findings) -> dict[str, Any]:
    run = draft.run
    assert run.resume is not None
    extra = {
        "recovery_only": run.resume.how == "recovery_only",
        "fired": [
            {"operation": each.operation, "status": each.observed.status, "late": bool(each.late_seconds)}
            for each in findings.fired
        ],
        "pending": [{"waiter_id": each.id, "operation": each.operation} for each in run.waiters.values()],
        "broken": findings.broken[:20],
    }
    return success(
        run,
        _NEXT.get(run.resume.how, _NEXT["contract"]),
        brief=render_brief(run, findings, draft.now),
        drift=plain(findings.drift.shortened()),
        **{name: value for name, value in extra.items() if value},
    )
