"""These are the everyday calls of a working agent: start, report progress, weigh recovery."""

import re
import secrets
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from safepark.canonical import fingerprint
from safepark.checks.caller import Caller
from safepark.checks.witness import commands_seen, refused_command
from safepark.core.log import events
from safepark.core.log.states import WORKING, require
from safepark.core.model.reports import Blocker, Step
from safepark.core.model.run import RUN_ID, Request, Run
from safepark.core.rules import recovery
from safepark.engine import Engine
from safepark.entry.begin import find_placement
from safepark.entry.locate import Target
from safepark.entry.resume_command import keep_origin
from safepark.errors import invalid

_DECLARED = {"objective", "workspace", "done_when", "mandate", "capabilities"}
_OPENING_EVENTS = 50


def new_run_id() -> str:
    return f"run-{secrets.token_hex(6)}"


def check_run_id(run_id: str) -> str:
    if not re.fullmatch(RUN_ID, run_id):
        raise invalid("id", "a run id is up to 100 letters, digits, dots, hyphens and underscores")
    return run_id


class Started(NamedTuple):
    run: Run
    how: Literal["opened", "repeated", "id_taken"]
    standing_requests: Sequence[Request] = ()  # what other runs in the workspace were denied, or still await


async def start_run(
    engine: Engine,
    caller: Caller,
    objective: str,
    run_id: str | None = None,
    workspace: str | None = None,
    done_when: Sequence[str] = (),
    mandate: Sequence[str] = (),
    capabilities: Sequence[str] = (),
    parent: str | None = None,
) -> Started:
    opening = events.RunStarted(
        objective=objective,
        workspace=caller.choose_workspace(workspace),
        done_when=list(done_when),
        mandate=list(mandate),
        mandate_by="person" if caller.actor.kind == "person" else None,
        capabilities=list(capabilities),
        host=engine.host,
        owner=caller.owner,
    )
    if run_id is None and caller.owner:
        for run in await engine.log.runs(states=WORKING, owner=caller.owner.id, limit=1):
            if await _was_just_opened_so(engine, run, opening) and parent in (None, run.parent):
                return Started(run, "repeated")
    taken = await engine.log.find(run_id or "")
    if taken:
        return Started(taken, "id_taken")
    if await engine.whole.log.find(run_id or ""):
        raise invalid("run_id", "that id cannot be used; choose another, or leave it out")
    placement = await find_placement(engine, caller, opening.workspace, declared=True, parent_id=parent)
    async with engine.change(run_id or new_run_id(), caller.actor) as draft:
        if draft.exists:
            return Started(draft.run, "id_taken")
        placement.open(draft, opening)
        if caller.conversation:
            draft.observe(events.ConversationBound(**caller.joining()))
    keep_origin(engine, caller, draft.run_id, draft.run)
    caller.attempts[draft.run_id] = 1
    return Started(draft.run, "opened", await engine.log.standing_requests(draft.run))


async def _was_just_opened_so(engine: Engine, run: Run, opening: events.RunStarted) -> bool:
    if run.objective != opening.objective:
        return False
    first, *later = await engine.log.events(run.id, limit=_OPENING_EVENTS)
    is_untouched = run.seq < _OPENING_EVENTS and all(each.at == first.at for each in later)
    return is_untouched and first.event.model_dump(include=_DECLARED) == opening.model_dump(include=_DECLARED)


async def record_progress(
    target: Target,
    note: str | None = None,
    started: Sequence[str] = (),
    done: Sequence[str] = (),
    remaining: Sequence[str] | None = None,
    evidence: Sequence[str] = (),
) -> Run:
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
    return draft.run


async def evaluate_recovery(target: Target, blocker: Blocker | None, step: Step) -> Run:
    async with target.change() as draft:
        require(draft.run, events.RecoveryEvaluated)
        commands = commands_seen(target.engine, draft.run, target.caller.conversation)
        recovery.evaluate(draft, blocker, [step], refused_command(draft.run, blocker, commands))
    return draft.run
