from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.waiters import cancel_waiter
from safepark_tools.arguments import Changing
from safepark_tools.tool import Result, Tool


class Arguments(Changing):
    waiter_id: str


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await cancel_waiter(engine, caller, given.waiter_id, given.attempt)


TOOL = Tool("cancel_waiter", "Cancel a waiter", "Stop watching a condition.", Arguments, run)
