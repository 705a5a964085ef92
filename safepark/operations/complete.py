"""Taking a run from `stopping` to `parked`. Safe to repeat, from any process, after a crash at any point."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from safepark.checks.caller import ReportProgress, silently
from safepark.conversations import read_note
from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.model import Conversation, Run
from safepark.core.scene import SavedWork, Scene, Seen, Stopped
from safepark.engine import Engine
from safepark.host.scene.identity import boot_id, lineage
from safepark.host.scene.ownership import Census, Ownership
from safepark.host.scene.proof import NO_WORKSPACE, Proof
from safepark.host.scene.stopping import Sweep, describe, find_owned, thaw
from safepark.host.scene.table import process_table
from safepark.host.snapshots.capture import save_work
from safepark.locks import locked

_LOGGED_PROCESSES = 200


def scene_lock(engine: Engine, run_id: str) -> AbstractAsyncContextManager[None]:
    return locked(engine.home, f"scene-{run_id}")


def frozen_journal(engine: Engine, run_id: str) -> Path:
    return engine.home / "frozen" / run_id


async def complete_park(engine: Engine, run_id: str, report: ReportProgress = silently) -> Run:
    """Returns the run as it then stands: still `stopping` if the scene is not clean."""
    async with scene_lock(engine, run_id):
        run = await engine.log.load(run_id)
        if run.state != "stopping" or run.park is None or run.host != engine.host:
            thaw(frozen_journal(engine, run_id))
            return run
        # From here on, the watcher finishes the job if this process dies.
        engine.ensure_watcher()
        ownership = await ownership_of(engine, run)
        await report("Stopping the run's processes")
        await _sweep(engine, run, ownership)
        scene, work = await _prove(engine, run, ownership, report)
        async with engine.change(run_id) as draft:
            if draft.run.state == "stopping":
                if work:
                    draft.observe(events.WorkSaved(work=work))
                conclude(draft, scene)
        return draft.run


def conclude(draft: Draft, scene: Scene) -> None:
    park = draft.run.park
    assert park is not None
    settled = scene.verdict != "not_clean" or park.accepted_by is not None
    if settled or park.scene is None or _causes(park.scene) != _causes(scene):
        draft.observe(events.SceneChecked(scene=scene))
    if settled and park.contract.final:
        reason = park.contract.reason
        draft.observe(
            events.SafeStopped(outcome="safe_stop", summary=reason, verdict_reason="the run ended in a Safe Stop")
        )
    elif settled:
        draft.observe(events.Parked())


def _causes(scene: Scene) -> set[str | None]:
    """Coarse, so that a scene that stays unclean in the same way does not grow the log."""
    return {each.command for each in scene.remaining}


async def nothing_to_prove(engine: Engine, run: Run) -> Scene | None:
    """The scene of a run with no workspace and no process, which can park in the same commit that decides it."""
    if run.workspace or run.host != engine.host:
        return None
    owned = find_owned(process_table(engine.settings), await ownership_of(engine, run))
    return Scene(verdict="unverified", reason=NO_WORKSPACE) if owned == [] else None


async def stop_processes_of(engine: Engine, run: Run) -> None:
    """Stop what the run owns, outside a park: after an abort, or between a supervisor's launches."""
    async with scene_lock(engine, run.id):
        if (await engine.log.load(run.id)).attempt == run.attempt:  # or they are the next attempt's
            await _sweep(engine, run, await ownership_of(engine, run, spare_agent=False))


async def still_running(engine: Engine, run: Run) -> list[Seen]:
    census = Census(process_table(engine.settings), await ownership_of(engine, run))
    found = await asyncio.to_thread(lambda: list(census.sweep()))
    return [Seen(pid=process.pid, command=describe(process), why=why) for process, why in found]


async def ownership_of(engine: Engine, run: Run, spare_agent: bool = True) -> Ownership:
    park = run.live_park
    spared: set[str | None] = {*lineage(), *(park.spared if park and spare_agent else ())}
    if run.supervision and run.owner:
        spared.add(run.owner.process)
    else:  # under a supervisor, the client is the run's own job
        spared.update(conversation.process for conversation in run.conversations)
    conversations = [marked for each in run.conversations if (marked := await _while_it_marks(engine, run, each))]
    kept_before = dict.fromkeys(run.kept_processes, "an earlier park kept it running")
    jobs = park.keep_running if park else ()
    return Ownership(run.id, str(engine.home), conversations, frozenset(filter(None, spared)), jobs, kept_before)


async def _while_it_marks(engine: Engine, run: Run, conversation: Conversation) -> Conversation | None:
    """The conversation, cut to the time in which what it started was this run's work."""
    if conversation.boot != boot_id() or (run.park and run.park.parked_at and run.park.attempt == run.attempt):
        return None
    # With two live runs in one conversation, its marker cannot say whose a process is.
    others = await engine.log.runs(states=("active", "waiting"), conversation=conversation.id, limit=2)
    if any(other.id != run.id for other in others):
        return None
    lifted = read_note(str(engine.home), "lifted", conversation.id)
    if lifted and (lifted["run_id"], lifted["attempt"]) == (run.id, str(run.attempt)):
        return conversation.model_copy(update={"until": conversation.until or int(lifted["ticks"])})
    return conversation


async def _sweep(engine: Engine, run: Run, ownership: Ownership) -> None:
    settings = engine.settings
    sweep = Sweep(process_table(settings), ownership, frozen_journal(engine, run.id))
    stopped: Sequence[Stopped] = await asyncio.to_thread(sweep.run, settings.stop_grace_seconds)
    retried = run.live_park is not None and run.live_park.scene is not None
    if stopped := [each for each in stopped if not (retried and each.ended == "still running")]:
        async with engine.change(run.id) as draft:
            draft.observe(events.ProcessesStopped(processes=stopped[:_LOGGED_PROCESSES], count=len(stopped)))


async def _prove(
    engine: Engine, run: Run, ownership: Ownership, report: ReportProgress
) -> tuple[Scene, SavedWork | None]:
    park, settings = run.park, engine.settings
    assert park is not None
    proof = Proof(process_table(settings), ownership, run.workspace, settings)
    if proof.workspace is None:
        await asyncio.to_thread(proof.look_at_processes)
        return proof.scene(0, 0), await save_work(
            engine, run, None, {}
        ) if park.account.logs and not park.work else None

    quiet_seconds = max(settings.quiet_seconds, park.quiet_seconds)
    await report("Looking for writers, and saving the work")
    await asyncio.to_thread(proof.open_window)
    opened, watched = time.monotonic(), len(proof.stamps)
    # This work fits inside the window, and the window's end shows that what was saved is one consistent state.
    await asyncio.to_thread(proof.look_at_processes)
    if proof.disturbances and not park.accepted_by:
        return proof.scene(0, 0), None if park.work else await save_work(engine, run, proof.workspace, proof.stamps)
    # A retry saves only once it succeeds, or every failed one would leave content that nothing names.
    retried = dict(proof.stamps) if park.work else None
    work = None if park.work else await save_work(engine, run, proof.workspace, proof.stamps)
    while (left := opened + quiet_seconds - time.monotonic()) > 0:
        await report(f"Watching {watched} files stay still: {left:.0f} s to go")
        await asyncio.sleep(min(left, 5))
    await asyncio.to_thread(proof.close_window)
    await asyncio.to_thread(proof.look_at_processes)
    if retried is not None and (park.accepted_by or not proof.disturbances):
        work = await save_work(engine, run, proof.workspace, retried)
    return proof.scene(quiet_seconds, watched), work
