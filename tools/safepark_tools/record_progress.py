from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.operations.work import record_progress
from safepark_tools.answers import answers_meanwhile
from safepark_tools.arguments import OnRun
from safepark_tools.cleaning import Labels, Text, Texts
from safepark_tools.results import RunResult, about
from safepark_tools.tool import Tool


class Arguments(OnRun):
    note: Text | None = None
    started: Labels = Field([], description="Record a step with side effects here before you run it.")
    done: Labels = Field([], description="Same wording as when started. A request id confirms its action.")
    remaining: Labels | None = Field(None, description="Replaces the earlier list.")
    evidence: Texts = Field([], description="What shows that the done steps are done.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> RunResult:
    target = await given.target(engine, caller)
    meanwhile = answers_meanwhile(target.found)
    result = progress_result(
        await record_progress(target, given.note, given.started, given.done, given.remaining, given.evidence)
    )
    result["next"] += meanwhile
    return result


def progress_result(run: Run) -> RunResult:
    return about(RunResult, run, "Go on.")


TOOL = Tool(
    "record_progress", "Record progress", "Note started, done and remaining steps for whoever resumes.", Arguments, run
)
