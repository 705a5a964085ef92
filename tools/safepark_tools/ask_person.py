from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.operations.requests import ask_person
from safepark.text import clip
from safepark_tools.arguments import OnAnyRun
from safepark_tools.cleaning import Label, Labels
from safepark_tools.request_approval import approval_result
from safepark_tools.results import ApprovalResult
from safepark_tools.tool import Tool


class Arguments(OnAnyRun):
    question: Label
    choices: Labels = Field([], max_length=20, description="Leave out for free text.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> ApprovalResult:
    target = await given.target(
        engine, caller, if_there_is_none=f"Go on once this is known: {clip(given.question, 200)}"
    )
    return approval_result(await ask_person(target, given.question, given.choices))


TOOL = Tool(
    "ask_person",
    "Ask a question",
    "Ask a person for a fact or a choice, instead of guessing. An answer grants nothing: request_approval does.",
    Arguments,
    run,
    may_ask=True,
)
