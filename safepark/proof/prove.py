"""This module proves one checkpoint against another: for a seal, in the evening, and for `safepark prove`."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from safepark.canonical import canonical, fingerprint
from safepark.checks.gates import changes_now, gate_named, loop_gate, places_of, site_of, start_of
from safepark.core.model.loop import Loop, LoopTerms
from safepark.core.model.proof import LISTS, Gate, Proof, Trial, Verdict
from safepark.core.model.run import Baseline, Progress, Run
from safepark.core.model.scene import Checkpoint
from safepark.core.rules.acceptance import Unaccepted
from safepark.core.rules.roll_call import with_status
from safepark.core.rules.verdict import verdict_of
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.gates.bench import open_bench
from safepark.gates.evening import try_in_the_evening
from safepark.gates.ignored import Ignored, sort_ignored
from safepark.gates.outside import neighbours_of
from safepark.gates.pythons import environment_elsewhere
from safepark.gates.runners import Outcome
from safepark.gates.steps import History, Prover
from safepark.gates.work import Work
from safepark.home import write_whole
from safepark.host.files.git import Git
from safepark.host.paths import is_inside, overlap, path_within, prefix_in
from safepark.host.processes.commands import OUTPUT_TAIL
from safepark.host.processes.table import process_table
from safepark.host.scene.writers import own_outputs
from safepark.host.snapshots.checkout import checkout_of
from safepark.host.snapshots.compare import Snapshot
from safepark.remedies import Remedy
from safepark.settings import PROJECT_GATE
from safepark.text import command_line

_LISTED = 50
_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "HEAD")


@asynccontextmanager
async def _prover(
    engine: Engine, run: Run, gate: Gate, start: Snapshot | None, end: Snapshot, history: Path | None = None
) -> AsyncIterator[Prover]:
    site = site_of(engine, run)
    if run.agent:
        theirs = await engine.log.folders_of_others(run.agent)
        site = site._replace(of_other_agents=[each for each in theirs if not overlap(each, end.root)])
    if python := await environment_elsewhere(places_of(run, site, end.root), site.environment):
        site = site._replace(environment={**site.environment, "VIRTUAL_ENV": python}, pythons=[python])
    if gate.hidden and is_inside(gate.hidden, [end.root]):
        message = f"Gate {gate.name} has its hidden tests within the work, where the agent sees them."
        raise Refusal("gate_unusable", message, Remedy("correct_the_gate"))
    since = min(run.started_at, run.beginning.at if run.beginning else run.started_at).timestamp()
    places = [os.path.normpath(os.path.join(site.workspace, path)) for path in gate.readable]
    wanted = [prefix_in(end.root, place).rstrip("/") for place in places if is_inside(place, [end.root])]
    earlier = await engine.checkpoints_of(run).if_kept(run.beginning) if start and run.own_beginning else None

    def prepare() -> tuple[Work, Ignored, set[str]]:
        ignored = sort_ignored(end, since, wanted, site.main_checkout)
        ignored.lent |= run.task.lent if run.task else {}
        outputs = {os.path.relpath(each, end.root) for each in run.outputs}
        ignored.left_out = [path for path in ignored.left_out if path not in outputs]
        work = Work(start, end, site.workspace, ignored)
        if earlier:
            work.answer_for_the_tests_of(earlier, gate.command or ())
        return work, ignored, neighbours_of(end.root, {**ignored.copied, **work.start}, work.reader)

    work, ignored, neighbours = await asyncio.to_thread(prepare)
    key = fingerprint(gate, end.root, run.workspace, run.start and run.start.at, run.start and run.start.manifest)
    async with open_bench(site, end, ignored, neighbours, gate) as bench:
        bench.require_program(gate)
        yield Prover(gate, bench, work, History(history or engine.home / "gates" / f"history-{key[:24]}"), since)


async def run_trial(engine: Engine, run: Run, gate: Gate, checkpoint: Checkpoint, history: Path | None = None) -> Trial:
    """A gate that the agent chose proves nothing, so it is run only on the work itself."""
    end = await engine.checkpoints_of(run).load(checkpoint)
    start = None if gate.authority == "allowed_pattern" else await start_of(engine, run)
    async with _prover(engine, run, gate, start, end, history) as prover:
        blank = Proof(
            gate=gate.name,
            command=command_line(gate.command or ()),
            authority=gate.authority,
            checkpoint=checkpoint,
            sandbox=prover.bench.sandbox,
            network=gate.network or not gate.sandbox,
            start=start.manifest.layers.digests[0] if start else None,
        )
        proof, after = await prover.prove(blank)
    output = _told(after, set(proof.already_red))
    _cut_lists(engine, proof)
    return Trial(proof=proof, exit_code=after.code, problem=after.problem, seconds=after.seconds, output=output)


def _cut_lists(engine: Engine, proof: Proof) -> None:
    if any(proof.counts[name] > _LISTED for name in LISTS):
        whole = canonical(proof.public())
        file = engine.home / "proofs" / f"{fingerprint(whole)[:24]}.json"
        write_whole(file, whole.encode())
        proof.whole_lists = str(file)
        for name in LISTS:
            del getattr(proof, name)[_LISTED:]
    proof.remarks = {name: proof.remarks[name] for name in proof.blamed if name in proof.remarks}


def _told(outcome: Outcome, excused: set[str]) -> str:
    """The failing tests and their messages come first, since the end of the output may be a table of coverage."""
    failed, text = [name for name in with_status(outcome.tests, "failed") if name not in excused], ""
    for index, name in enumerate(failed):
        message = outcome.messages.get(name, "") if len(text) < OUTPUT_TAIL / 2 else ""
        entry = "".join(f"{line}\n" for line in (f"FAILED {name}", *(f"    {each}" for each in message.splitlines())))
        if len(text + entry) > OUTPUT_TAIL - 100:
            return f"{text}... and {len(failed) - index} more; run the gate's command to see them.\n"
        text += entry
    # Of a file that cannot be loaded, only the output says why.
    is_enough = failed and all("::" in name and outcome.messages.get(name) for name in failed)
    return text if is_enough else text + outcome.output[len(text) - OUTPUT_TAIL :]


async def with_gates(engine: Engine, run: Run, terms: LoopTerms) -> Run:
    """Settle what each of the terms' gates runs, and return the run as it is under them."""
    run = run.model_copy(update={"loop": None})
    terms.gates = [
        await loop_gate(engine, run, each.name, each.authority != "allowed_pattern") for each in terms.all_gates
    ]
    return run.model_copy(update={"loop": Loop(**terms.model_dump())})


async def try_gates(engine: Engine, run: Run, tell: Callable[[str], object]) -> dict[str, Outcome]:
    """Run its loop's gates on its start, and tell the person how that goes. Raises if one could never pass."""
    start, outcomes = await start_of(engine, run), {}
    if start is None:
        raise Refusal("gate_unusable", f"What run {run.id} began with is not known.", Remedy("use_a_new_id"))
    for gate in run.loop.all_gates if run.loop else ():
        async with _prover(engine, run, await gate_named(engine, run, gate.name), start, start) as prover:
            outcomes[gate.name] = await try_in_the_evening(prover, tell)
    return outcomes


async def try_project(engine: Engine, workspace: str, seconds: float) -> tuple[Gate, Outcome]:
    """Try its tests on HEAD as a night would in the evening, but for that long at most. Nothing is put on record."""
    run = await _begun_at(engine, workspace, "HEAD")
    start, gate = await start_of(engine, run), await gate_named(engine, run, PROJECT_GATE)
    assert start is not None
    gate.timeout_seconds = min(gate.timeout_seconds, seconds)
    with tempfile.TemporaryDirectory() as history:
        async with _prover(engine, run, gate, start, start, Path(history)) as prover:
            return gate, await try_in_the_evening(prover, lambda _: None)


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str | None
    since: str  # This is a commit.
    trials: list[Trial]


async def prove_working_tree(engine: Engine, workspace: str, revision: str | None, terms: LoopTerms) -> Judgement:
    """Judge it against a commit, as a run that began there would be. Nothing is put on record."""
    run = await with_gates(engine, await _begun_at(engine, workspace, revision), terms)
    assert run.beginning is not None and run.beginning.commit is not None
    checkpoints, trials = engine.checkpoints_of(run), []
    checkpoint, work = await checkpoints.save_for_a_gate(())
    for gate in terms.all_gates:
        with tempfile.TemporaryDirectory() as history:
            trials.append(
                await run_trial(engine, run, await gate_named(engine, run, gate.name), checkpoint, Path(history))
            )
    run.proofs = {each.proof.gate: each.proof for each in trials}
    doubts = [f"gate {each.proof.gate} {each.proof.failure}" for each in trials if each.proof.failure]
    doubts += Unaccepted(run, await changes_now(engine, run, work)).clauses
    verdict, reason = ("not_proven", "; ".join(doubts)) if doubts else verdict_of(list(run.proofs.values()))
    return Judgement(verdict, reason, run.beginning.commit, trials)


async def _begun_at(engine: Engine, workspace: str, revision: str | None) -> Run:
    run = await asyncio.to_thread(_as_if_begun_at, engine, workspace, revision)
    assert run.beginning is not None and run.beginning.commit is not None
    run.beginning.saved = await engine.checkpoints_of(run).save_as_committed(run.beginning.commit)
    return run


def _as_if_begun_at(engine: Engine, workspace: str, revision: str | None) -> Run:
    git, checkout = Git.containing(workspace), checkout_of(workspace)
    if git is None or checkout.top is None:
        raise invalid("--since", f"{workspace} is in no git repository, so there is no commit to hold it against")
    candidates = [revision] if revision else _USUAL_BASES
    base = next(filter(None, (git.resolve(f"{each}^{{commit}}") for each in candidates)), None)
    commit = base and git.text("merge-base", base, "HEAD")  # What that branch has gained since is not this one's work.
    if not commit:
        why = (
            "shares no history with HEAD; a shallow clone needs `git fetch --unshallow`" if base else "is not a commit"
        )
        raise invalid("--since", f"{revision or 'HEAD'} {why}")
    now, within = engine.clock.now(), path_within(checkout.top, workspace)
    at = datetime.fromtimestamp(
        int(git.text("log", "-1", "--no-show-signature", "--format=%ct", commit, "--") or 0), UTC
    )
    return Run(
        id="prove",
        objective="",
        workspace=workspace,
        root=checkout.top,
        project=checkout.project,
        repository=checkout.repository,
        host=engine.host,
        outputs=own_outputs(process_table(engine.settings)),
        beginning=Baseline(at=at, commit=commit, within=within),
        progress=Progress(),
        created_at=now,
        updated_at=now,
    )
