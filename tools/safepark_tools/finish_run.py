from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.model.run import Run
from safepark.core.rules.needs import needs_of
from safepark.core.rules.verdict import joined_proof
from safepark.engine import Engine
from safepark.operations.finish import Outcome, finish_run
from safepark_tools.answers import answers_meanwhile
from safepark_tools.arguments import OnRun
from safepark_tools.cleaning import Name, Text
from safepark_tools.results import FinishResult, about
from safepark_tools.tool import Tool


class Arguments(OnRun):
    outcome: Outcome
    summary: Text
    seals: list[Name] | None = Field(None, max_length=100, description="Ids that prove it. Default: the run's latest.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> FinishResult:
    target = await given.target(engine, caller)
    meanwhile = answers_meanwhile(target.found)
    result = finish_result(await finish_run(target, given.outcome, given.summary, given.seals))
    result["next"] += meanwhile
    return result


def finish_result(run: Run) -> FinishResult:
    next_call = f"Report the outcome and, apart from it, the verdict: {run.verdict}."
    if run.state != "finished":
        next_call = "End your turn now. safepark then proves the work, and commits it or tells you what is missing."
    elif run.can_still_be_proven and any(need.action == "decide" for need in needs_of(run)):
        next_call += " It is judged again once a person accepts the change."
    elif run.can_still_be_proven and run.workspace:
        next_call += f" A new seal can still prove it: call seal_artifact with run_id={run.id!r}."
    if run.unsaved:
        next_call += f" Say that its work is not saved: {run.unsaved}."
    if run.left_running:
        next_call += " Say what is still running; nothing was stopped."
    result = about(FinishResult, run, next_call) | {
        "outcome": run.outcome,
        "verdict": run.verdict,
        "left_running": run.left_running,
    }
    if run.verdict_reason:
        result["verdict_reason"] = run.verdict_reason
    if proof := joined_proof(list(run.proofs.values())):
        result["proof"] = proof
    return result


TOOL = Tool(
    "finish_run",
    "Finish a run",
    "End the run with its truthful outcome. `proven` needs a seal of the work as it is now, and a test that failed "
    "before; with none it is `unbroken`. Reports what is left running, and stops nothing.",
    Arguments,
    run,
)
