"""Finishing a run. The outcome is the agent's word; the verdict is the server's."""

from collections.abc import Sequence
from typing import Any, Literal

from safepark.checks.seals import check_seal
from safepark.core import events
from safepark.core.model import Run, Seal
from safepark.core.states import require, success
from safepark.engine import Engine
from safepark.errors import not_found
from safepark.operations.bind import bind_to_head
from safepark.operations.locate import Target

Outcome = Literal["succeeded", "failed", "timed_out", "aborted"]


async def finish_run(
    target: Target, outcome: Outcome, summary: str, seals: Sequence[str] | None = None
) -> dict[str, Any]:
    engine = target.engine
    run = target.rehearse().run
    if not _repeats(run, outcome, summary):
        require(run, events.Finished)
        for seal_id in seals or ():
            if seal_id not in run.seals:
                raise not_found(f"seal of run {run.id} with the id", seal_id)
        cited = run.latest_seals() if seals is None else [run.seals[seal_id] for seal_id in seals]
        doubt = await _doubt(engine, run, outcome, cited)
        await bind_to_head(engine, run, cited)
        left = await engine.workspace_of(run).running()
        async with target.change() as draft:
            if not _repeats(draft.run, outcome, summary):
                draft.emit(
                    events.Finished(
                        outcome=outcome,
                        summary=summary,
                        seals=[seal.id for seal in cited],
                        verdict="not_proven" if doubt else "proven",
                        verdict_reason=doubt,
                        left_running=[f"pid {each.pid}: {each.command}" for each in left[:30]],
                    )
                )
        run = draft.run
    next_call = f"Report the outcome and, apart from it, the verdict: {run.verdict}."
    return success(
        run,
        next_call + (" Say what is still running; nothing was stopped." if run.left_running else ""),
        outcome=run.outcome,
        verdict=run.verdict,
        left_running=run.left_running,
        **({"verdict_reason": run.verdict_reason} if run.verdict_reason else {}),
    )


def _repeats(run: Run, outcome: str, summary: str) -> bool:
    return run.state == "finished" and (run.outcome, run.summary) == (outcome, summary)


async def _doubt(engine: Engine, run: Run, outcome: Outcome, cited: Sequence[Seal]) -> str | None:
    if outcome != "succeeded":
        return f"the outcome is {outcome}"
    if not cited:
        return "success is claimed, but no seal backs it"
    for seal in cited:
        check = await check_seal(engine, run, seal.id)
        if problems := [*check.differences, *check.unchecked]:
            return f"{seal.id} does not verify now: {problems[0]}"
    return lacks_authority(cited)


def lacks_authority(seals: Sequence[Seal]) -> str | None:
    if all(seal.authority == "allowed_pattern" for seal in seals):
        return "the agent chose the gate's command; only a gate that the user named or approved is proof"
    return None
