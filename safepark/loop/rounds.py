"""One round of `--until-done`: launch or continue the agent, and judge what it has left."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from safepark import markers
from safepark.checks.caller import Caller
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import SUPERVISORS_CLAIM, Loop, Run
from safepark.core.rules.stops import park_for, record_outage
from safepark.engine import Engine
from safepark.entry.locate import named
from safepark.entry.resume_command import plan_comeback
from safepark.entry.stopping import stop_processes_of
from safepark.errors import Refusal
from safepark.home import write_whole
from safepark.loop.launches import SUPERVISOR, Exit, Launch, is_mine, survives_crash
from safepark.loop.supervise import clear_up_after
from safepark.operations.finish import finish_run, seal_workspace
from safepark.records.brief import brief_now
from safepark.records.prompts import round_text
from safepark.text import printable


class Shortfall(NamedTuple):
    why: str
    gate_output: str | None = None


def as_supervisor(run: Run) -> Caller:
    return Caller(SUPERVISOR, run.owner, run_id=run.id, claim=SUPERVISORS_CLAIM)


def continues_conversation(engine: Engine, run: Run, launch: Launch) -> bool:
    if launch.client is None or run.conversation is None or run.conversation.client != launch.client.name:
        return False
    has_history = os.path.exists(run.conversation.transcript or os.curdir)
    return has_history and plan_comeback(engine, run, os.environ).obstacle is None


async def plan_round(engine: Engine, run: Run, launch: Launch) -> tuple[Launch, dict[str, str]]:
    """The launch, and its variables."""
    variables = {markers.ATTEMPT: str(run.attempt)}
    if run.supervision is None:
        return launch, variables
    if continues_conversation(engine, run, launch):
        return replace(
            launch, argv=plan_comeback(engine, run, os.environ).command(round_text(run)), stdin=""
        ), variables
    brief = (run.resume and run.resume.result.get("brief")) or await brief_now(engine, run)
    text = f"{round_text(run)}\n\n{brief}"
    file = engine.home / "launches" / f"{run.id}.brief.md"
    write_whole(file, os.fsencode(text), durable=False)
    stdin = "\n\n".join(filter(None, [launch.stdin, text]))
    return replace(launch, stdin=stdin), variables | {markers.BRIEF: str(file)}


async def work_digest(engine: Engine, run: Run, loop: Loop) -> str:
    """Changes when the work does. With no workspace, the agent's reports are all there is."""
    workspace = engine.workspace_of(run)
    if workspace.folder is None:
        return run.progress.call
    with suppress(OSError):  # one of its jobs has just removed a file
        artifact = await workspace.digest(".", loop.logs)
        return artifact.digest if artifact else ""
    return os.urandom(8).hex()


async def judge_round(engine: Engine, launch: Launch, ended: Exit, loop: Loop, digest_before: str) -> None:
    """Afterwards the run is finished, parked, waiting, or active for want of another round."""
    run = ended.run
    if run.state != "active" or ended.crash or ended.failure or run.waiters:
        await clear_up_after(engine, ended)
        async with engine.change(run.id, SUPERVISOR) as draft:
            if draft.run.state != "finished" and is_mine(draft.run):
                _record_stop(engine, draft, launch, ended)
        return
    await stop_processes_of(engine, run)  # the gate must pass without them
    changed = await work_digest(engine, run, loop) != digest_before
    shortfall: Shortfall | None = Shortfall(f"The command exited with {ended.code}.")
    if ended.code == 0:
        shortfall = await _try_to_finish(engine, run, loop)
    async with engine.change(run.id, SUPERVISOR) as draft:
        if shortfall and draft.run.state == "active" and is_mine(draft.run):
            draft.emit(events.RoundEnded(how=shortfall.why, changed=changed, gate_output=shortfall.gate_output))


def _record_stop(engine: Engine, draft: Draft, launch: Launch, ended: Exit) -> None:
    is_active = draft.run.state == "active"
    if ended.failure:
        outage = record_outage(draft, ended.failure, engine.settings)
        if is_active:  # and the round does not count
            park_for(draft, outage, launch.reproduction)
            return
    if is_active and ended.crash:
        draft.emit(events.RoundEnded(how=f"The command crashed: {ended.crash}."))
        survives_crash(draft, launch, ended.crash)
    else:
        draft.emit(events.RoundEnded(how="It has parked." if draft.run.live_park else "It waits."))


async def _try_to_finish(engine: Engine, run: Run, loop: Loop) -> Shortfall | None:
    caller, summary, seals = as_supervisor(run), "The command exited with 0.", None
    try:
        if loop.gate:
            while (sealing := await seal_workspace(engine, caller, run.id, loop.gate)).seal is None:
                pass  # each call waits a while for the one execution
            summary, seals = f"The command exited with 0, and gate {loop.gate} passed.", [sealing.seal.id]
        await finish_run(await named(engine, caller, run.id), "succeeded", summary, seals)
    except Refusal as refusal:
        why = printable(refusal.message)
        if refusal.code == "artifact_changed":
            why += " If the gate itself writes that, list it in .gitignore."
        return Shortfall(why, refusal.details.get("output"))
    return None
