"""Opening a run: where it stands among projects and runs, what it begins with, and on whose terms."""

import asyncio
from dataclasses import dataclass, field

from safepark.checks.caller import Caller
from safepark.conversations import read_note
from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.model import Beginning, Run
from safepark.core.states import LIVE, wrong_state
from safepark.core.terms import PersonsTerms, inherit, set_terms, terms_in
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.host.snapshots.git import Git
from safepark.host.snapshots.stock import main_checkout_place, take_stock
from safepark.remedies import Remedy
from safepark.settings import Settings
from safepark.store.log import MAX_CHILDREN

_MAX_DEPTH = 8


@dataclass
class Ground:
    """All that must be looked up before a run is opened."""

    project: str | None = None
    beginning: Beginning | None = None
    parent: str | None = None
    elders: list[Run] = field(default_factory=list)
    terms: list[PersonsTerms] = field(default_factory=list)

    def open(self, draft: Draft, started: events.RunStarted) -> None:
        draft.emit(
            started.model_copy(update={"project": self.project, "beginning": self.beginning, "parent": self.parent})
        )
        for terms in self.terms:
            set_terms(draft, terms)
        inherit(draft, self.elders)


async def find_ground(
    engine: Engine, caller: Caller, workspace: str | None, *, declared: bool, parent_id: str | None = None
) -> Ground:
    """A run that is `declared` begins now. Any other began with its conversation, if that was seen."""
    parent = await _parent(engine, caller, parent_id)
    ground = Ground(parent=parent.id if parent else None)
    # An agent cannot leave the terms of the run that it works on by starting another.
    elder = parent or await _supervising(engine, caller)
    if elder:
        ground.elders = [elder, *await engine.log.ancestors_of(elder)]
    if workspace:
        ground.project = await asyncio.to_thread(main_checkout_place, workspace)
    settings = engine.settings.for_folders(workspace, ground.project)
    ground.terms = [terms_in(settings)]
    if workspace:
        ground.beginning = _earlier_beginning(engine, caller, workspace, elder, declared)
    if workspace and declared and ground.beginning is None:
        ground.beginning = await begin_now(engine, workspace, settings)
    return ground


async def _parent(engine: Engine, caller: Caller, parent_id: str | None) -> Run | None:
    if parent_id is None:
        within = caller.conversation.within if caller.conversation else None
        above = await engine.log.runs(states=LIVE, conversation=within, limit=2) if within else []
        return above[0] if len(above) == 1 else None
    parent = await engine.log.load(parent_id)
    caller.confine_to(engine.workspace_of(parent))
    if parent.state == "finished":
        raise wrong_state(parent)
    too_deep = len(await engine.log.ancestors_of(parent)) + 1 >= _MAX_DEPTH
    if too_deep or len(await engine.log.children_of(parent.id)) >= MAX_CHILDREN:
        message = f"parent: runs nest {_MAX_DEPTH} deep at most, and each has {MAX_CHILDREN} children at most."
        raise Refusal("too_large", message, Remedy("correct_the_argument", argument="parent"))
    return parent


async def _supervising(engine: Engine, caller: Caller) -> Run | None:
    run = await engine.log.find(caller.run_id or "")
    return run if run and run.supervision else None


def _earlier_beginning(
    engine: Engine, caller: Caller, workspace: str, elder: Run | None, declared: bool
) -> Beginning | None:
    """With nobody at it, an agent could change the tests first and declare its run afterwards."""
    if elder and elder.workspace == workspace and elder.beginning and elder.beginning.files:
        return elder.beginning
    session = read_note(str(engine.home), "session", caller.conversation.id if caller.conversation else "") or {}
    if "beginning" not in session or session["began_in"] != workspace:
        return None
    beginning = Beginning.model_validate_json(session["beginning"])
    if declared and not ("headless" in session and beginning.files):
        return None
    return beginning


async def begin_now(engine: Engine, workspace: str, settings: Settings) -> Beginning:
    at = engine.clock.now()
    stock = await asyncio.to_thread(take_stock, workspace, str(engine.home), _protected(settings))
    return Beginning(at=at, commit=stock.commit, files=await engine.beginnings.put(stock.files))


async def begin_conversation(engine: Engine, workspace: str) -> Beginning:
    """Most conversations never have a run, so their files are noted only where a gate protects some."""
    settings = engine.settings.for_folders(workspace, main_checkout_place(workspace))
    if _protected(settings):
        return await begin_now(engine, workspace, settings)
    git = Git.containing(workspace)
    return Beginning(at=engine.clock.now(), commit=git.resolve("HEAD") if git else None)


def _protected(settings: Settings) -> list[str]:
    return [pattern for gate in settings.gates.values() for pattern in gate.protect]
