from safepark.checks.caller import Caller
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.operations.requests import claim_action
from safepark_tools.arguments import Action, OnRun
from safepark_tools.results import ClaimResult, about
from safepark_tools.tool import Tool


class Arguments(OnRun):
    request_id: str
    action: Action


async def run(engine: Engine, caller: Caller, given: Arguments) -> ClaimResult:
    target = await given.target(engine, caller)
    return claim_result(await claim_action(target, given.request_id, given.action), given.request_id)


def claim_result(run: Run, request_id: str) -> ClaimResult:
    next_call = f"Run the action now, once. Then call record_progress with done=[{request_id!r}] and the evidence."
    note = run.requests[request_id].note
    if note is None:
        return about(ClaimResult, run, next_call) | {"request_id": request_id}
    next_call = f"The approval came with a note, which binds you: {note} Once that holds: {next_call}"
    return about(ClaimResult, run, next_call) | {"request_id": request_id, "note": note}


TOOL = Tool(
    "claim_action",
    "Claim an approved action",
    "Call just before running an approved action. Succeeds once, for exactly that action.",
    Arguments,
    run,
)
