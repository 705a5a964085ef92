"""The verdict is given at the finish, and again while a run that succeeded is not proven."""

from collections.abc import Sequence

from safepark.checks.gates import changes_now
from safepark.checks.seals import check_seal
from safepark.core.log import events
from safepark.core.model.run import Run, Seal
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.verdict import Changes, Evidence, lacks_authority, verdict_given
from safepark.engine import Engine


async def weigh_evidence(
    engine: Engine, run: Run, outcome: str | None, cited: Sequence[Seal], changes: Changes | None = None
) -> Evidence:
    if outcome != "succeeded":
        return Evidence(f"the outcome is {outcome}")
    if not cited:
        return Evidence("success is claimed, but no seal backs it")
    for seal in cited:
        check = await check_seal(engine, run, seal.id)
        if check.problems:
            return Evidence(f"{seal.id} does not verify now: {check.problems[0]}")
    return Evidence(lacks_authority(cited), await changes_now(engine, run) if changes is None else changes)


async def renew_verdict(engine: Engine, run: Run, changes: Changes | None = None) -> Run:
    """`changes` is for a caller that has just looked."""
    if not run.can_still_be_proven:
        return run
    if not engine.is_host_of(run):
        async with engine.change(run.id) as draft:
            leave_to_its_host(draft, "judge")
        return draft.run
    evidence = await weigh_evidence(engine, run, run.outcome, run.latest_seals(), changes)
    async with engine.change(run.id) as draft:
        if draft.run.can_still_be_proven and draft.run.seals == run.seals:
            doubt = evidence.doubt(draft)
            if doubt != draft.run.verdict_reason:
                draft.observe(events.VerdictRenewed(verdict=verdict_given(doubt), verdict_reason=doubt))
    return draft.run
