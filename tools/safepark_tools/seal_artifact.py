from typing import Any

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.model.run import Request
from safepark.core.rules.acceptance import Unaccepted, acceptance_of
from safepark.core.rules.verdict import lacks_authority, unknown_start, verdict_of
from safepark.engine import Engine
from safepark.proof.seal import SealCall, Sealing, seal_artifact
from safepark.records.uris import seal_uri
from safepark_tools.arguments import OnAnyRun
from safepark_tools.cleaning import Argv, Exact, Input, Name
from safepark_tools.results import SealResult, about
from safepark_tools.tool import Tool

_PUT_IT_BACK = (
    " Put that back and seal again. If it had to change, say why in finish_run or park_run, and a person is asked."
)
_OUTLOOK = {
    "proven": "",
    "unbroken": " No test shows the change, so the verdict would be unbroken. A test that fails on the old code would.",
    "not_proven": " Nothing has changed since the run began, so it proves nothing.",
}


class Gate(Input):
    """`tests` is the project's own test command. Or a gate from the settings, a command, or a person's review."""

    name: Name
    command: Argv | None = None
    person: bool = False

    @classmethod
    def from_scalar(cls, given: Any) -> Any:
        return {"name": given}


class Arguments(OnAnyRun):
    path: Exact = Field(description="A file or folder in the workspace.")
    gate: Gate
    instruments: list[Name] = Field([], max_length=50, description="Frozen instruments that must be unchanged.")
    cites: list[Name] = Field([], max_length=50, description="Ids of seals that this one builds on.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> SealResult:
    target = await given.target(engine, caller, seal_objective=f"Seal {given.path} with gate {given.gate.name}")
    call = SealCall(given.path, given.gate.name, given.gate.command, given.instruments, given.cites, given.gate.person)
    return seal_result(await seal_artifact(target, call))


def seal_result(sealing: Sealing) -> SealResult:
    seal = sealing.seal
    if seal is None:
        next_call = (
            f"NOT sealed yet: gate {sealing.gate} is still running. Leave {sealing.path} alone and repeat this same "
            "call; it waits for that same execution."
        )
        return about(SealResult, sealing.run, next_call) | {"status": "running", "handle": sealing.handle}
    run = sealing.run
    next_call = "Sealed. Any further edit breaks it; pass its id to finish_run."
    if run.state == "finished":
        next_call = f"Sealed. Any further edit breaks it. The run is finished, and its verdict is {run.verdict}."
    next_call = " ".join([next_call, *sealing.remarks])
    doubt = lacks_authority([seal]) or unknown_start(run) or Unaccepted(run).doubt()
    if doubt:
        next_call += f" It cannot make the run proven: {doubt}."
    elif seal.proof and run.state != "finished":
        next_call += _OUTLOOK[verdict_of([seal.proof])[0]]
    result = about(SealResult, run, next_call) | {
        "status": "sealed",
        "seal_id": seal.id,
        "digest": seal.digest,
        "authority": seal.authority,
        "envelope_path": str(sealing.envelope_path),
        "seal_uri": seal_uri(seal.id),
    }
    if seal.proof:
        result["proof"] = seal.proof.public()
    if seal.protection:
        result["protected"] = seal.protection.model_dump(exclude={"key"})
    if run.state == "finished":
        result["verdict"] = run.verdict
    keys = [each.key for each in (seal.proof, seal.protection) if each and each.key]
    acceptance = acceptance_of(run, keys[0]) if keys else None
    if keys and not acceptance:
        result["next"] += _PUT_IT_BACK
    if acceptance:
        result["request_id"], result["request_status"] = acceptance.id, acceptance.status
        result["next"] += _after(acceptance)
    return result


def _after(acceptance: Request) -> str:
    if acceptance.status == "pending":
        return " Put those files back and seal again, or tell the user why they had to change."
    return acceptance.their_words if acceptance.status == "approved" else ""  # a denial's are part of the doubt


TOOL = Tool(
    "seal_artifact",
    "Seal what passed a gate",
    "Turn 'the tests passed' into proof. The server runs the gate on a clean copy, also with the original tests, "
    "and signs the result. After 25 s the status is `running`: repeat the call, which never runs it twice.",
    Arguments,
    run,
    main=True,
    destructive=True,
    open_world=True,
    may_ask=True,
)
