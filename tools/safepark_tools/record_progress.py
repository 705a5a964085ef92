from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.work import record_progress
from safepark_tools.arguments import OnRun
from safepark_tools.cleaning import Text, Texts
from safepark_tools.tool import Result, Tool


class Arguments(OnRun):
    note: Text | None = None
    started: Texts = Field([], description="Record a step with side effects here before you run it.")
    done: Texts = Field([], description="Same wording as when started. A request id confirms its action.")
    remaining: Texts | None = Field(None, description="Replaces the earlier list.")
    evidence: Texts = Field([], description="What shows that the done steps are done.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> Result:
    target = await given.target(engine, caller)
    return await record_progress(target, given.note, given.started, given.done, given.remaining, given.evidence)


TOOL = Tool(
    "record_progress", "Record progress", "Note started, done and remaining steps for whoever resumes.", Arguments, run
)
