"""The verdict is given at the finish, about its checkpoint. A later seal has it given again, about a later one."""

from collections.abc import Sequence

from safepark.checks.gates import changes_now
from safepark.checks.seals import check_seal
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Judged, Run, Seal
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.verdict import doubt_about, lacks_authority, verdict_given
from safepark.engine import Engine
from safepark.entry.checkpoints import Saving, take_checkpoint


async def weigh_evidence(
    engine: Engine, run: Run, outcome: str | None, cited: Sequence[Seal], saving: Saving
) -> Judged:
    judged = Judged(checkpoint=saving.work.in_brief() if saving.work else None)
    judged.flaw = await _flaw(engine, run, outcome, cited, saving)
    if judged.flaw is None:
        judged.flaw, judged.changes = lacks_authority(cited), await changes_now(engine, run, saving.state)
    return judged


async def _flaw(engine: Engine, run: Run, outcome: str | None, cited: Sequence[Seal], saving: Saving) -> str | None:
    if outcome != "succeeded":
        return f"the outcome is {outcome}"
    if saving.problem:
        return f"its work is not saved: {saving.problem}"
    if not cited:
        return "success is claimed, but no seal backs it"
    for seal in cited:
        check = await check_seal(engine, run, seal.id)
        if check.problems:
            return f"{seal.id} does not verify now: {check.problems[0]}"
    return None


async def judge_again(engine: Engine, run: Run) -> Run:
    """Judge the workspace as it is now, if the run has succeeded and is not proven."""
    if not run.can_still_be_proven:
        return run
    if not engine.is_host_of(run):
        async with engine.change(run.id) as draft:
            leave_to_its_host(draft, "judge")
        return draft.run
    saving = (
        Saving() if run.only_for_seal else await take_checkpoint(engine, run.model_copy(update={"judged": None}), "end")
    )
    judged = await weigh_evidence(engine, run, run.outcome, run.latest_seals(), saving)
    async with engine.change(run.id) as draft:
        if draft.run.can_still_be_proven and draft.run.seals == run.seals:
            if judged.checkpoint != run.left_as:
                saving.record(draft)
            renew_verdict(draft, judged)
    return draft.run


def renew_verdict(draft: Draft, judged: Judged) -> None:
    doubt = doubt_about(draft, judged)
    if (doubt, judged) != (draft.run.verdict_reason, draft.run.judged):
        draft.observe(events.VerdictRenewed(verdict=verdict_given(doubt), verdict_reason=doubt, judged=judged))
