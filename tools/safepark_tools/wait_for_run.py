from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.wait import wait_for_run
from safepark_tools.cleaning import Input
from safepark_tools.tool import Result, Tool

LONGEST_WAIT = 50  # some clients give up on a tool after 60 s


class Arguments(Input):
    run_id: str
    timeout: float = Field(25, ge=0, description="Seconds. Default 25, at most 50.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await wait_for_run(engine, given.run_id, min(given.timeout, LONGEST_WAIT))


TOOL = Tool(
    "wait_for_run",
    "Block until a run has news",
    "Block until a waiter or restart condition settles, or the run ends. If `settled`, call resume_run. For long "
    "waits, run `safepark wait RUN` as a background shell job instead.",
    Arguments,
    run,
)
