from safepark.checks.caller import Caller
from safepark.checks.seals import verify_seal
from safepark.engine import Engine
from safepark_tools.cleaning import Input
from safepark_tools.tool import Result, Tool


class Arguments(Input):
    seal_id: str


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    return await verify_seal(engine, given.seal_id)


TOOL = Tool(
    "verify_seal",
    "Verify a seal",
    "Check a seal's signature, its bytes as they are now, and the seals it cites. A refusal lists the differences.",
    Arguments,
    run,
    read_only=True,
)
