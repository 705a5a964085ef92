import os

from pydantic import Field

from safepark.checks.caller import Caller
from safepark.engine import Engine
from safepark.records.shapes import ListedState
from safepark.records.views import list_runs
from safepark_tools.cleaning import Exact, Input
from safepark_tools.results import ListResult
from safepark_tools.tool import Tool


class Arguments(Input):
    state: ListedState | None = None
    workspace: Exact | None = Field(None, description="Default: every workspace.")
    cursor: Exact | None = Field(None, description="From the previous page.")


async def run(engine: Engine, caller: Caller, given: Arguments) -> ListResult:
    workspace = None
    if given.workspace:
        workspace = os.path.realpath(os.path.join(caller.workspace or "", os.path.expanduser(given.workspace)))
    page = await list_runs(engine, given.state, workspace, given.cursor, limit=25)
    next_call = "Call resume_run to pick one up, or read safepark://runs/{id}."
    if "cursor" in page:
        next_call += " Pass `cursor` for more."
    if "needs_upgrade" in page:
        next_call += " The runs in `needs_upgrade` can be read only once a person upgrades safepark."
    return {"ok": True, "next": next_call, **page}


TOOL = Tool(
    "list_runs", "List runs", "List runs, the latest first, with what each awaits.", Arguments, run, read_only=True
)
