"""This module checks that a seal, or a frozen instrument, still holds for the files as they are now."""

import asyncio
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safepark.checks.manifests import export_manifest, sealed_manifest
from safepark.core.log import events
from safepark.core.model.run import Instrument, Run
from safepark.engine import Engine
from safepark.errors import Refusal, not_found
from safepark.home import write_whole
from safepark.host.files.digest import Artifact, compare_manifests, read_place
from safepark.host.files.git import Git
from safepark.host.keys import Untrusted, signature_problem, statement_of
from safepark.host.workspace import Elsewhere
from safepark.remedies import Remedy
from safepark.text import name_some


def envelope_path(engine: Engine, seal_id: str) -> Path:
    return engine.home / "seals" / f"{seal_id}.json"


async def logged_envelope(engine: Engine, run: Run, seal_id: str) -> dict[str, Any]:
    (logged,) = await engine.log.events(run.id, after=run.seals[seal_id].seq - 1, limit=1)
    sealed = logged.event
    assert isinstance(sealed, events.Sealed)
    return sealed.envelope


async def export_seal(engine: Engine, run: Run, seal_id: str, overwrite: bool = False) -> Path:
    """A tree's manifest goes beside the envelope: it is the file that the statement's digest is of."""
    path, envelope = envelope_path(engine, seal_id), await logged_envelope(engine, run, seal_id)
    statement, beside = statement_of(envelope), path.with_suffix(".manifest")
    if statement["predicate"]["artifact"]["kind"] == "tree" and (overwrite or not beside.exists()):
        export_manifest(beside, await sealed_manifest(engine, statement))
    if overwrite or not path.exists():
        write_whole(path, json.dumps(envelope).encode())
    return path


async def instrument_drift(engine: Engine, run: Run, instrument: Instrument) -> list[str]:
    artifact = await engine.workspace_of(run).digest(instrument.path)
    frozen = await engine.manifests.get(instrument.digest)
    return compare_manifests(frozen, artifact.manifest if artifact else b"", instrument.path)


async def require_frozen(engine: Engine, run: Run, names: Sequence[str]) -> list[dict[str, str]]:
    for name in names:
        if name not in run.instruments:
            raise not_found(f"frozen instrument of run {run.id} named", name)
        instrument = run.instruments[name]
        drift = await instrument_drift(engine, run, instrument)
        if drift:
            raise Refusal(
                "instrument_drifted",
                f"The instrument {name} has drifted since it was frozen: {name_some(drift, 10)}.",
                Remedy("restore_the_instrument", copy=instrument.copy_path),
                differences=drift[:50],
            )
    return [
        {"name": name, "path": run.instruments[name].path, "sha256": run.instruments[name].digest} for name in names
    ]


@dataclass
class SealCheck:
    differences: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what this host cannot judge
    changed_files: int = 0  # This many of the differences are in the sealed files, and not in the seal.

    def has_only_moved_on(self, run: Run) -> bool:
        """Files that change after the verdict do not break the seals that it rests on."""
        return run.has_passed_its_gates and 0 < len(self.differences) == self.changed_files

    @property
    def problems(self) -> list[str]:
        return [*self.differences, *self.unchecked]


def require_sound(check: SealCheck, name: str, **details: Any) -> None:
    problems = check.problems
    if problems:
        raise Refusal(
            "seal_broken",
            f"{name} does not verify: {name_some(problems, 10)}.",
            Remedy("seal_it_again"),
            differences=problems[:100],
            **details,
        )


async def check_seal(
    engine: Engine,
    run: Run,
    seal_id: str,
    artifact: Artifact | None = None,
    *,
    at: str | None = None,
    known: dict[str, SealCheck] | None = None,
) -> SealCheck:
    check = SealCheck()
    envelope = await logged_envelope(engine, run, seal_id)
    problem = signature_problem(engine.keys, envelope)
    if problem:
        if not isinstance(problem, Untrusted):
            return SealCheck(differences=[problem])
        check.unchecked.append(problem)
    file = envelope_path(engine, seal_id)
    if file.exists() and not _holds(file, envelope):
        check.differences.append(f"the envelope in {file} was altered")
    statement = statement_of(envelope)
    seal = run.seals[seal_id]
    if statement["subject"] != [{"name": seal.path, "digest": {"sha256": seal.digest}}]:
        check.differences.append("the signed statement is about another artifact")
    elif run.task and seal.commit and seal.commit == run.task.commit and not at and engine.is_host_of(run):
        # Its worktree is cleared. The commit was made of the sealed files, and cannot change.
        if not await asyncio.to_thread(Git(run.repository or "").resolve, f"{seal.commit}^{{commit}}"):
            check.differences.append(f"its commit {seal.commit[:12]} is gone from {run.repository}")
    else:
        try:
            artifact = artifact or await _read(engine, run, seal.path, at, left_out_of(statement))
        except Elsewhere:
            check.unchecked.append(f"its bytes are on host {run.host}")
        else:
            changed = await byte_differences(engine, statement, artifact)
            check.differences += changed
            check.changed_files = len(changed)
    await check_cited(engine, statement, check, {} if known is None else known)
    return check


async def try_seal(engine: Engine, run: Run, seal_id: str) -> SealCheck:
    """This is for a report, which goes on whatever keeps the seal from being checked."""
    try:
        return await check_seal(engine, run, seal_id)
    except (Refusal, OSError) as error:
        return SealCheck(unchecked=[str(error)])


def left_out_of(statement: dict[str, Any]) -> list[str]:
    return list(statement["predicate"]["artifact"].get("without", []))


def _holds(file: Path, envelope: dict[str, Any]) -> bool:
    with suppress(ValueError):
        return bool(json.loads(file.read_bytes()) == envelope)
    return False


async def _read(engine: Engine, run: Run, place: str, copy: str | None, without: list[str]) -> Artifact | None:
    if copy:
        return await asyncio.to_thread(read_place, copy, without)
    return await engine.workspace_of(run).digest(place, without)


async def byte_differences(
    engine: Engine, statement: dict[str, Any], artifact: Artifact | None, beside: Path | None = None
) -> list[str]:
    name, digest = statement["subject"][0]["name"], statement["subject"][0]["digest"]["sha256"]
    was_tree = statement["predicate"]["artifact"]["kind"] == "tree"
    if artifact is None:
        return [f"removed: {name}"]
    if (artifact.digest, artifact.is_tree) == (digest, was_tree) and not os.path.islink(artifact.path):
        return []
    named = []
    if was_tree and artifact.is_tree:
        with suppress(Refusal):  # without the sealed manifest, the files that differ cannot be named
            named = compare_manifests(
                _if_sound(beside, digest) or await sealed_manifest(engine, statement), artifact.manifest, name
            )
    return named or [f"modified: {name}"]


def _if_sound(beside: Path | None, digest: str) -> bytes | None:
    if beside and beside.exists():
        manifest = beside.read_bytes()
        if hashlib.sha256(manifest).hexdigest() == digest:
            return manifest
    return None


async def check_cited(engine: Engine, statement: dict[str, Any], check: SealCheck, known: dict[str, SealCheck]) -> None:
    for cited in statement["predicate"]["cites"]:
        seal_id = cited["seal_id"]
        if seal_id not in known:
            known[seal_id] = SealCheck()
            try:
                holder = await engine.whole.log.run_holding("seal", seal_id)  # It may have been handed on since.
                known[seal_id] = await check_seal(engine.whole, holder, seal_id, known=known)
            except Refusal as refusal:
                if refusal.code != "not_found":
                    raise
                known[seal_id].unchecked.append("it is not in this store")
        check.differences += [f"cited {seal_id}: {each}" for each in known[seal_id].differences]
        check.changed_files += known[seal_id].changed_files
        check.unchecked += [f"cited {seal_id}: {each}" for each in known[seal_id].unchecked]
