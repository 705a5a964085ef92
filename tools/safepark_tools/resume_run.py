from typing import cast

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.core.model.run import ResumeWay
from safepark.engine import Engine
from safepark.operations.resume import Resumption, resume_run
from safepark_tools.arguments import Changing
from safepark_tools.cleaning import Exact, Name
from safepark_tools.results import ResumeResult, about
from safepark_tools.tool import Tool

_NEXT: dict[ResumeWay | None, str] = {
    "contract": "Read the brief, do its first checks, then go on from the resume point.",
    "recovery_only": "The restart condition was NOT met, and the mandate is unchanged. Read the brief, then call "
    "evaluate_recovery, park_run or finish_run.",
    "wait": "Read the brief: it says how each wait ended, and what is still pending.",
    "takeover": "The previous agent is gone. Read the brief, and check its unconfirmed steps before repeating any.",
    None: "Read the brief and go on.",
}


class Arguments(Changing):
    run_id: str | None = Field(None, description="Default: yours, or the workspace's.")
    claim: Name | None = Field(None, description="A repeat with the same key gets the same result. Default: you.")
    workspace: Exact | None = Field(None, description="Only if the work has moved, as after `safepark restore`.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> ResumeResult:
    result = await resume_run(engine, caller, resume_result, given.run_id, given.claim, given.attempt, given.workspace)
    return cast(ResumeResult, result)


def resume_result(resumption: Resumption) -> ResumeResult:
    if resumption.first_reply:
        first = cast(ResumeResult, resumption.first_reply)
        return {**first, "brief": resumption.brief, "next": "The run is yours. Go on."}
    header = about(ResumeResult, resumption.run, _NEXT.get(resumption.how, _NEXT["contract"]))
    return cast(ResumeResult, {**header, **resumption.news()})


TOOL = Tool(
    "resume_run",
    "Resume a run",
    "Pick up a parked, waiting or interrupted run, before doing any work on it. The server checks the restart "
    "condition live and lets exactly one caller win. Returns a brief, and what has changed. Nothing is replayed.",
    Arguments,
    run,
    main=True,
    open_world=True,
    may_ask=True,
)
