from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.model.reports import Step
from safepark.core.model.run import Run
from safepark.core.rules.recovery import next_step
from safepark.engine import Engine
from safepark.operations.work import evaluate_recovery
from safepark_tools.advice import advise
from safepark_tools.arguments import OnRun
from safepark_tools.inputs import BlockerInput, StepInput
from safepark_tools.results import RecoveryResult, about
from safepark_tools.tool import Tool


class Arguments(StepInput, OnRun):
    blocker: BlockerInput | None = Field(None, description="With the first step. A new one starts the order afresh.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> RecoveryResult:
    step = Step(**given.model_dump(include=set(Step.model_fields)))
    return recovery_result(await evaluate_recovery(await given.target(engine, caller), given.blocker, step))


def recovery_result(run: Run) -> RecoveryResult:
    assert run.recovery is not None
    result = about(RecoveryResult, run, advise(next_step(run, run.recovery)))
    if run.recovery.request_id:
        result["request_id"] = run.recovery.request_id
    return result


TOOL = Tool(
    "evaluate_recovery",
    "Evaluate a recovery step",
    "When blocked, weigh one path: replan, then reauthorize, then reroute. A viable one means go on that way. "
    "reauthorize with outcome pending and `request` asks a person. The result names the next call.",
    Arguments,
    run,
)
