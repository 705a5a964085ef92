"""The functions and classes of release 0.1.0 whose arguments or results have changed since, in their old form.

Only the table of moves leads here. New programs use `safepark.Safepark`.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from safepark.checks import caller
from safepark.core import states
from safepark.core.events import EVENT_TYPES
from safepark.core.logged import LoggedEvent
from safepark.core.model import Run
from safepark.core.scene import SavedWork, Scene, Seen
from safepark.engine import Engine
from safepark.host.local_workspace import LocalWorkspace, freeze_journal, is_present
from safepark.host.scene import ownership, proof, stopping, writers
from safepark.host.scene.ownership import Ownership
from safepark.host.scene.table import Process, ProcessTable
from safepark.host.scene.writers import FolderUsers
from safepark.host.workspace import AbsentWorkspace
from safepark.settings import Settings
from safepark.store import content
from safepark.store.content import ContentStore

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
