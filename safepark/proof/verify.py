"""This module verifies a seal on request: one in the store, or an envelope file."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from safepark.checks.seals import (
    SealCheck,
    byte_differences,
    check_cited,
    check_seal,
    export_seal,
    left_out_of,
    require_sound,
)
from safepark.core.log.states import header_of
from safepark.core.model.proof import GateAuthority
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.files.digest import read_place
from safepark.host.keys import SEAL_PREDICATE, signature_problem, statement_of


class VerifiedEnvelope(TypedDict):
    ok: bool
    seal_id: str
    gate: str
    authority: GateAuthority


async def verify_seal(engine: Engine, seal_id: str, at: str | None = None) -> Run:
    """Returns the seal's run. `at` is a copy of the artifact to check instead of the one in the workspace."""
    run = await engine.log.run_holding("seal", seal_id)
    check = await check_seal(engine, run, seal_id, at=at)
    with suppress(Refusal, OSError):  # The answer does not depend on the export.
        await export_seal(engine, run, seal_id)
    require_sound(check, seal_id, **header_of(run))
    return run


async def verify_envelope_file(
    engine: Engine, file: Path, at: str | None, public_key: bytes | None
) -> VerifiedEnvelope:
    """This is for someone who has only the envelope, the artifact and the signer's public key."""
    try:
        envelope = json.loads(file.read_bytes())
    except ValueError as error:
        raise invalid("seal", f"{file} is not JSON: {error}") from None
    problem = signature_problem(engine.keys, envelope, public_key)
    if problem is None and statement_of(envelope).get("predicateType") != SEAL_PREDICATE:
        problem = "the statement is not a safepark seal"
    if problem:
        require_sound(SealCheck([problem]), str(file))

    statement = statement_of(envelope)
    predicate = statement["predicate"]
    path = at or os.path.join(predicate["run"]["workspace"], statement["subject"][0]["name"])
    artifact = await asyncio.to_thread(read_place, path, left_out_of(statement))
    check = SealCheck(await byte_differences(engine, statement, artifact, file.with_suffix(".manifest")))
    await check_cited(engine, statement, check, {})
    require_sound(check, str(file))
    gate = predicate["gate"]
    return {"ok": True, "seal_id": predicate["seal_id"], "gate": gate["name"], "authority": gate["authority"]}
