from safepark.checks.caller import Caller
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.proof.freeze import freeze_instrument
from safepark_tools.arguments import OnRun
from safepark_tools.cleaning import Exact, Name
from safepark_tools.results import InstrumentResult, about
from safepark_tools.tool import Tool


class Arguments(OnRun):
    name: Name
    path: Exact


async def run(engine: Engine, caller: Caller, given: Arguments) -> InstrumentResult:
    target = await given.target(engine, caller)
    return instrument_result(await freeze_instrument(target, given.name, given.path), given.name)


def instrument_result(run: Run, name: str) -> InstrumentResult:
    frozen = run.instruments[name]
    next_call = f"Name {name!r} in seal_artifact's `instruments`."
    return about(InstrumentResult, run, next_call) | {"digest": frozen.digest, "copy_path": frozen.copy_path}


TOOL = Tool(
    "freeze_instrument",
    "Freeze an instrument",
    "Pin a test harness or evaluator before you work. A seal that names it is refused if it has changed.",
    Arguments,
    run,
)
