from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.reports import Blocker, Step
from safepark.engine import Engine
from safepark.operations.work import evaluate_recovery
from safepark_tools.arguments import OnRun
from safepark_tools.tool import Result, Tool


class Arguments(Step, OnRun):
    blocker: Blocker | None = Field(None, description="With the first step. A new one starts the order afresh.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    step = Step.model_construct(**{name: getattr(given, name) for name in Step.model_fields})
    return await evaluate_recovery(await given.target(engine, caller), given.blocker, step)


TOOL = Tool(
    "evaluate_recovery",
    "Evaluate a recovery step",
    "When blocked, weigh one path: replan, then reauthorize, then reroute. A viable one means go on that way. "
    "reauthorize with outcome pending and `request` asks a person. The result names the next call.",
    Arguments,
    run,
)
