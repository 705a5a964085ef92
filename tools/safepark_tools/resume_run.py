from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.resume import resume_run
from safepark_tools.arguments import Changing
from safepark_tools.cleaning import Exact, Name
from safepark_tools.tool import Result, Tool


class Arguments(Changing):
    run_id: str | None = Field(None, description="Default: your live run, or the workspace's.")
    claim: Name | None = Field(None, description="A repeat with the same key gets the same result. Default: you.")
    workspace: Exact | None = Field(None, description="Only if the work has moved, as after `safepark restore`.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await resume_run(engine, caller, given.run_id, given.claim, given.attempt, given.workspace)


TOOL = Tool(
    "resume_run",
    "Resume a run",
    "Pick up a parked, waiting or interrupted run, before doing any work on it. The server checks the restart "
    "condition live and lets exactly one caller win. Returns a brief that is enough for a cold start, and what "
    "changed in the workspace. Nothing is replayed.",
    Arguments,
    run,
    main=True,
    open_world=True,
    may_ask=True,
)
