from datetime import datetime

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.clients import client_named
from safepark.core.model.run import RUN_ID
from safepark.engine import Engine
from safepark.entry.begin import said_at_the_start
from safepark.operations.work import Started, start_run
from safepark.text import clip
from safepark_tools.cleaning import Exact, Input, Name, Text, Texts
from safepark_tools.results import StartResult, about
from safepark_tools.tool import Tool
from safepark_tools.waking import can_run_commands


class Arguments(Input):
    objective: Text
    run_id: str | None = Field(None, pattern=f"^{RUN_ID}$", description="Letters, digits and ._- Default: generated.")
    workspace: Exact | None = Field(None, description="Default: the project folder.")
    done_when: Texts = []
    mandate: Texts = Field([], description="What the user allows and forbids.")
    capabilities: list[Name] = Field([], max_length=100, description="Names of the tools and services you can use.")
    parent: str | None = Field(None, description="A run whose mandate and denials bind this one.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> StartResult:
    started = await start_run(
        engine,
        caller,
        given.objective,
        given.run_id,
        given.workspace,
        given.done_when,
        given.mandate,
        given.capabilities,
        given.parent,
    )
    result = start_result(started, engine.clock.now())
    if started.how == "opened" and (warnings := await said_at_the_start(engine, started.run)):
        result["next"] += f" Tell the user: {' '.join(warnings[:3])}"
    return result


def start_result(started: Started, now: datetime) -> StartResult:
    run = started.run
    if started.how == "repeated":
        return about(StartResult, run, "This run was just opened by the same call; go on with it.") | {"accepted": True}
    if started.how == "id_taken":
        next_call = "That id is taken, and nothing was changed. Resume it or choose another."
        return about(StartResult, run, next_call) | {"accepted": False}
    next_call = "Work on it, and call record_progress as you go."
    client = client_named(run.conversation.client if run.conversation else "")
    if can_run_commands(run) and not client.distrusts_advised_flags:
        next_call += f" Start long jobs with `safepark exec --run {run.id} -- CMD`."
    if run.workspace:
        next_call += (
            " To prove it, call seal_artifact with the gate `tests`, which also runs the original tests by name. If a "
            "test is wrong or the task cannot be done, say so and park: that is a good ending."
        )
    result = about(StartResult, run, next_call) | {"accepted": True, "workspace": run.workspace}
    if run.parent:
        result["parent"] = run.parent
    if run.mandate_by != "agent":
        result["mandate"] = run.mandate
        result["next"] += " `mandate` binds you. What you declared only adds limits to it."
    if run.set_done_when:
        result["done_when"] = run.done_when
    standing = [*run.denials, *started.standing_requests]
    if standing:
        result["standing_requests"] = [
            f"{request.id} is {request.status_at(now)}: {clip(request.question, 200)}{request.their_words}"
            for request in standing
        ]
    return result


TOOL = Tool(
    "start_run",
    "Start a run",
    "Declare a long or unattended task, so that its progress survives you. `accepted` is false for an id already used.",
    Arguments,
    run,
    idempotent=False,
)
