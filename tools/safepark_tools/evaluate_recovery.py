from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.reports import Step
from safepark.engine import Engine
from safepark.operations.work import evaluate_recovery
from safepark_tools.arguments import OnRun
from safepark_tools.inputs import BlockerInput, StepInput
from safepark_tools.tool import Result, Tool


class Arguments(StepInput, OnRun):
    blocker: BlockerInput | None = Field(None, description="With the first step. A new one starts the order afresh.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    step = Step(**given.model_dump(include=set(Step.model_fields)))
    return await evaluate_recovery(await given.target(engine, caller), given.blocker, step)


TOOL = Tool(
    "evaluate_recovery",
    "Evaluate a recovery step",
    "When blocked, weigh one path: replan, then reauthorize, then reroute. A viable one means go on that way. "
    "reauthorize with outcome pending and `request` asks a person. The result names the next call.",
    Arguments,
    run,
)
