"""The verdict is given at the finish, about its checkpoint. A later seal has it given again, about a later one."""

import asyncio
import re
from collections.abc import Sequence

from safepark.checks.gates import changes_now
from safepark.checks.seals import check_seal
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.run import Judged, Run, Seal
from safepark.core.rules.acceptance import Unaccepted, ask_for_acceptance
from safepark.core.rules.host_tasks import leave_to_its_host
from safepark.core.rules.verdict import give_verdict, lacks_authority
from safepark.engine import Engine
from safepark.entry.checkpoints import Saving, take_checkpoint
from safepark.host.paths import prefix_in
from safepark.host.snapshots.compare import Snapshot
from safepark.text import name_some, shown

_OPEN_BOX = re.compile(rb"^[ \t]*(?:[-*+]|\d+[.)])[ \t]+\[ \]", re.MULTILINE)


async def weigh_evidence(
    engine: Engine, run: Run, outcome: str | None, cited: Sequence[Seal], saving: Saving
) -> Judged:
    judged = Judged(checkpoint=saving.work.in_brief() if saving.work else None)
    judged.flaw = await _flaw(engine, run, outcome, cited, saving) or lacks_authority(cited)
    if judged.flaw is None:
        judged.flaw = await _find_standing_seals(engine, run, cited, saving.state, judged)
        judged.changes = await changes_now(engine, run, saving.state)
    if saving.state and outcome == "succeeded" and not run.task:
        judged.open_boxes = await asyncio.to_thread(_open_boxes, run, saving.state)
    return judged


async def _flaw(engine: Engine, run: Run, outcome: str | None, cited: Sequence[Seal], saving: Saving) -> str | None:
    if outcome != "succeeded":
        return f"the outcome is {outcome}"
    if saving.problem:
        return f"its work is not saved: {saving.problem}"
    for proof in (each for each in run.proofs.values() if each.failure):
        return f"gate {proof.gate} {proof.failure}"
    if not cited:
        return "success is claimed, but no seal backs it"
    for seal in cited:
        check = await check_seal(engine, run, seal.id)
        if check.problems:
            return f"{seal.id} does not verify now: {check.problems[0]}"
    return None


async def _find_standing_seals(
    engine: Engine, run: Run, cited: Sequence[Seal], now: Snapshot | None, judged: Judged
) -> str | None:
    """A seal may be of one file, but its proof is of all the work. Returns the flaw, if there is one."""
    checkpoints, flaw = engine.checkpoints_of(run), "its seals have no proof, since an earlier release made them"
    for proof in Unaccepted(run).proofs:
        if await checkpoints.differences(proof.checkpoint, now) != []:
            return f"gate {proof.gate} found the original tests changed, and has not run on the work as it is now"
    for seal in (each for each in cited if each.authority != "allowed_pattern"):
        since = await checkpoints.differences(seal.proof.checkpoint, now) if seal.proof else None
        if since == [] or seal.authority == "person":
            judged.seals.append(seal.id)
        elif seal.proof:
            flaw = f"the checkpoint that gate {seal.gate} tested is missing or damaged"
            if since:
                flaw = f"the work is not what gate {seal.gate} tested: {name_some(list(map(shown, since)))}"
    return None if judged.seals else flaw


def _open_boxes(run: Run, now: Snapshot) -> dict[str, int]:
    task = " ".join([run.objective, run.supervision.command if run.supervision else "", *run.done_when])
    prefix = prefix_in(now.root, run.workspace or now.root)
    named = {prefix + name.removeprefix("./"): name for name in re.findall(r"[\w./-]+\.(?:md|markdown|txt)\b", task)}
    lists = {version: named[path] for path, version in now.versions(named).items()}
    counts = {lists[version]: len(_OPEN_BOX.findall(content)) for version, content in now.contents.of(lists)}
    return {name: count for name, count in counts.items() if count}


async def ask_at_a_park(engine: Engine, run: Run) -> Run:
    """An agent that was sent back may park to say why a test had to change. The person then decides that at once."""
    park, checkpoints = run.live_park, engine.checkpoints_of(run)
    proofs = Unaccepted(run).proofs
    if not (proofs and park and park.by.kind == "agent" and not park.contract.final):
        return run
    if [each for each in proofs if await checkpoints.differences(each.checkpoint) != []]:
        return run
    changes = await changes_now(engine, run)
    async with engine.change(run.id) as draft:
        if draft.run.live_park:
            ask_for_acceptance(draft, changes, park.recovery.blocker.summary)
    return draft.run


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
    verdict, reason = give_verdict(draft, judged, draft.run.summary)
    if (reason, judged) != (draft.run.verdict_reason, draft.run.judged):
        draft.observe(events.VerdictRenewed(verdict=verdict, verdict_reason=reason, judged=judged))
