"""The everyday calls of a working agent: start, report progress, weigh recovery."""

import re
import secrets
from collections.abc import Sequence
from typing import Any, Literal

from safepark.canonical import fingerprint
from safepark.checks.caller import Caller
from safepark.core import events, recovery
from safepark.core.model import RUN_ID
from safepark.core.reports import Blocker, Step
from safepark.core.states import WORKING, require, success
from safepark.engine import Engine
from safepark.errors import invalid
from safepark.operations.locate import Target
from safepark.text import clip


def new_run_id() -> str:
    return f"run-{secrets.token_hex(6)}"


def check_run_id(run_id: str) -> str:
    if not re.fullmatch(RUN_ID, run_id):
        raise invalid("id", "a run id is up to 100 letters, digits, dots, hyphens and underscores")
    return run_id


async def start_run(
    engine: Engine,
    caller: Caller,
    objective: str,
    run_id: str | None = None,
    workspace: str | None = None,
    done_when: Sequence[str] = (),
    mandate: Sequence[str] = (),
    capabilities: Sequence[str] = (),
) -> dict[str, Any]:
    declared: dict[str, Any] = {
        "objective": objective,
        "workspace": caller.choose_workspace(workspace),
        "done_when": list(done_when),
        "mandate": list(mandate),
        "capabilities": list(capabilities),
    }
    if run_id is None and caller.owner:
        for run in await engine.log.runs(states=WORKING, owner=caller.owner.id, limit=1):
            if run.seq <= 2 and all(getattr(run, name) == value for name, value in declared.items()):
                return success(run, "This run was just opened by the same call; go on with it.", accepted=True)
    async with engine.change(run_id or new_run_id(), caller.actor) as draft:
        if draft.exists:
            return success(
                draft.run, "That id is taken, and nothing was changed. Resume it or choose another.", accepted=False
            )
        mandate_by: Literal["person"] | None = "person" if caller.actor.kind == "person" else None
        draft.emit(events.RunStarted(**declared, host=engine.host, owner=caller.owner, mandate_by=mandate_by))
        if caller.conversation:
            draft.observe(events.ConversationBound(**caller.joining()))
    run = draft.run
    caller.attempts[run.id] = 1
    standing_requests = [
        f"{request.id} is {request.status_at(draft.now)}: {clip(request.question, 200)}"
        for request in await engine.log.standing_requests(run)
    ]
    return success(
        run,
        f"Work on it, and call record_progress as you go. Start long jobs with `safepark exec --run {run.id} -- CMD`.",
        accepted=True,
        workspace=run.workspace,
        **({"standing_requests": standing_requests} if standing_requests else {}),
    )


async def record_progress(
    target: Target,
    note: str | None = None,
    started: Sequence[str] = (),
    done: Sequence[str] = (),
    remaining: Sequence[str] | None = None,
    evidence: Sequence[str] = (),
) -> dict[str, Any]:
    told: dict[str, Any] = {
        "note": note,
        "started": started or None,
        "done": done or None,
        "remaining": remaining,
        "evidence": evidence or None,
    }
    async with target.change() as draft:
        require(draft.run, events.ProgressRecorded)
        if all(value is None for value in told.values()):
            raise invalid("note", "there is nothing to record; give a note, steps or evidence")
        call = fingerprint(draft.run.attempt, told)[:16]
        if draft.run.progress.call != call:
            draft.emit(events.ProgressRecorded(**told, call=call))
    return success(draft.run, "Go on.")


async def evaluate_recovery(target: Target, blocker: Blocker | None, step: Step) -> dict[str, Any]:
    async with target.change() as draft:
        require(draft.run, events.RecoveryEvaluated)
        weighed = recovery.evaluate(draft, blocker, [step])
    asked = {"request_id": weighed.request_id} if weighed.request_id else {}
    return success(draft.run, recovery.next_call(draft.run, weighed), **asked)
