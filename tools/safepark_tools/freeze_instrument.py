from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.freeze import freeze_instrument
from safepark_tools.arguments import OnRun
from safepark_tools.cleaning import Exact, Name
from safepark_tools.tool import Result, Tool


class Arguments(OnRun):
    name: Name
    path: Exact


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await freeze_instrument(await given.target(engine, caller), given.name, given.path)


TOOL = Tool(
    "freeze_instrument",
    "Freeze an instrument",
    "Pin a test harness or evaluator before you work. A seal that names it is refused if it has changed.",
    Arguments,
    run,
)
