"""A run's folder and processes stand behind one interface. `Engine.workspace_of` picks the implementation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from safepark.core.model.run import Run
from safepark.core.model.scene import NO_WORKSPACE, SavedWork, Scene, Seen, Stopped
from safepark.errors import Refusal
from safepark.remedies import Remedy

if TYPE_CHECKING:
    from safepark.host.files.digest import Artifact

ReportProgress = Callable[[str], Awaitable[None]]


async def silently(_: str) -> None:
    return None


class Finding(NamedTuple):
    """This is what a proof of the scene came to, and the work that was saved during it."""

    scene: Scene
    work: SavedWork | None = None


class Elsewhere(Refusal):
    """The call needs files that only another host has."""

    def __init__(self, host: str) -> None:
        super().__init__("wrong_state", f"The workspace is on host {host}.", Remedy("use_the_workspaces_host"))


class Workspace(ABC):
    is_here: bool
    folder: str | None  # where its files are on this host; a run may also have none at all

    def __init__(self, run: Run) -> None:
        self._run = run

    @abstractmethod
    async def running(self) -> list[Seen]:
        """Return the run's own processes. Nothing is signalled."""

    async def left_running(self) -> list[tuple[Seen, str | None]]:
        """Return its processes and containers with their identities. Those that only may be its own have none."""
        return []

    async def still_running(self) -> list[Seen]:
        """Return what `sweep` would stop."""
        return []

    @abstractmethod
    async def stop(self, *, spare_agent: bool) -> list[Stopped]:
        """Stop the run's own processes. `spare_agent` leaves the server that decided the park, and its client."""

    @abstractmethod
    async def sweep(self) -> list[Stopped]:
        """Stop what a finished or interrupted run left, and nothing that its conversation has started since."""

    @abstractmethod
    def thaw(self) -> None:
        """Continue whatever a stop that died half way had frozen."""

    @abstractmethod
    async def check_scene_at_once(self) -> Scene | None:
        """Return the scene, if there is neither a folder nor a process to look at."""

    @abstractmethod
    async def check_scene(self, report: ReportProgress) -> Finding | None:
        """Watch a stopping run's folder stay still, and save its work meanwhile.

        Returns None if this host cannot look.
        """

    @abstractmethod
    async def digest(self, place: str, without: Sequence[str] = ()) -> Artifact | None:
        """Digest a file or tree, by its path in the folder. Returns None if there is nothing to digest."""

    @abstractmethod
    def owner_is_present(self) -> bool:
        """Say whether the process that works on the run is still at it."""

    def is_worked_on(self) -> bool:
        return self._has_lasting_owner() and self.owner_is_present()

    def is_interrupted(self) -> bool:
        return self._run.state == "active" and (
            (self._has_lasting_owner() and not self.owner_is_present()) or self._is_given_up()
        )

    def _is_given_up(self) -> bool:
        """The record decides where its owner cannot be looked for: on another host, or behind a revoked token."""
        return bool(self._run.interruption) and not (self.is_here and self._has_lasting_owner())

    def _has_lasting_owner(self) -> bool:
        """A session's server may come and go with each call, so neither its life nor its death says anything."""
        return self._run.owner is not None and self._run.owner.kind != "session"


class AbsentWorkspace(Workspace):
    """This is a workspace on another host. Nothing can be done to it from here, and nothing is claimed about it."""

    is_here = False
    folder = None

    async def running(self) -> list[Seen]:
        return []

    async def stop(self, *, spare_agent: bool) -> list[Stopped]:
        return []

    async def sweep(self) -> list[Stopped]:
        return []

    def thaw(self) -> None:
        """Nothing of it was frozen here."""

    async def check_scene_at_once(self) -> Scene | None:
        """A token's run with no folder has nothing on the host of whichever server opened it."""
        if self._run.token and self._run.workspace is None:
            return Scene(verdict="unverified", reason=NO_WORKSPACE)
        return None

    async def check_scene(self, report: ReportProgress) -> None:
        return None

    async def digest(self, place: str, without: Sequence[str] = ()) -> Artifact | None:
        raise Elsewhere(self._run.host)

    def owner_is_present(self) -> bool:
        """It cannot be seen from here, so it is not taken for gone."""
        return self._run.owner is not None and not self._run.interruption
