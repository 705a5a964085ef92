from typing import Any

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.seal import SealCall, seal_artifact
from safepark_tools.arguments import OnAnyRun
from safepark_tools.cleaning import Argv, Exact, Input, Name
from safepark_tools.tool import Result, Tool


class Gate(Input):
    name: Name
    command: Argv | None = Field(None, description="Leave out for a gate named in the settings, or a person's review.")

    @classmethod
    def from_scalar(cls, given: Any) -> Any:
        return {"name": given}


class Arguments(OnAnyRun):
    path: Exact = Field(description="A file or folder in the workspace.")
    gate: Gate
    instruments: list[Name] = Field([], max_length=50, description="Frozen instruments that must be unchanged.")
    cites: list[Name] = Field([], max_length=50, description="Ids of seals that this one builds on.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    target = await given.target(engine, caller, seal_objective=f"Seal {given.path} with gate {given.gate.name}")
    return await seal_artifact(
        target, SealCall(given.path, given.gate.name, given.gate.command, given.instruments, given.cites)
    )


TOOL = Tool(
    "seal_artifact",
    "Seal what passed a gate",
    "Turn 'the tests passed' into proof. The server digests the path, runs the gate itself in the workspace, "
    "checks that the bytes did not change, and signs the result. If the gate takes over 25 s the status is "
    "`running`: repeat the call, which never runs it twice.",
    Arguments,
    run,
    main=True,
    destructive=True,
    open_world=True,
    may_ask=True,
)
