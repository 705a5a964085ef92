"""Sealing: digest, run the gate, show that the bytes stood still, and sign."""

import asyncio
import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from safepark import __version__
from safepark.canonical import derived_id, fingerprint
from safepark.checks.gates import Gate, choose_gate, reviewer_of
from safepark.checks.instruments import require_frozen
from safepark.checks.permits import Unpermitted
from safepark.checks.seal_files import export_seal
from safepark.checks.seals import check_seal
from safepark.core import events
from safepark.core.events import SealSubject
from safepark.core.freshness import demand_marks
from safepark.core.model import Actor, Run, Verdict
from safepark.core.states import require, success
from safepark.errors import RecordedRefusal, Refusal
from safepark.host.digest import Artifact, place_in_workspace
from safepark.host.envelope import SEAL_PREDICATE, sign_statement
from safepark.host.gate_job import GateJob
from safepark.host.scene.table import process_table
from safepark.host.scene.writers import users_of
from safepark.host.workspace import Elsewhere
from safepark.locks import locked
from safepark.operations.finish import lacks_authority
from safepark.operations.locate import Target
from safepark.records.uris import seal_uri
from safepark.text import command_line, name_some, shown


@dataclass(frozen=True)
class SealCall:
    path: str
    gate: str
    command: Sequence[str] | None = None
    instruments: Sequence[str] = ()
    cites: Sequence[str] = ()
    reviewed: tuple[Actor, str] | None = None  # a person at the terminal, and the digest that they approved


async def seal_artifact(target: Target, call: SealCall) -> dict[str, Any]:
    try:
        return await _Sealing(target, call).seal()
    except Unpermitted as missing:
        raise await target.ask(missing.permit) from None


class _Sealing:
    def __init__(self, target: Target, call: SealCall) -> None:
        self._asked_at = time.time()
        self._target = target
        self._call = call
        self._engine = target.engine
        self._run = run = target.rehearse().run
        if not run.only_for_seal:
            require(run, events.Sealed)
        self._workspace = self._engine.workspace_of(run)
        if not self._workspace.is_here:  # before anyone is asked to approve a gate that cannot run here
            raise Elsewhere(run.host)
        self._path = place_in_workspace(run, os.path.expanduser(call.path), "path")
        target.caller.confine(run.workspace or "", "path")

    async def seal(self) -> dict[str, Any]:
        engine, run, call = self._engine, self._run, self._call
        gate = await choose_gate(engine, run, call.gate, call.command)
        engine.keys.require_private()
        instruments = await require_frozen(engine, run, call.instruments)
        cited = [await self._cite(seal_id) for seal_id in call.cites]
        key = fingerprint(run.id, run.attempt, self._path, gate, instruments, cited, demand_marks(run))[:24]
        artifact = await self._read()
        seal_id = derived_id("seal", key, artifact.digest)
        if (
            run.seals.get(seal_id) in run.latest_seals()
            and not (await check_seal(engine, run, seal_id, artifact)).differences
        ):
            return await self._sealed(run, seal_id)
        if run.state == "finished":
            # The run that was opened for this call is over, and the bytes have changed since.
            fresh_id = derived_id("run", run.id, artifact.digest)
            self._target.run_id, self._target.found = fresh_id, await engine.log.find(fresh_id)
            self._target.opening = {"objective": run.objective, "workspace": run.workspace, "only_for_seal": True}
            return await _Sealing(self._target, call).seal()

        job = GateJob(engine.home / "gates" / key)
        try:
            result = await self._run_gate(gate, artifact, job) if gate.argv else await self._review(gate, artifact)
            if result is None:
                return self._still_running(gate, key)
            await self._require_still(artifact, "while the gate ran")
            await require_frozen(engine, run, call.instruments)
            await self._require_passed(gate, artifact, result)
        except Refusal:
            job.mark_reported()
            raise
        predicate = {
            "seal_id": seal_id,
            "run": {"id": run.id, "attempt": run.attempt, "host": run.host, "workspace": run.workspace},
            "artifact": {"kind": "tree" if artifact.is_tree else "file", "files": len(artifact.stamps)},
            "gate": {"name": gate.name, "authority": gate.authority, "result": "passed", **result},
            "instruments": instruments,
            "cites": cited,
            "sealed_at": engine.clock.now(),
            "sealer": f"safepark {__version__}",
        }
        run = await self._record(seal_id, gate, artifact, predicate)
        job.mark_reported()
        return await self._sealed(run, seal_id)

    async def _cite(self, seal_id: str) -> dict[str, str]:
        try:
            holder = await self._engine.log.run_holding("seal", seal_id)
            check = await check_seal(self._engine, holder, seal_id)
        except Refusal as refusal:
            refusal.details["reason"] = "no_provenance"
            raise
        if problems := [*check.differences, *check.unchecked]:
            raise Refusal(
                "seal_broken",
                f"No provenance: the cited {seal_id} does not verify: {name_some(problems)}.",
                "Seal that artifact again, and cite the new seal.",
                reason="no_provenance",
                differences=problems[:50],
            )
        return {"seal_id": seal_id, "sha256": holder.seals[seal_id].digest}

    async def _read(self) -> Artifact:
        await self._target.caller.report(f"Digesting {self._path}")
        artifact = await self._workspace.digest(self._path)
        if artifact is None:
            raise Refusal(
                "invalid_input",
                f"path: nothing to digest at {self._path}: it is missing, empty or wholly ignored.",
                "Name a file, or a folder that holds files.",
                reason="nothing_to_digest",
            )
        return artifact

    async def _review(self, gate: Gate, artifact: Artifact) -> dict[str, Any]:
        if self._call.reviewed and self._call.reviewed[1] != artifact.digest:
            raise _changed(f"{self._path} changed after it was shown for review.")
        occasion = [each for each in demand_marks(self._run) if each]
        person = (
            self._call.reviewed[0]
            if self._call.reviewed
            else reviewer_of(self._engine, self._run, gate, self._path, artifact.digest, occasion)
        )
        return {"approved_by": person}

    async def _run_gate(self, gate: Gate, artifact: Artifact, job: GateJob) -> dict[str, Any] | None:
        engine, argv = self._engine, list(gate.argv or ())
        stamps = hashlib.sha256(b"".join(artifact.stamps[name] for name in sorted(artifact.stamps))).hexdigest()
        async with self._target.change():
            pass  # a run opened for this seal must be on record before its gate can outlast the call
        async with locked(engine.home, f"gate-{job.folder.name}"):
            if (began := job.began(self._asked_at)) is None:
                await self._require_no_writers(artifact)
                began = job.start(
                    argv,
                    self._run.workspace or "",
                    gate.timeout,
                    self._run.id,
                    artifact.digest,
                    stamps,
                    engine.workspace_environment,
                )
        reported_at = 0.0
        while (outcome := job.ended(began)) is None:
            if time.time() - self._asked_at > engine.settings.gate_reply_seconds:
                return None
            if time.time() - reported_at > 2:
                reported_at = time.time()
                await self._target.caller.report(f"Gate {gate.name} has run for {reported_at - began.at:.0f} s")
            await asyncio.sleep(0.01 if time.time() - began.at < 2 else 0.1)
        if (began.digest, began.stamps) != (artifact.digest, stamps):
            raise _changed(f"{self._path} was written after the gate began.")
        ended, seconds = outcome
        result = {"command": command_line(argv), "exit_code": ended.code, "seconds": seconds}
        return result | ({"output": ended.output, "problem": ended.problem} if ended.code != 0 else {})

    async def _require_passed(self, gate: Gate, artifact: Artifact, result: dict[str, Any]) -> None:
        if result.get("exit_code", 0) == 0:
            return
        ending = result["problem"] or f"exited with {result['exit_code']}"
        async with self._target.change() as draft:
            draft.observe(events.GateFailed(gate=gate.name, path=self._path, digest=artifact.digest, **result))
            raise RecordedRefusal(
                "gate_failed",
                f"Gate {gate.name} (`{result['command']}`) {ending}.",
                "Mend what it reports, then call seal_artifact again. Do not weaken the gate.",
                exit_code=result["exit_code"],
                output=result["output"],
            )

    async def _require_still(self, artifact: Artifact, when: str) -> None:
        if changed := await asyncio.to_thread(artifact.changes_since_read):
            raise _changed(f"Written {when}: {name_some(changed, 10)}.", changed=changed[:50])
        await self._require_no_writers(artifact)

    async def _require_no_writers(self, artifact: Artifact) -> None:
        users = await asyncio.to_thread(users_of, process_table(self._engine.settings), artifact.path)
        for process, file_uses in users.holders:
            for use in file_uses:
                if use.writable and use.path[len(artifact.path) + 1 :] in artifact.stamps:
                    raise _changed(
                        f"pid {process.pid} ({process.name}) has {shown(use.path)} open for writing.",
                        reason="open_for_writing",
                    )

    async def _record(self, seal_id: str, gate: Gate, artifact: Artifact, predicate: dict[str, Any]) -> Run:
        engine = self._engine
        if artifact.is_tree:
            await engine.manifests.put(artifact.manifest)
        envelope = sign_statement(engine.keys, self._path, {"sha256": artifact.digest}, SEAL_PREDICATE, predicate)
        seal = SealSubject(
            id=seal_id, path=self._path, digest=artifact.digest, gate=gate.name, authority=gate.authority
        )
        async with self._target.change() as draft:
            run = draft.run
            if seal_id not in run.seals or seal_id in self._run.seals:  # else a twin of this call got there first
                draft.emit(events.Sealed(seal=seal, envelope=envelope))
                if run.only_for_seal and run.state in ("active", "waiting"):
                    doubt = lacks_authority([run.seals[seal_id]])
                    verdict: Verdict = "not_proven" if doubt else "proven"
                    draft.observe(
                        events.Finished(
                            outcome="succeeded",
                            summary=f"Sealed {self._path}.",
                            verdict=verdict,
                            verdict_reason=doubt,
                        )
                    )
        await export_seal(engine, run, seal_id, overwrite=True)
        return run

    async def _sealed(self, run: Run, seal_id: str) -> dict[str, Any]:
        seal = run.seals[seal_id]
        caveat = f" It cannot make the run proven: {doubt}." if (doubt := lacks_authority([seal])) else ""
        return success(
            run,
            "Sealed. Any further edit breaks it; pass its id to finish_run." + caveat,
            status="sealed",
            seal_id=seal_id,
            digest=seal.digest,
            authority=seal.authority,
            envelope_path=str(await export_seal(self._engine, run, seal_id)),
            seal_uri=seal_uri(seal_id),
        )

    def _still_running(self, gate: Gate, key: str) -> dict[str, Any]:
        return success(
            self._run,
            f"NOT sealed yet: gate {gate.name} is still running. Leave {self._path} alone and repeat this same call; "
            "it waits for that same execution.",
            status="running",
            handle=f"gate-{key[:12]}",
        )


def _changed(message: str, **details: Any) -> Refusal:
    return Refusal(
        "artifact_changed",
        message,
        "Let the writer finish, or have git ignore what the gate writes; then call seal_artifact again.",
        **details,
    )
