"""safepark for a Python program with an event loop."""

import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, Unpack, cast, get_args

from pydantic_core import PydanticSerializationError, to_jsonable_python

from safepark import markers
from safepark.checks.caller import Caller, new_session, supervised_attempts
from safepark.checks.guard import refuse_own_signal
from safepark.control.operate import send_signal
from safepark.core.model.run import Actor
from safepark.engine import Engine, open_engine
from safepark.errors import Refusal, invalid
from safepark.host.paths import usable_workspace
from safepark.operations.waiters import wait_for_run
from safepark.records import views
from safepark.records.shapes import ListedState, RunDetails, RunPage, RunSummary
from safepark_tools import TOOLS, results
from safepark_tools.advice import advised
from safepark_tools.api import arguments as takes
from safepark_tools.tool import read_arguments
from safepark_tools.wait_for_run import wait_result

Folder = str | os.PathLike[str]
_Result = TypeVar("_Result")
_PROGRAM = "a Python program"


class Safepark:
    """One agent's session with a store. It has a method for each tool, with that tool's arguments and result.

    A refusal raises `Refusal`. Like any agent, it cannot approve, release or abort: those are a person's.
    """

    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller

    @classmethod
    @asynccontextmanager
    async def open(cls, home: Folder | None = None, workspace: Folder | None = None) -> AsyncIterator["Safepark"]:
        """`home` defaults to SAFEPARK_HOME or ~/.safepark, and `workspace`, for new runs, to the working directory."""
        async with AsyncExitStack() as stack:
            with _refusing():
                caller = _this_program(workspace)
                engine = await stack.enter_async_context(open_engine(Path(home) if home else None))
            with suppress(Refusal):  # a database that is away shows in the calls, which can be repeated
                await engine.revive_watcher()
            yield cls(engine, caller)

    # The tools

    async def park_run(self, **arguments: Unpack[takes.ParkRunArguments]) -> results.ParkResult:
        """Stop safely: weigh recovery, stop the run's processes, save its work and set a condition for restart."""
        return await self._call("park_run", arguments, results.ParkResult)

    async def register_waiter(self, **arguments: Unpack[takes.RegisterWaiterArguments]) -> results.WaiterResult:
        """Have the watcher look after a condition, also once this program has exited."""
        return await self._call("register_waiter", arguments, results.WaiterResult)

    async def seal_artifact(self, **arguments: Unpack[takes.SealArtifactArguments]) -> results.SealResult:
        """Run a gate, and sign that these bytes passed it. Repeat the call while its status is `running`."""
        return await self._call("seal_artifact", arguments, results.SealResult)

    async def resume_run(self, **arguments: Unpack[takes.ResumeRunArguments]) -> results.ResumeResult:
        """Pick up a parked, waiting or interrupted run. Exactly one caller wins."""
        return await self._call("resume_run", arguments, results.ResumeResult)

    async def start_run(self, **arguments: Unpack[takes.StartRunArguments]) -> results.StartResult:
        """Declare a task, so that its progress survives this program."""
        return await self._call("start_run", arguments, results.StartResult)

    async def record_progress(self, **arguments: Unpack[takes.RecordProgressArguments]) -> results.RunResult:
        """Note started, done and remaining steps for whoever resumes."""
        return await self._call("record_progress", arguments, results.RunResult)

    async def evaluate_recovery(self, **arguments: Unpack[takes.EvaluateRecoveryArguments]) -> results.RecoveryResult:
        """Weigh one path of the recovery order: replan, then reauthorize, then reroute."""
        return await self._call("evaluate_recovery", arguments, results.RecoveryResult)

    async def request_approval(self, **arguments: Unpack[takes.RequestApprovalArguments]) -> results.ApprovalResult:
        """Ask a person for a wider mandate, or for one exact action."""
        return await self._call("request_approval", arguments, results.ApprovalResult)

    async def claim_action(self, **arguments: Unpack[takes.ClaimActionArguments]) -> results.ClaimResult:
        """Take an approved action just before running it. This succeeds once."""
        return await self._call("claim_action", arguments, results.ClaimResult)

    async def freeze_instrument(self, **arguments: Unpack[takes.FreezeInstrumentArguments]) -> results.InstrumentResult:
        """Pin a test harness or evaluator, so that a seal can insist that it is unchanged."""
        return await self._call("freeze_instrument", arguments, results.InstrumentResult)

    async def verify_seal(self, **arguments: Unpack[takes.VerifySealArguments]) -> results.VerifyResult:
        """Check a seal's signature, its bytes as they are now, and the seals that it cites."""
        return await self._call("verify_seal", arguments, results.VerifyResult)

    async def wait_for_run(self, **arguments: Unpack[takes.WaitForRunArguments]) -> results.WaitResult:
        """Block for 50 seconds at most, until a run has news. `wait` has no such limit."""
        return await self._call("wait_for_run", arguments, results.WaitResult)

    async def cancel_waiter(self, **arguments: Unpack[takes.CancelWaiterArguments]) -> results.CancelResult:
        """Stop watching a condition."""
        return await self._call("cancel_waiter", arguments, results.CancelResult)

    async def finish_run(self, **arguments: Unpack[takes.FinishRunArguments]) -> results.FinishResult:
        """End a run with its outcome. The verdict is `proven` only with seals that verify now."""
        return await self._call("finish_run", arguments, results.FinishResult)

    async def list_runs(self, **arguments: Unpack[takes.ListRunsArguments]) -> results.ListResult:
        """One page of runs, the latest first."""
        return await self._call("list_runs", arguments, results.ListResult)

    async def ask_person(self, **arguments: Unpack[takes.AskPersonArguments]) -> results.ApprovalResult:
        """Ask for a fact or a choice. The same call gives the answer once there is one."""
        return await self._call("ask_person", arguments, results.ApprovalResult)

    async def withdraw_request(self, **arguments: Unpack[takes.WithdrawRequestArguments]) -> results.ApprovalResult:
        """Take back a request or question that is still pending."""
        return await self._call("withdraw_request", arguments, results.ApprovalResult)

    # What the command line has beside them

    async def runs(
        self,
        *,
        state: ListedState | None = None,
        needs_person: bool = False,
        limit: int = 10_000,
        cursor: str | None = None,
    ) -> RunPage:
        """The runs of every workspace, the latest first. If `limit` cuts the page, its `cursor` leads to the rest."""
        with _refusing():
            if state not in (None, *get_args(ListedState)):
                raise invalid("state", f"it must be one of {', '.join(get_args(ListedState))}")
            if limit < 1:
                raise invalid("limit", "it must be 1 or more")
            return await views.list_runs(self._engine, state, cursor=cursor, limit=limit, needs_person=needs_person)

    async def show(self, run_id: str) -> RunDetails:
        """All that is known of a run now: its progress, waiters, requests, seals and what it needs from a person."""
        with _refusing():
            return await views.details(self._engine, await self._engine.log.load(run_id))

    async def signal(self, run_id: str, name: str, note: str | None = None) -> RunSummary:
        """Tell a run that something has happened. A signal grants nothing, and a run's own process cannot send one."""
        engine, sender = self._engine, Actor(kind="outside", name=_PROGRAM, channel="python")
        with _refusing():
            refuse_own_signal(engine, await engine.log.load(run_id))
            return views.summary(engine, await send_signal(engine, run_id, name, sender, note))

    async def wait(self, run_id: str, timeout: float | None = None) -> results.WaitResult:
        """Block until the run can go on or has ended. After `timeout` seconds, `settled` is false."""
        with _refusing():
            return wait_result(*await wait_for_run(self._engine, run_id, timeout))

    async def _call(self, name: str, arguments: Mapping[str, object], _: type[_Result]) -> _Result:
        tool = TOOLS[name]
        with _refusing():
            given = read_arguments(tool.arguments, _as_json(arguments), self._engine.keys.tag)
            return cast(_Result, await tool.run(self._engine, self._caller, given))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        advised(refusal)
        raise
    except OSError as error:
        raise advised(error) from error


def _as_json(arguments: Mapping[str, object]) -> Any:
    """Paths, tuples and datetimes become what a client would have sent."""
    try:
        return to_jsonable_python(arguments)
    except (PydanticSerializationError, ValueError) as error:
        raise invalid("arguments", f"they are not plain JSON: {error}") from None


def _this_program(workspace: Folder | None) -> Caller:
    owner = new_session()
    caller = Caller(
        Actor(kind="agent", name=_PROGRAM, channel="python"),
        owner,
        workspace=usable_workspace(os.getcwd()),
        run_id=os.environ.get(markers.RUN),
        attempts=supervised_attempts(),
        claim=owner.id,
    )
    if workspace is not None:
        caller.workspace = caller.choose_workspace(os.path.abspath(os.path.expanduser(workspace)))
    return caller
