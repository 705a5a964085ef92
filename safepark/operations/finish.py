"""An agent's work ends in a finish, or is interrupted. Either way it is saved, and its leftovers are listed.

The outcome is the agent's word; the verdict is the server's.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypedDict

from safepark.canonical import fingerprint
from safepark.checks.caller import Caller
from safepark.checks.gates import changes_now
from safepark.checks.witness import last_test_seen
from safepark.core.log import events
from safepark.core.log.states import header_of, require
from safepark.core.model.run import Run, Seal
from safepark.core.rules.messages import as_told, deliver
from safepark.core.rules.next_step import GateOutcome, outcome_of_gates
from safepark.core.rules.verdict import Finish, joined_proof
from safepark.engine import Engine
from safepark.entry.checkpoints import save_work, take_checkpoint
from safepark.entry.locate import Target, named
from safepark.entry.spending import count_spending
from safepark.errors import Refusal, not_found
from safepark.proof.bind import bind_to_head
from safepark.proof.seal import SealCall, seal_artifact
from safepark.proof.verdict import weigh_evidence
from safepark.remedies import Remedy

Outcome = Literal["succeeded", "failed", "timed_out", "aborted"]
_LISTED_PROCESSES = 30


async def finish_run(target: Target, outcome: Outcome, summary: str, seals: Sequence[str] | None = None) -> Run:
    run = target.rehearse().run
    if _repeats(run, outcome, summary):
        return run
    target.caller.refuse_to_end_a_relative(run)
    require(run, events.Finished)
    await _hear_first(target, run)
    if outcome == "succeeded" and run.running_loop and run.task:  # Its night proves and lands it, after the turn.
        async with target.change() as draft:
            draft.emit(events.ProgressRecorded(call=fingerprint(summary), note=summary))
        return draft.run
    if outcome == "succeeded" and run.running_loop and run.running_loop.gate:
        run, passed = await _pass_gates(target)
        seals = sorted({*(seals or []), *passed})
    finish = await prepare_finish(target.engine, run, outcome, summary, _cited(run, seals))
    async with target.change() as draft:
        if not _repeats(draft.run, outcome, summary):
            finish.record(draft)
    return draft.run


async def _hear_first(target: Target, run: Run) -> None:
    """With no hooks, this is the last chance for a person's message."""
    if run.unheard:
        async with target.change() as draft:
            deliver(draft, run.unheard)
        raise Refusal("wrong_state", as_told(run.unheard), Remedy("heed_it_and_finish"), **header_of(run))


async def prepare_finish(engine: Engine, run: Run, outcome: Outcome, summary: str, cited: Sequence[Seal]) -> Finish:
    """Do the slow part of a finish, for the agent, its supervisor and a sub-agent's hook alike."""
    await count_spending(engine, run)
    saving = await take_checkpoint(engine, run, "end")
    evidence = await weigh_evidence(engine, run, outcome, cited, saving)
    await bind_to_head(engine, run, [] if run.task else cited, saving.state)
    return Finish(
        outcome,
        summary,
        [seal.id for seal in cited],
        evidence,
        **await leftovers(engine, run),
        work=saving.work,
        unsaved=saving.problem,
        last_test=last_test_seen(engine, run),
        is_elsewhere=bool(run.workspace) and not engine.is_host_of(run),
    )


async def _pass_gates(target: Target) -> tuple[Run, Sequence[str]]:
    """Under `--until-done --gate`, the person has said what success is."""
    try:
        run, outcome = await seal_with_its_gates(target.engine, target.caller, target.run_id, target.attempt)
    except Refusal as refusal:
        if refusal.code == "gate_failed":
            refusal.remedy = Remedy("mend_it_and_finish")
        raise
    if outcome is None:
        message = "The run finishes only once its gates have passed, and one is still running."
        raise Refusal("wrong_state", message, Remedy("finish_once_the_gate_has_run"), **header_of(run))
    if outcome.kind != "passed":
        proof = joined_proof(list(run.proofs.values()))
        raise Refusal("gate_failed", outcome.problem, Remedy("mend_it_or_say_why"), output=outcome.output, proof=proof)
    return run, outcome.seals


async def seal_with_its_gates(
    engine: Engine, caller: Caller, run_id: str, attempt: int | None = None
) -> tuple[Run, GateOutcome | None]:
    """Seal a loop's workspace with each of its gates. Raises if one fails, and returns no outcome while one runs."""
    run, seals = await engine.log.load(run_id), []
    for gate in run.loop.all_gates if run.loop else ():
        sealing = await seal_artifact(await named(engine, caller, run_id, attempt), SealCall(".", gate.name))
        run = sealing.run
        if sealing.seal is None:
            return run, None
        seals.append(sealing.seal)
    return run, outcome_of_gates(run, seals, await changes_now(engine, run))


class Leftovers(TypedDict):
    left_running: list[str]
    left_processes: list[str] | None


async def leftovers(engine: Engine, run: Run) -> Leftovers:
    """Look for what is still running."""
    running = await engine.workspace_of(run).left_running()
    identities = [identity for _, identity in running if identity]
    listed = [
        f"{each.label}: {each.command}" + ("" if identity else f" ({each.why})")
        for each, identity in running[:_LISTED_PROCESSES]
    ]
    children = await engine.log.descendants_of(run.id)
    listed += [f"child run {each.id}: {each.state}" for each in children if each.state != "finished"][
        :_LISTED_PROCESSES
    ]
    return {"left_running": listed, "left_processes": identities or None}


def _cited(run: Run, seal_ids: Sequence[str] | None) -> list[Seal]:
    if seal_ids is None:
        return run.latest_seals()
    for seal_id in seal_ids:
        if seal_id not in run.seals:
            raise not_found(f"seal of run {run.id} with the id", seal_id)
    return [run.seals[seal_id] for seal_id in seal_ids]


def _repeats(run: Run, outcome: str, summary: str) -> bool:
    return run.state == "finished" and (run.outcome, run.summary) == (outcome, summary)


async def interrupt(engine: Engine, run: Run, why: str, last_seen: datetime | None = None) -> Run:
    """Nothing is stopped, and any agent may take the run over."""
    await save_work(engine, run, "interruption")
    left = await leftovers(engine, run)
    async with engine.change(run.id) as draft:
        if (draft.run.state, draft.run.owner, draft.run.attempt) == ("active", run.owner, run.attempt):
            draft.observe(events.Interrupted(why=why, left_running=left["left_running"] or None, last_seen=last_seen))
    return draft.run
