"""This module lists a run's checkpoints from its log, and shows what each has changed."""

import asyncio
from datetime import datetime
from typing import NamedTuple

from safepark.core.log import events
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.record import Record
from safepark.core.model.run import Baseline, Run
from safepark.core.model.scene import Occasion, SavedWork
from safepark.engine import Engine
from safepark.errors import Refusal, invalid
from safepark.host.paths import folder_above
from safepark.host.snapshots.compare import compare
from safepark.host.snapshots.diff import Diff, diff_of
from safepark.remedies import Remedy

_TELLING = [
    each.type
    for each in (
        *(events.RunStarted, events.WorkSaved, events.WorkMoved, events.WorkRebased, events.StopDecided),
        *(events.Resumed, events.TakenOver, events.WaitEnded, events.Finished, events.Aborted),
    )
]
_PERSONS = ("resume", "undo")


class ListedCheckpoint(Record):
    number: int
    at: datetime
    occasion: Occasion
    branch: str | None
    commit: str | None
    files_changed: int | None  # This counts from the checkpoint before.
    not_copied: list[str]
    elsewhere: str | None = None  # This is the workspace that it is of, if the run has left that.


class Numbered(NamedTuple):
    number: int  # A run's start is 0.
    at: datetime
    seq: int
    occasion: Occasion
    work: SavedWork
    workspace: str | None  # A run may have followed its agent to another since.

    @property
    def is_the_runs(self) -> bool:
        """The others hold what someone else has done to the workspace."""
        return self.occasion not in _PERSONS

    def listed(self, run: Run | None = None) -> ListedCheckpoint:
        work = self.work
        return ListedCheckpoint(
            number=self.number,
            at=self.at,
            occasion=self.occasion,
            branch=work.branch,
            commit=work.head,
            files_changed=work.differs,
            not_copied=work.not_copied,
            elsewhere=self.workspace if run and self.workspace != run.workspace else None,
        )

    def run_as_then(self, run: Run) -> Run:
        if self.workspace in (None, run.workspace):
            return run
        return run.model_copy(
            update={"workspace": self.workspace, "root": folder_above(self.workspace or "", self.work.within)}
        )


class _Listing:
    def __init__(self, run: Run) -> None:
        self.found: list[Numbered] = []
        self._next, self._workspace = 0, run.workspace
        self._at_work: Occasion = "round" if run.supervision else "interruption"
        self._phase: Occasion = self._at_work  # Before format 3, only this tells the occasion.

    def take(self, logged: LoggedEvent) -> None:
        match event := logged.event:
            case events.RunStarted():
                self._start(logged, event.workspace, event.own_beginning or event.beginning)
            case events.WorkMoved():
                self._start(logged, event.workspace, event.start)
            case events.WorkSaved():
                self._add(logged, logged.at, event.work, event.workspace)
            case events.GoingOn():
                self._phase = self._at_work
                if event.workspace:  # The work was restored there, so its checkpoints belong there too.
                    moved = {self._workspace: event.workspace}
                    self.found = [
                        each._replace(workspace=moved.get(each.workspace, each.workspace)) for each in self.found
                    ]
                    self._workspace = event.workspace
            case _:
                self._phase = "park" if isinstance(event, events.StopDecided) else "end"

    def _start(self, logged: LoggedEvent, workspace: str | None, start: Baseline | None) -> None:
        self._workspace = workspace
        if start and start.saved:
            self._add(logged, start.at, start.saved)
        self._next = max(self._next, 1)

    def _add(self, logged: LoggedEvent, at: datetime, work: SavedWork, workspace: str | None = None) -> None:
        self.found.append(
            Numbered(self._next, at, logged.seq, work.occasion or self._phase, work, workspace or self._workspace)
        )
        self._next += 1


async def list_checkpoints(engine: Engine, run: Run) -> list[Numbered]:
    listing = _Listing(run)
    async for logged in engine.log.history(run, of_type=_TELLING):
        listing.take(logged)
    return listing.found


def choose_checkpoint(run: Run, checkpoints: list[Numbered], where: str | None) -> Numbered:
    """`where` is `start` or a number. By default, it is the work as the run last left it."""
    if where is not None and where != "start" and not (where.isascii() and where.isdecimal() and len(where) < 10):
        raise invalid("--at", f"give `start` or a checkpoint's number, and not {where[:40]!r}")
    if not checkpoints:
        raise Refusal("not_found", f"Run {run.id} has no saved work.", Remedy("park_to_save_work"))
    if where is None:
        fitting = [each for each in checkpoints if each.is_the_runs] or checkpoints
    else:
        fitting = [each for each in checkpoints if where.lstrip("0") in (each.occasion, str(each.number).lstrip("0"))]
    if fitting:
        return fitting[-1]
    first, last = checkpoints[0].number, checkpoints[-1].number
    lacking = "Its start was not saved" if where == "start" else f"It has no checkpoint {where}"
    message = f"{lacking}. Run {run.id} has the checkpoints {first} to {last}."
    raise Refusal("not_found", message, Remedy("look_at_its_checkpoints", run_id=run.id))


async def diff_at(engine: Engine, run: Run, checkpoints: list[Numbered], chosen: Numbered) -> Diff | None:
    """Hold it against the one before. A start shows what was uncommitted. Returns None once `gc` has dropped it."""
    saved = engine.checkpoints_of(chosen.run_as_then(run))
    of_its_folder = [each for each in checkpoints if each.workspace == chosen.workspace]
    earlier = [each for each in of_its_folder if each.number < chosen.number and chosen.occasion != "start"]
    now, before = await saved.if_kept(chosen.work), await saved.if_kept(earlier[-1].work if earlier else None)
    if now is None or (earlier and before is None):
        return None

    def take() -> Diff:
        return diff_of(compare(before, now) if before else now.against_head(now.uncommitted), now.contents)

    return await asyncio.to_thread(take)
