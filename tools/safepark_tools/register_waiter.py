from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.waiters import register_waiter
from safepark_tools.arguments import OnAnyRun
from safepark_tools.cleaning import Exact, Name, Text, Texts
from safepark_tools.inputs import ConditionInput
from safepark_tools.tool import Result, Tool


class Arguments(OnAnyRun):
    operation: Name = Field(description="A stable id of the thing awaited. The same one updates its waiter.")
    condition: ConditionInput
    on_wake: Text = Field(description="The next action, which you must already be authorized to take.")
    must_not: Texts = Field([], description="What you still may not do on waking.")
    last_evidence: Text | None = Field(None, description="What you last saw of the operation.")
    deadline: Exact | None = Field(None, description="Instant with zone, or duration. Default 24h (past any timer).")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    target = await given.target(engine, caller)
    return await register_waiter(
        target, given.operation, given.condition, given.on_wake, given.must_not, given.last_evidence, given.deadline
    )


TOOL = Tool(
    "register_waiter",
    "Wait for a condition",
    "Wait for CI, a deploy, a job, a file or a quota reset without polling or sleeping. The server checks the "
    "condition at no token cost, also after this client exits. Nothing is stopped and the goal stays live. The result "
    "shows the first check and says how you will be woken; then call resume_run. "
    "Use kind follow_up only if nothing can be probed.",
    Arguments,
    run,
    main=True,
    open_world=True,
    may_ask=True,
)
