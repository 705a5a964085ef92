from safepark.checks.caller import Caller
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.operations.waiters import cancel_waiter
from safepark_tools.arguments import Changing
from safepark_tools.results import CancelResult, about
from safepark_tools.tool import Tool


class Arguments(Changing):
    waiter_id: str


async def run(engine: Engine, caller: Caller, given: Arguments) -> CancelResult:
    return cancel_result(await cancel_waiter(engine, caller, given.waiter_id, given.attempt), given.waiter_id)


def cancel_result(run: Run, waiter_id: str) -> CancelResult:
    next_call = "The waiter is gone."
    if run.waiters:
        next_call = f"The waiter is gone; {len(run.waiters)} remain."
    return about(CancelResult, run, next_call) | {"waiter_id": waiter_id}


TOOL = Tool("cancel_waiter", "Cancel a waiter", "Stop watching a condition.", Arguments, run)
