from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.model import RUN_ID
from safepark.engine import Engine
from safepark.operations.work import start_run
from safepark_tools.cleaning import Exact, Input, Name, Text, Texts
from safepark_tools.tool import Result, Tool


class Arguments(Input):
    objective: Text
    run_id: str | None = Field(None, pattern=f"^{RUN_ID}$", description="Letters, digits and ._- Default: generated.")
    workspace: Exact | None = Field(None, description="Default: the project folder.")
    done_when: Texts = []
    mandate: Texts = Field([], description="What the user allows and forbids.")
    capabilities: list[Name] = Field([], max_length=100, description="Names of the tools and services you can use.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await start_run(
        engine,
        caller,
        given.objective,
        given.run_id,
        given.workspace,
        given.done_when,
        given.mandate,
        given.capabilities,
    )


TOOL = Tool(
    "start_run",
    "Start a run",
    "Declare a long or unattended task, so that its progress survives you. `accepted` is false for an id already used.",
    Arguments,
    run,
    idempotent=False,
)
