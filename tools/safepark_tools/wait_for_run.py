from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.operations.waiters import take_wake, wait_for_news
from safepark_tools.cleaning import Input
from safepark_tools.results import WaitResult, about
from safepark_tools.tool import Tool
from safepark_tools.waking import can_run_commands

LONGEST_WAIT = 50  # some clients give up on a tool after 60 s


class Arguments(Input):
    run_id: str
    timeout: float = Field(25, ge=0, description="Seconds: 25, at most 50.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> WaitResult:
    run, settled = await wait_for_news(engine, given.run_id, min(given.timeout, LONGEST_WAIT))
    if caller.may_change(run):  # or an onlooker would keep the wake from the run's own agent
        await take_wake(engine, run, "wait_for_run")
    return wait_result(run, settled, by_token=caller.token is not None)


def wait_result(run: Run, settled: bool, by_token: bool = False) -> WaitResult:
    if not settled:
        better = "end your turn if a wake route is set."
        if can_run_commands(run) and not by_token:
            better = f"prefer `safepark wait {run.id}` as a background job, or {better}"
        next_call = f"Nothing has changed. Each call costs a turn: {better}"
        return about(WaitResult, run, next_call) | {"settled": False}
    if run.state == "finished":
        return about(WaitResult, run, "The run has finished.") | {
            "settled": True,
            "outcome": run.outcome,
            "verdict": run.verdict,
        }
    if run.wake is None:
        return about(WaitResult, run, "The run has been resumed meanwhile; there is nothing left to wait for.") | {
            "settled": True
        }
    return about(WaitResult, run, f"Call resume_run(run_id={run.id!r}).") | {"settled": True, "status": run.wake.reason}


TOOL = Tool(
    "wait_for_run",
    "Block until a run has news",
    "Block until a waiter or restart condition settles, or the run ends. If `settled`, call resume_run. For long "
    "waits, run `safepark wait RUN` as a background shell job instead, unless your shell is sandboxed.",
    Arguments,
    run,
)
