"""Verifying a seal: its signature, the bytes as they are now, and every seal that it cites."""

import asyncio
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safepark.checks.seal_files import envelope_path, logged_envelope
from safepark.core.model import Run
from safepark.core.states import header_of, success
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.digest import Artifact, compare_manifests, read_artifact
from safepark.host.envelope import SEAL_PREDICATE, signature_problem, statement_of
from safepark.host.keys import UNTRUSTED
from safepark.text import name_some


@dataclass
class SealCheck:
    differences: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # what this host cannot judge


async def verify_seal(engine: Engine, seal_id: str, at: str | None = None) -> dict[str, Any]:
    """`at` is a copy of the artifact to check instead of the one in the workspace."""
    run = await engine.log.run_holding("seal", seal_id)
    check = await check_seal(engine, run, seal_id, at=at)
    require_sound(check, seal_id, **header_of(run))
    seal = run.seals[seal_id]
    return success(
        run,
        "The seal verifies.",
        seal_id=seal_id,
        **seal.model_dump(include={"path", "digest", "gate", "authority", "commit"}, exclude_none=True),
    )


async def verify_envelope_file(engine: Engine, file: Path, at: str | None, public_key: bytes | None) -> dict[str, Any]:
    """For someone who has only the envelope, the artifact and the signer's public key."""
    try:
        envelope = json.loads(file.read_bytes())
    except ValueError as error:
        raise invalid("seal", f"{file} is not JSON: {error}") from None
    check = SealCheck()
    if problem := signature_problem(engine.keys, envelope, public_key):
        check.differences.append(problem)
    elif (statement := statement_of(envelope)).get("predicateType") != SEAL_PREDICATE:
        check.differences.append("the statement is not a safepark seal")
    else:
        path = at or os.path.join(statement["predicate"]["run"]["workspace"], statement["subject"][0]["name"])
        await _check_bytes(engine, statement, path, check, None, file.with_suffix(".manifest"))
        await _check_cited(engine, statement, check, {})
    require_sound(check, str(file))
    return {
        "ok": True,
        "seal_id": statement["predicate"]["seal_id"],
        "gate": statement["predicate"]["gate"]["name"],
        "authority": statement["predicate"]["gate"]["authority"],
    }


def require_sound(check: SealCheck, name: str, **details: Any) -> None:
    if problems := [*check.differences, *check.unchecked]:
        raise Refusal(
            "seal_broken",
            f"{name} does not verify: {name_some(problems, 10)}.",
            "Do not rely on it. Call seal_artifact to gate the bytes as they are now.",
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
    if problem := signature_problem(engine.keys, envelope):
        (check.unchecked if UNTRUSTED in problem else check.differences).append(problem)
        if check.differences:
            return check
    if (file := envelope_path(engine, seal_id)).exists() and not _holds(file, envelope):
        check.differences.append(f"the envelope in {file} was altered")
    statement = statement_of(envelope)
    seal = run.seals[seal_id]
    if statement["subject"] != [{"name": seal.path, "digest": {"sha256": seal.digest}}]:
        check.differences.append("the signed statement is about another artifact")
    elif run.host != engine.host and at is None:
        check.unchecked.append(f"its bytes are on host {run.host}")
    else:
        await _check_bytes(engine, statement, at or os.path.join(run.workspace or "", seal.path), check, artifact)
    await _check_cited(engine, statement, check, {} if known is None else known)
    return check


def _holds(file: Path, envelope: dict[str, Any]) -> bool:
    with suppress(ValueError):
        return bool(json.loads(file.read_bytes()) == envelope)
    return False


async def _check_bytes(
    engine: Engine,
    statement: dict[str, Any],
    path: str,
    check: SealCheck,
    artifact: Artifact | None,
    beside: Path | None = None,
) -> None:
    name, digest = statement["subject"][0]["name"], statement["subject"][0]["digest"]["sha256"]
    path = os.path.normpath(path)
    artifact = artifact or await asyncio.to_thread(
        read_artifact, os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    )
    was_tree = statement["predicate"]["artifact"]["kind"] == "tree"
    if artifact is None:
        check.differences.append(f"removed: {name}")
    elif (artifact.digest, artifact.is_tree) != (digest, was_tree) or os.path.islink(path):
        sealed = beside.read_bytes() if beside and beside.exists() else b""
        if hashlib.sha256(sealed).hexdigest() != digest:
            sealed = b""
            with suppress(Refusal):
                sealed = await engine.manifests.get(digest) if was_tree else b""
        named = compare_manifests(sealed, artifact.manifest, name) if sealed and artifact.is_tree else []
        check.differences += named or [f"modified: {name}"]


async def _check_cited(
    engine: Engine, statement: dict[str, Any], check: SealCheck, known: dict[str, SealCheck]
) -> None:
    for cited in statement["predicate"]["cites"]:
        seal_id = cited["seal_id"]
        if seal_id not in known:
            known[seal_id] = SealCheck()
            try:
                known[seal_id] = await check_seal(
                    engine, await engine.log.run_holding("seal", seal_id), seal_id, known=known
                )
            except Refusal as refusal:
                if refusal.code != "not_found":
                    raise
                known[seal_id].unchecked.append("it is not in this store")
        check.differences += [f"cited {seal_id}: {each}" for each in known[seal_id].differences]
        check.unchecked += [f"cited {seal_id}: {each}" for each in known[seal_id].unchecked]
