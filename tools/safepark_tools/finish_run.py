from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.finish import Outcome, finish_run
from safepark_tools.arguments import OnRun
from safepark_tools.cleaning import Name, Text
from safepark_tools.tool import Result, Tool


class Arguments(OnRun):
    outcome: Outcome
    summary: Text
    seals: list[Name] | None = Field(None, max_length=100, description="Ids that prove it. Default: the run's latest.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await finish_run(await given.target(engine, caller), given.outcome, given.summary, given.seals)


TOOL = Tool(
    "finish_run",
    "Finish a run",
    "End the run with its truthful outcome. The verdict is `proven` only with seals that verify now, from a gate "
    "that the user named or approved. Reports what is left running, and stops nothing.",
    Arguments,
    run,
)
