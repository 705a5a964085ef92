"""The functions and classes of release 0.1.0 whose arguments or results have changed since, in their old form.

Only the table of moves leads here. New programs use `safepark.Safepark`.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

from safepark.core import states
from safepark.core.events import EVENT_TYPES
from safepark.core.logged import LoggedEvent
from safepark.core.model import Run
from safepark.host.scene import ownership, proof, stopping, writers
from safepark.host.scene.ownership import Ownership
from safepark.host.scene.table import Process, ProcessTable
from safepark.host.scene.writers import FolderUsers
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
