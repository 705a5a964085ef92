from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.decide import claim_action
from safepark_tools.arguments import Action, OnRun
from safepark_tools.tool import Result, Tool


class Arguments(OnRun):
    request_id: str
    action: Action


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await claim_action(await given.target(engine, caller), given.request_id, given.action)


TOOL = Tool(
    "claim_action",
    "Claim an approved action",
    "Call just before running an approved action. Succeeds once, for exactly that action.",
    Arguments,
    run,
)
