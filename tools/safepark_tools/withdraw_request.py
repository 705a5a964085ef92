from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.requests import withdraw_request
from safepark_tools.arguments import Changing
from safepark_tools.results import ApprovalResult, about
from safepark_tools.tool import Tool


class Arguments(Changing):
    request_id: str


async def run(engine: Engine, caller: Caller, given: Arguments) -> ApprovalResult:
    run = await withdraw_request(engine, caller, given.request_id, given.attempt)
    result = about(ApprovalResult, run, "It is withdrawn, and nothing was granted. Go on without it.")
    return result | {"request_id": given.request_id, "request_status": "withdrawn"}


TOOL = Tool("withdraw_request", "Withdraw a request", "Take back your pending request or question.", Arguments, run)
