"""To seal is to digest an artifact, run the gate, show that the bytes stood still, and sign."""

import asyncio
import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from safepark import __version__
from safepark.canonical import derived_id, fingerprint
from safepark.checks.gates import Gate, changes_now, choose_gate, protection_of, reviewer_of
from safepark.checks.manifests import store_manifest
from safepark.checks.permits import Unpermitted
from safepark.checks.seals import check_seal, export_seal, require_frozen
from safepark.core.log import events
from safepark.core.log.events import SealSubject
from safepark.core.log.states import WORKING, wrong_state
from safepark.core.model.run import Actor, Baseline, Judged, Protection, Run, Seal
from safepark.core.rules.settle import demand_marks
from safepark.core.rules.verdict import Finish, ask_for_acceptance, lacks_authority
from safepark.entry.locate import Opening, Target, implicit
from safepark.errors import RecordedRefusal, Refusal
from safepark.home.locks import locked
from safepark.host.files.digest import Artifact, place_in_workspace
from safepark.host.gate_job import Began, GateJob
from safepark.host.keys import SEAL_PREDICATE, sign_statement
from safepark.host.processes.commands import Ended
from safepark.host.processes.table import process_table
from safepark.host.scene.writers import users_of
from safepark.host.workspace import Elsewhere
from safepark.proof.verdict import judge_again
from safepark.remedies import Remedy
from safepark.text import command_line, name_some, shown

_KEPT_OUTPUT = 1000


@dataclass(frozen=True)
class SealCall:
    path: str
    gate: str
    command: Sequence[str] | None = None
    instruments: Sequence[str] = ()
    cites: Sequence[str] = ()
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
        if protection is None or (protection.start_known and not (protection.key or protection.added)):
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
        self._gate_output: str | None = None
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
        gate = await choose_gate(engine, run, call.gate, call.command)
        engine.keys.require_private()
        instruments = await require_frozen(engine, run, call.instruments)
        cited = [await self._cite(seal_id) for seal_id in call.cites]
        protection = await protection_of(engine, run, gate.protect)
        key = fingerprint(run.id, run.attempt, self._path, gate, instruments, cited, demand_marks(run), protection)[:24]
        job = GateJob(engine.home / "gates" / key)
        with job.standing_by(engine.workspace_environment) if gate.argv else nullcontext():
            artifact = await self._read()
            seal_id = derived_id("seal", key, artifact.digest)
            if await self._is_sealed_already(seal_id, artifact):
                return await self._sealed(await judge_again(engine, run), seal_id)
            if run.state == "finished" and run.only_for_seal:
                return await self._seal_in_a_fresh_run(artifact)
            passed = await self._pass_gate_as_protected(gate, artifact, job, protection)
        if passed is None:
            return Sealing(run, self._path, gate.name, handle=f"gate-{key[:12]}")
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
        if protection:
            predicate["protected"] = {**protection.model_dump(exclude={"key"}), "since": _since(run.beginning)}
        seal = SealSubject(
            id=seal_id,
            path=self._path,
            digest=artifact.digest,
            gate=gate.name,
            authority=gate.authority,
            protection=protection,
        )
        run = await self._record(seal, artifact, predicate)
        job.mark_reported()
        return await self._sealed(run, seal_id)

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
        without = []
        if self._run.loop and self._path == ".":
            without = self._run.loop.logs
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

    async def _pass_gate_as_protected(
        self, gate: Gate, artifact: Artifact, job: GateJob, protection: Protection | None
    ) -> dict[str, Any] | None:
        try:
            passed = await self._pass_gate(gate, artifact, job)
            if passed and await protection_of(self._engine, self._run, gate.protect) != protection:
                raise _changed("Files that the gate protects were written while it ran.")
        except Refusal:
            job.mark_reported()
            raise
        return passed

    async def _pass_gate(self, gate: Gate, artifact: Artifact, job: GateJob) -> dict[str, Any] | None:
        """Return what the seal says of how the gate was passed. Returns None while the gate still runs."""
        if gate.argv is None:
            reviewer = self._reviewer(gate, artifact)
            await self._require_unchanged(artifact)
            return {"approved_by": reviewer}
        outcome = await self._run_gate(gate, artifact, job)
        if outcome is None:
            return None
        await self._require_unchanged(artifact)
        ended, seconds = outcome
        if ended.code != 0:
            await self._record_failure(gate, artifact, ended, seconds)
        self._gate_output = ended.output[-_KEPT_OUTPUT:] or None
        return {"command": command_line(gate.argv), "exit_code": 0, "seconds": seconds}

    def _reviewer(self, gate: Gate, artifact: Artifact) -> Actor:
        if self._call.reviewed is None:
            occasion = list(filter(None, demand_marks(self._run)))
            return reviewer_of(self._engine, self._run, gate, self._path, artifact.digest, occasion)
        person, digest = self._call.reviewed
        if digest != artifact.digest:
            raise _changed(f"{self._path} changed after it was shown for review.")
        return person

    async def _run_gate(self, gate: Gate, artifact: Artifact, job: GateJob) -> tuple[Ended, float] | None:
        engine, run = self._engine, self._run
        stamps = hashlib.sha256(b"".join(artifact.stamps[name] for name in sorted(artifact.stamps))).hexdigest()
        async with self._target.change():
            pass  # a run opened for this seal must be on record before its gate can outlast the call
        async with locked(engine.home, f"gate-{job.folder.name}"):
            began = job.began(self._asked_at)
            if began is None:
                await self._require_no_writers(artifact)
                argv, folder, environment = list(gate.argv or ()), run.workspace or "", engine.workspace_environment
                began = job.start(argv, folder, gate.timeout, run.id, artifact.digest, stamps, environment)
        outcome = await self._await_gate(gate, job, began)
        if outcome and (began.digest, began.stamps) != (artifact.digest, stamps):
            raise _changed(f"{self._path} was written after the gate began.")
        return outcome

    async def _await_gate(self, gate: Gate, job: GateJob, began: Began) -> tuple[Ended, float] | None:
        reported_at = 0.0
        while True:
            outcome = job.ended(began)
            if outcome or time.time() - self._asked_at > self._engine.settings.gate_reply_seconds:
                return outcome
            if time.time() - reported_at > 2:
                reported_at = time.time()
                await self._target.caller.report(f"Gate {gate.name} has run for {reported_at - began.at:.0f} s")
            await asyncio.sleep(0.01 if time.time() - began.at < 2 else 0.1)

    async def _record_failure(self, gate: Gate, artifact: Artifact, ended: Ended, seconds: float) -> NoReturn:
        failed = events.GateFailed(
            gate=gate.name,
            path=self._path,
            digest=artifact.digest,
            command=command_line(gate.argv or ()),
            exit_code=ended.code,
            seconds=seconds,
            output=ended.output,
            problem=ended.problem,
        )
        async with self._target.change() as draft:
            draft.observe(failed)
            raise RecordedRefusal(
                "gate_failed",
                f"Gate {gate.name} (`{failed.command}`) {ended.problem or f'exited with {ended.code}'}.",
                Remedy("mend_what_the_gate_reports"),
                exit_code=ended.code,
                output=ended.output,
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
        async with self._target.change() as draft:
            run = draft.run
            twin_was_first = seal_id in run.seals and seal_id not in self._run.seals
            if not twin_was_first:
                draft.emit(events.Sealed(seal=seal, envelope=envelope, output=self._gate_output))
                if run.state != "finished":
                    ask_for_acceptance(draft, changes)
                if run.only_for_seal and run.state in WORKING:
                    # Such a run has done no work, so it has no changes or leftovers to look for.
                    judged = Judged(flaw=lacks_authority([run.seals[seal_id]]), changes=changes)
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
