from typing import Literal

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.park import ParkCall, park_run
from safepark_tools.arguments import OnAnyRun
from safepark_tools.inputs import AccountInput, BlockerInput, KeptJobInput, RestartInput, StepInput
from safepark_tools.schema import ASK_FOR_IT
from safepark_tools.tool import Result, Tool


class Arguments(OnAnyRun):
    blocker: BlockerInput | None = Field(None, description="Unless already given to evaluate_recovery.")
    recovery: list[StepInput] = Field(
        [], max_length=20, description="replan, reauthorize, reroute, in that order; unless already evaluated."
    )
    account: AccountInput | None = Field(
        None, description="For a reader who never saw this chat.", json_schema_extra=ASK_FOR_IT
    )
    restart: RestartInput | None = Field(None, json_schema_extra=ASK_FOR_IT)
    outcome: Literal["blocked", "failed", "timed_out"] = Field(
        "blocked", description="Of this attempt. Default blocked."
    )
    keep_running: list[KeptJobInput] = Field([], max_length=50, description="Jobs that are meant to survive the park.")
    quiet_seconds: float = Field(0, ge=0, le=600, description="Only lengthens the quiet window.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    call = ParkCall(
        given.account,
        given.restart,
        given.blocker,
        given.recovery,
        given.outcome,
        given.keep_running,
        given.quiet_seconds,
    )
    return await park_run(await given.target(engine, caller), call)


TOOL = Tool(
    "park_run",
    "Park the run",
    "Stop safely when you are blocked, instead of exceeding your mandate or going quiet. First weigh recovery in "
    "order: replan (another route), reauthorize (a person changes the mandate; for an authority blocker use outcome "
    "pending with `request`), reroute (another capability). A viable step refuses the park. The server then stops "
    "the run's processes, saves the work, proves the workspace still and watches the restart condition. "
    "If you are only waiting for something, use register_waiter.",
    Arguments,
    run,
    main=True,
    destructive=True,
    open_world=True,
)
