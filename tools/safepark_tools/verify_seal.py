from safepark.checks.caller import Caller
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.proof.verify import verify_seal
from safepark_tools.cleaning import Input
from safepark_tools.results import VerifyResult, about
from safepark_tools.tool import Tool


class Arguments(Input):
    seal_id: str


async def run(engine: Engine, caller: Caller, given: Arguments) -> VerifyResult:
    return verify_result(await verify_seal(engine, given.seal_id), given.seal_id)


def verify_result(run: Run, seal_id: str) -> VerifyResult:
    seal = run.seals[seal_id]
    result = about(VerifyResult, run, "The seal verifies.") | {
        "seal_id": seal_id,
        "path": seal.path,
        "digest": seal.digest,
        "gate": seal.gate,
        "authority": seal.authority,
    }
    if seal.commit:
        result["commit"] = seal.commit
    return result


TOOL = Tool(
    "verify_seal",
    "Verify a seal",
    "Check a seal's signature, its bytes as they are now, and the seals it cites. A refusal lists the differences.",
    Arguments,
    run,
    read_only=True,
)
