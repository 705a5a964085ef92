from datetime import datetime

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.clock import stamp
from safepark.core.model.run import Waiter
from safepark.engine import Engine
from safepark.operations.waiters import FollowUpsStopped, Registered, register_waiter
from safepark.operations.wake_check import check_wake
from safepark.records.views import describe_waiter
from safepark_tools.answers import answers_meanwhile
from safepark_tools.arguments import OnAnyRun
from safepark_tools.cleaning import Exact, Name, Text, Texts
from safepark_tools.inputs import ConditionInput
from safepark_tools.results import WaiterResult, about
from safepark_tools.tool import Tool
from safepark_tools.waking import describe_wake


class Arguments(OnAnyRun):
    operation: Name = Field(description="A stable id of the thing awaited. The same one updates its waiter.")
    condition: ConditionInput
    on_wake: Text = Field(description="The next action, which you must already be authorized to take.")
    must_not: Texts = Field([], description="What you still may not do on waking.")
    last_evidence: Text | None = Field(None, description="What you last saw of the operation.")
    deadline: Exact | None = Field(None, description="Instant with zone, or duration. Default 24h (past any timer).")


async def run(engine: Engine, caller: Caller, given: Arguments) -> WaiterResult:
    target = await given.target(engine, caller)
    meanwhile = answers_meanwhile(target.found)
    registered = await register_waiter(
        target, given.operation, given.condition, given.on_wake, given.must_not, given.last_evidence, given.deadline
    )
    result = await waiter_result(engine, registered)
    result["next"] += meanwhile
    return result


async def waiter_result(engine: Engine, registered: Registered | FollowUpsStopped) -> WaiterResult:
    if isinstance(registered, FollowUpsStopped):
        return _follow_ups_stopped(registered, engine.clock.now())
    run, waiter = registered.run, registered.waiter
    wake = describe_wake(run, check_wake(engine, run))
    next_call, just_seen = wake.pop("note"), registered.just_seen
    if waiter.fired:
        next_call, just_seen = _after_firing(waiter), waiter.observed
    view = await describe_waiter(engine, waiter, just_seen)
    result = about(WaiterResult, run, next_call) | {
        "waiter_id": waiter.id,
        "observed": view["observed"],
        "deadline": view["deadline"],
        "schedule": view["schedule"],
        "wake": wake,
    }
    if registered.webhook_url:
        result["webhook_url"] = registered.webhook_url
    return result


def _after_firing(waiter: Waiter) -> str:
    if waiter.observed.status == "ambiguous":
        return "The probe cannot tell. Call register_waiter again with a corrected condition, or resume_run."
    return f"The wait is already over ({waiter.observed.status}). Call resume_run to go on."


def _follow_ups_stopped(stopped: FollowUpsStopped, now: datetime) -> WaiterResult:
    status = f"{stopped.operation} was unchanged at {stopped.plan.unchanged} checks"
    if stopped.last_evidence:
        status += f"; last seen: {stopped.last_evidence}"
    next_call = (
        "Follow-ups for this operation have stopped. Give the user the status and the manual check; "
        "if they ask for more, register under a new operation."
    )
    return about(WaiterResult, stopped.run, next_call) | {
        "waiter_id": stopped.waiter_id,
        "stopped": True,
        "status": status,
        "manual_check": stopped.plan.manual_check,
        "observed": {"status": "pending", "detail": status, "at": stamp(now)},
        "wake": {"autonomous": False, "route": "none"},
    }


TOOL = Tool(
    "register_waiter",
    "Wait for a condition",
    "Wait for CI, a deploy, a job, a file or a quota reset without polling or sleeping. The server checks the "
    "condition at no token cost, also after this client exits. Nothing is stopped and the goal stays live. The result "
    "shows the first check and says how you will be woken; then call resume_run. "
    "Use kind follow_up only if nothing can be probed.",
    Arguments,
    run,
    main=True,
    open_world=True,
    may_ask=True,
)
