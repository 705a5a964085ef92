"""To seal is to digest an artifact, prove the work with a gate, show that the bytes stood still, and sign."""

import asyncio
import os
import posixpath
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from safepark import __version__
from safepark.canonical import derived_id, fingerprint
from safepark.checks.gates import changes_now, choose_gate, protection_of, reviewer_of
from safepark.checks.manifests import store_manifest
from safepark.checks.permits import Unpermitted
from safepark.checks.seals import check_seal, export_seal, require_frozen
from safepark.core.log import events
from safepark.core.log.events import SealSubject
from safepark.core.log.states import WORKING, wrong_state
from safepark.core.model.proof import Gate, Trial
from safepark.core.model.run import Actor, Baseline, Judged, Run, Seal
from safepark.core.model.scene import Checkpoint
from safepark.core.rules.acceptance import Unaccepted, ask_for_acceptance, withdraw_what_is_past
from safepark.core.rules.settle import demand_marks
from safepark.core.rules.verdict import Finish, lacks_authority, verdict_of_one
from safepark.entry.locate import Opening, Target, implicit
from safepark.errors import RecordedRefusal, Refusal
from safepark.home.locks import locked
from safepark.host.files.digest import Artifact, place_in_workspace
from safepark.host.keys import SEAL_PREDICATE, sign_statement
from safepark.host.paths import is_inside, path_within
from safepark.host.processes.table import process_table
from safepark.host.scene.writers import users_of
from safepark.host.snapshots.compare import Snapshot
from safepark.host.workspace import Elsewhere
from safepark.proof.job import GateJob
from safepark.proof.verdict import judge_again
from safepark.remedies import Remedy
from safepark.settings import PROJECT_GATE
from safepark.text import name_some, shown

_KEPT_OUTPUT = 1000


@dataclass(frozen=True)
class SealCall:
    path: str
    gate: str
    command: Sequence[str] | None = None
    instruments: Sequence[str] = ()
    cites: Sequence[str] = ()
    wants_a_person: bool = False
    reviewed: tuple[Actor, str] | None = None  # a person at the terminal, and the digest that they approved


class Sealing(NamedTuple):
    """This is what a call came to: a seal or, while its gate still runs, a handle."""

    run: Run
    path: str
    gate: str
    seal: Seal | None = None
    envelope_path: Path | None = None
    handle: str = ""

    @property
    def remarks(self) -> list[str]:
        protection = self.seal.protection if self.seal else None
        if protection is None or (protection.start_known and not protection.key):
            return []
        return [protection.describe()]


async def seal_artifact(target: Target, call: SealCall) -> Sealing:
    try:
        return await _Sealer(target, call).seal()
    except Unpermitted as missing:
        raise await target.ask(missing.permit) from None


class _Sealer:
    def __init__(self, target: Target, call: SealCall) -> None:
        self._asked_at = time.time()
        self._target = target
        self._call = call
        self._trial: Trial | None = None
        self._engine = target.engine
        self._run = run = target.rehearse().run
        if run.state == "finished" and not (run.only_for_seal or run.can_still_be_proven):
            raise wrong_state(run)
        self._workspace = self._engine.workspace_of(run)
        if not self._workspace.is_here:  # before anyone is asked to approve a gate that cannot run here
            raise Elsewhere(run.host)
        self._path = place_in_workspace(run, os.path.expanduser(call.path), "path")
        target.caller.confine(run.workspace or "", "path")

    async def seal(self) -> Sealing:
        engine, run, call = self._engine, self._run, self._call
        gate = await choose_gate(
            engine, run, call.gate, call.command, self._wants_a_person(), self._target.caller.roots is not None
        )
        engine.keys.require_private()
        instruments = await require_frozen(engine, run, call.instruments)
        cited = [await self._cite(seal_id) for seal_id in call.cites]
        artifact = await self._read()
        checkpoint, work = await self._save(artifact) if gate.command else (None, None)
        protection = await protection_of(engine, run, gate.protect, work)
        state = await asyncio.to_thread(work.identity) if work else None
        base = [run.task.base] if run.task else []  # On another commit, the same bytes may prove nothing.
        key = fingerprint(
            run.id, run.attempt, self._path, gate, instruments, cited, demand_marks(run), protection, state, *base
        )
        seal_id = derived_id("seal", key, artifact.digest)
        if await self._is_sealed_already(seal_id, artifact):
            return await self._sealed(await judge_again(engine, run), seal_id)
        if run.state == "finished" and run.only_for_seal:
            return await self._seal_in_a_fresh_run(artifact)
        job = GateJob(engine.home / "gates" / key[:24])
        try:
            passed = await self._pass_gate(gate, artifact, job, checkpoint)
        except Refusal:
            job.mark_reported()
            raise
        if passed is None:
            return Sealing(run, self._path, gate.name, handle=f"gate-{key[:12]}")
        proof = self._trial.proof if self._trial else None
        predicate = {
            "seal_id": seal_id,
            "run": {"id": run.id, "attempt": run.attempt, "host": run.host, "workspace": run.workspace},
            "artifact": _describe(artifact),
            "gate": {"name": gate.name, "authority": gate.authority, "result": "passed", **passed},
            "instruments": instruments,
            "cites": cited,
            "sealed_at": engine.clock.now(),
            "sealer": f"safepark {__version__}",
        }
        if proof:
            predicate = {"verdict": verdict_of_one(proof), "proof": proof.public(), **predicate}
        if protection:
            predicate["protected"] = {**protection.model_dump(exclude={"key"}), "since": _since(run.beginning)}
        seal = SealSubject(
            id=seal_id,
            path=self._path,
            digest=artifact.digest,
            gate=gate.name,
            authority=gate.authority,
            protection=protection,
            proof=proof,
        )
        run = await self._record(seal, artifact, predicate)
        job.mark_reported()
        return await self._sealed(run, seal_id)

    def _wants_a_person(self) -> bool:
        """A person at the terminal reviews under any name but that of the project's tests."""
        call, park = self._call, self._run.live_park
        is_demanded = park is not None and any(each.spec.gate == call.gate for each in park.contract.when)
        return call.wants_a_person or ((call.reviewed is not None or is_demanded) and call.gate != PROJECT_GATE)

    async def _save(self, artifact: Artifact) -> tuple[Checkpoint, Snapshot]:
        """The gate tests this checkpoint. It has the artifact, even where git ignores that."""
        place = os.path.relpath(artifact.path, self._run.top).replace(os.sep, "/")
        files = () if self._path == "." else (posixpath.join(place, name).rstrip("/") for name in artifact.stamps)
        return await self._engine.checkpoints_of(self._run).save_for_a_gate(files)

    async def _cite(self, seal_id: str) -> dict[str, str]:
        try:
            holder = await self._engine.log.run_holding("seal", seal_id)
            check = await check_seal(self._engine, holder, seal_id)
        except Refusal as refusal:
            refusal.details["reason"] = "no_provenance"
            raise
        problems = check.problems
        if problems:
            raise Refusal(
                "seal_broken",
                f"No provenance: the cited {seal_id} does not verify: {name_some(problems)}.",
                Remedy("reseal_the_cited_artifact"),
                reason="no_provenance",
                differences=problems[:50],
            )
        return {"seal_id": seal_id, "sha256": holder.seals[seal_id].digest}

    async def _read(self) -> Artifact:
        await self._target.caller.report(f"Digesting {self._path}")
        run, without = self._run, []
        if run.loop and self._path == ".":
            outputs = [
                path_within(run.workspace or "", each) for each in run.outputs if is_inside(each, [run.workspace or ""])
            ]
            without = sorted({*run.loop.logs, *filter(None, outputs)})
        artifact = await self._workspace.digest(self._path, without)
        if artifact is None:
            raise Refusal(
                "invalid_input",
                f"path: nothing to digest at {self._path}: it is missing, empty or wholly ignored.",
                Remedy("name_some_content"),
                reason="nothing_to_digest",
            )
        return artifact

    async def _is_sealed_already(self, seal_id: str, artifact: Artifact) -> bool:
        if self._run.seals.get(seal_id) not in self._run.latest_seals():
            return False
        return not (await check_seal(self._engine, self._run, seal_id, artifact)).differences

    async def _seal_in_a_fresh_run(self, artifact: Artifact) -> Sealing:
        """The run that was opened for this call is over, and the bytes have changed since."""
        run, target = self._run, self._target
        opening = Opening(objective=run.objective, workspace=run.workspace, only_for_seal=True)
        fresh = await implicit(self._engine, target.caller, derived_id("run", run.id, artifact.digest), opening)
        target.run_id, target.found, target.opening, target.placement = (
            fresh.run_id,
            fresh.found,
            opening,
            fresh.placement,
        )
        return await _Sealer(target, self._call).seal()

    async def _pass_gate(
        self, gate: Gate, artifact: Artifact, job: GateJob, checkpoint: Checkpoint | None
    ) -> dict[str, Any] | None:
        """Return what the seal says of how the gate was passed. Returns None while the gate still runs."""
        if checkpoint is None:
            reviewer = self._reviewer(gate, artifact)
            await self._require_unchanged(artifact)
            return {"approved_by": reviewer}
        self._trial = trial = await self._run_gate(gate, job, checkpoint)
        if trial is None:
            return None
        if trial.proof.failure:
            await self._record_failure(artifact, trial)
        await self._require_unchanged(artifact)
        return {"command": trial.proof.command, "exit_code": trial.exit_code, "seconds": trial.seconds}

    def _reviewer(self, gate: Gate, artifact: Artifact) -> Actor:
        if self._call.reviewed is None:
            occasion = list(filter(None, demand_marks(self._run)))
            return reviewer_of(self._engine, self._run, gate, self._path, artifact.digest, occasion)
        person, digest = self._call.reviewed
        if digest != artifact.digest:
            raise _changed(f"{self._path} changed after it was shown for review.")
        return person

    async def _run_gate(self, gate: Gate, job: GateJob, checkpoint: Checkpoint) -> Trial | None:
        engine, reported_at = self._engine, 0.0
        async with self._target.change():
            pass  # a run opened for this seal must be on record before its gate can outlast the call
        async with locked(engine.home, f"gate-{job.folder.name}"):
            began = job.began(self._asked_at) or job.start(engine, self._run.id, gate, checkpoint)
        while True:
            trial = job.ended(began)
            if trial or time.time() - self._asked_at > engine.settings.gate_reply_seconds:
                return trial
            if time.time() - reported_at > 2:
                reported_at = time.time()
                await self._target.caller.report(f"Gate {gate.name} has run for {reported_at - began.at:.0f} s")
            await asyncio.sleep(0.02 if time.time() - began.at < 5 else 0.1)

    async def _record_failure(self, artifact: Artifact, trial: Trial) -> NoReturn:
        proof = trial.proof
        failed = events.GateFailed(
            gate=proof.gate,
            path=self._path,
            digest=artifact.digest,
            command=proof.command,
            proof=proof,
            **trial.model_dump(exclude={"proof"}),
        )
        async with self._target.change() as draft:
            draft.observe(failed)
            withdraw_what_is_past(draft)
            raise RecordedRefusal(
                "gate_failed",
                f"{proof.title} {proof.failure}.",
                Remedy("mend_what_the_gate_reports"),
                exit_code=trial.exit_code,
                output=trial.output,
                proof=proof.public(),
            )

    async def _require_unchanged(self, artifact: Artifact) -> None:
        changed = await asyncio.to_thread(artifact.changes_since_read)
        if changed:
            raise _changed(f"Written while the gate ran: {name_some(changed, 10)}.", changed=changed[:50])
        await self._require_no_writers(artifact)
        await require_frozen(self._engine, self._run, self._call.instruments)

    async def _require_no_writers(self, artifact: Artifact) -> None:
        users = await asyncio.to_thread(users_of, process_table(self._engine.settings), artifact.path)
        for process, file_uses in users.holders:
            for use in file_uses:
                if use.writable and use.path[len(artifact.path) + 1 :] in artifact.stamps:
                    raise _changed(
                        f"pid {process.pid} ({process.name}) has {shown(use.path)} open for writing.",
                        reason="open_for_writing",
                    )

    async def _record(self, seal: SealSubject, artifact: Artifact, predicate: dict[str, Any]) -> Run:
        engine, seal_id = self._engine, seal.id
        if artifact.is_tree:
            predicate["artifact"] |= await store_manifest(engine, artifact)
        envelope = sign_statement(engine.keys, self._path, {"sha256": artifact.digest}, SEAL_PREDICATE, predicate)
        changes = await changes_now(engine, self._run) if self._run.only_for_seal else {}
        output = self._trial.output[-_KEPT_OUTPUT:] or None if self._trial else None
        async with self._target.change() as draft:
            run = draft.run
            twin_was_first = seal_id in run.seals and seal_id not in self._run.seals
            if not twin_was_first:
                draft.emit(events.Sealed(seal=seal, envelope=envelope, output=output))
                if run.running_loop or Unaccepted(run).proofs:  # Its agent may mend that first, or give its reason.
                    withdraw_what_is_past(draft, changes)
                elif run.state != "finished":
                    ask_for_acceptance(draft, changes)
                if run.only_for_seal and run.state in WORKING:
                    # Such a run has done no work, so it has no changes or leftovers to look for.
                    judged = Judged(flaw=lacks_authority([run.seals[seal_id]]), changes=changes, seals=[seal_id])
                    Finish("succeeded", f"Sealed {seal.path}.", [seal_id], judged).record(draft, by_server=True)
        await export_seal(engine, run, seal_id, overwrite=True)
        if self._run.state == "finished":
            return await judge_again(engine, run)
        return run

    async def _sealed(self, run: Run, seal_id: str) -> Sealing:
        seal = run.seals[seal_id]
        return Sealing(run, seal.path, seal.gate, seal, await export_seal(self._engine, run, seal_id))


def _since(baseline: Baseline | None) -> Baseline | None:
    """A seal names the start by its manifest's digest."""
    return baseline and baseline.model_copy(update={"saved": None, "files": baseline.manifest})


def _describe(artifact: Artifact) -> dict[str, Any]:
    described: dict[str, Any] = {"kind": "tree" if artifact.is_tree else "file", "files": len(artifact.stamps)}
    if artifact.without:
        described["without"] = artifact.without
    return described


def _changed(message: str, **details: Any) -> Refusal:
    return Refusal(
        "artifact_changed",
        message,
        Remedy("let_the_writer_finish"),
        **details,
    )
