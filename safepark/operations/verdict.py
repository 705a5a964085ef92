"""Giving the verdict: at the finish, and again while a run that succeeded is not proven."""

from collections.abc import Sequence

from safepark.checks.seals import check_seal
from safepark.core import events
from safepark.core.model import Run, Seal
from safepark.core.verdict import lacks_authority, unaccepted_change, verdict_given
from safepark.engine import Engine


async def doubt_about(engine: Engine, run: Run, outcome: str | None, cited: Sequence[Seal]) -> str | None:
    if outcome != "succeeded":
        return f"the outcome is {outcome}"
    if not cited:
        return "success is claimed, but no seal backs it"
    for seal in cited:
        check = await check_seal(engine, run, seal.id)
        if check.problems:
            return f"{seal.id} does not verify now: {check.problems[0]}"
    return lacks_authority(cited) or unaccepted_change(run)


async def renew_verdict(engine: Engine, run: Run) -> Run:
    if not run.can_still_be_proven:
        return run
    doubt = await doubt_about(engine, run, run.outcome, run.latest_seals())
    async with engine.change(run.id) as draft:
        if draft.run.can_still_be_proven and draft.run.seals == run.seals and doubt != draft.run.verdict_reason:
            draft.observe(events.VerdictRenewed(verdict=verdict_given(doubt), verdict_reason=doubt))
    return draft.run
