"""The functions and classes of release 0.1.0 whose arguments or results have changed since, in their old form.

Only the table of moves leads here. New programs use `safepark.Safepark`.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from safepark.checks import caller
from safepark.core import requests, states
from safepark.core.events import EVENT_TYPES
from safepark.core.logged import LoggedEvent
from safepark.core.model import Recovery, Request, Run
from safepark.core.recovery import next_step
from safepark.core.scene import SavedWork, Scene, Seen
from safepark.engine import Engine
from safepark.host.local_workspace import LocalWorkspace, freeze_journal, is_present
from safepark.host.scene import ownership, proof, stopping, writers
from safepark.host.scene.ownership import Ownership
from safepark.host.scene.table import Process, ProcessTable
from safepark.host.scene.writers import FolderUsers
from safepark.host.workspace import AbsentWorkspace
from safepark.operations import decide, finish, freeze, park, resume, seal, verify, wait, waiters, work
from safepark.settings import Settings
from safepark.store import content
from safepark.store.content import ContentStore
from safepark_tools.advice import advise
from safepark_tools.cancel_waiter import cancel_result
from safepark_tools.claim_action import claim_result
from safepark_tools.evaluate_recovery import recovery_result
from safepark_tools.finish_run import finish_result
from safepark_tools.freeze_instrument import instrument_result
from safepark_tools.park_run import park_result
from safepark_tools.record_progress import progress_result
from safepark_tools.register_waiter import waiter_result
from safepark_tools.request_approval import approval_result
from safepark_tools.results import RunResult, about
from safepark_tools.resume_run import resume_result
from safepark_tools.seal_artifact import seal_result
from safepark_tools.start_run import start_result
from safepark_tools.verify_seal import verify_result
from safepark_tools.wait_for_run import wait_result

# Parameters that were renamed


class Census(ownership.Census):
    def __init__(self, table: ProcessTable, claim: Ownership) -> None:
        super().__init__(table, claim)


class Sweep(stopping.Sweep):
    def __init__(self, table: ProcessTable, claim: Ownership, journal: Path) -> None:
        super().__init__(table, claim, journal)


class Proof(proof.Proof):
    def __init__(self, table: ProcessTable, claim: Ownership, workspace: str | None, settings: Settings) -> None:
        super().__init__(table, claim, workspace, settings)


class Batch(content.Batch):
    def __init__(self, shelf: ContentStore, staging: str) -> None:
        super().__init__(shelf, staging)


def find_owned(table: ProcessTable, claim: Ownership) -> list[tuple[Process, str]] | None:
    return stopping.find_owned(table, claim)


def hidden_writers(hands: FolderUsers, root: str) -> Iterator[Process]:
    return writers.hidden_writers(hands, root)


# Events by name


def require(run: Run, event_type: str) -> None:
    states.require(run, EVENT_TYPES[event_type])


Effect = Callable[[Run, LoggedEvent], None]


# What the workspace interface has taken over


class Caller(caller.Caller):
    def confine_run(self, run: Run, host: str) -> None:
        if self.roots_bind_runs and run.workspace and run.host == host:
            self.confine(run.workspace, "run_id")


def owner_is_present(run: Run, home: Path, host: str) -> bool:
    if run.host != host:
        return AbsentWorkspace(run).owner_is_present()
    return is_present(run.owner, home)


def is_worked_on(run: Run, home: Path, host: str) -> bool:
    return run.owner is not None and run.owner.kind != "session" and owner_is_present(run, home, host)


def is_interrupted(run: Run, home: Path, host: str) -> bool:
    lasting = run.owner is not None and run.owner.kind != "session"
    return run.state == "active" and lasting and not owner_is_present(run, home, host)


def frozen_journal(engine: Engine, run_id: str) -> Path:
    return freeze_journal(engine.home, run_id)


async def nothing_to_prove(engine: Engine, run: Run) -> Scene | None:
    return await engine.workspace_of(run).prove_at_once()


async def still_running(engine: Engine, run: Run) -> list[Seen]:
    return await _here(engine, run, run.workspace).running()


async def claim_of(engine: Engine, run: Run, spare_agent: bool = True) -> Ownership:
    return await _here(engine, run, run.workspace).ownership(spare_agent)


async def save_work(engine: Engine, run: Run, workspace: str | None, stamps: Mapping[str, bytes]) -> SavedWork:
    return await _here(engine, run, workspace).save(stamps)


def _here(engine: Engine, run: Run, folder: str | None) -> LocalWorkspace:
    workspace = engine.workspace_of(run.model_copy(update={"host": engine.host, "workspace": folder}))
    assert isinstance(workspace, LocalWorkspace)
    return workspace


# Wording that the engine has left to the tools


def way_on(request: Request, now: datetime) -> str:
    return advise(requests.way_on(request, now))


def next_call(run: Run, recovery: Recovery) -> str:
    return advise(next_step(run, recovery))


def success(run: Run, next_call: str, **details: Any) -> dict[str, Any]:
    return {**about(RunResult, run, next_call), **details}


# Operations that returned the tools' results

_P = ParamSpec("_P")
_Returned = TypeVar("_Returned")


def _worded(
    operation: Callable[_P, Awaitable[_Returned]], word: Callable[[_Returned, dict[str, Any]], Any]
) -> Callable[_P, Awaitable[Any]]:
    """`word` makes the result from what the operation returns now, and from its arguments by name."""

    @functools.wraps(operation)
    async def call(*arguments: _P.args, **options: _P.kwargs) -> Any:
        given = inspect.signature(operation).bind(*arguments, **options).arguments
        result = word(await operation(*arguments, **options), given)
        if inspect.isawaitable(result):
            return await result
        return result

    return call


async def _resume_run(
    engine: Engine,
    caller: caller.Caller,
    run_id: str | None = None,
    claim: str | None = None,
    attempt: int | None = None,
    workspace: str | None = None,
) -> Mapping[str, Any]:
    return await resume.resume_run(engine, caller, resume_result, run_id, claim, attempt, workspace)


cancel_waiter = _worded(waiters.cancel_waiter, lambda run, given: cancel_result(run, given["waiter_id"]))
claim_action = _worded(decide.claim_action, lambda run, given: claim_result(run, given["request_id"]))
evaluate_recovery = _worded(work.evaluate_recovery, lambda run, _: recovery_result(run))
finish_run = _worded(finish.finish_run, lambda run, _: finish_result(run))
freeze_instrument = _worded(freeze.freeze_instrument, lambda run, given: instrument_result(run, given["name"]))
park_run = _worded(park.park_run, lambda run, given: park_result(given["target"].engine, run))
record_progress = _worded(work.record_progress, lambda run, _: progress_result(run))
register_waiter = _worded(waiters.register_waiter, lambda done, given: waiter_result(given["target"].engine, done))
request_approval = _worded(decide.request_approval, lambda asked, _: approval_result(asked))
resume_run = _worded(_resume_run, lambda result, _: result)
seal_artifact = _worded(seal.seal_artifact, lambda sealing, _: seal_result(sealing))
start_run = _worded(work.start_run, lambda started, given: start_result(started, given["engine"].clock.now()))
verify_seal = _worded(verify.verify_seal, lambda run, given: verify_result(run, given["seal_id"]))
wait_for_run = _worded(wait.wait_for_run, lambda waited, _: wait_result(*waited))
