"""To open a run is to settle where it stands among projects and runs, what it begins with, and on whose terms."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from safepark.checks.caller import Caller, storable_path
from safepark.checks.folders import require_its_folder
from safepark.checks.gates import unmatched_patterns
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import LIVE, wrong_state
from safepark.core.model.run import Baseline, Run
from safepark.core.rules.terms import PersonsTerms, inherit, set_terms, terms_in
from safepark.engine import Engine
from safepark.entry.baseline import BaselineFinder
from safepark.errors import Refusal
from safepark.host.paths import is_inside
from safepark.host.snapshots.checkout import checkout_of
from safepark.remedies import Remedy
from safepark.store.log import MAX_CHILDREN
from safepark.text import name_some

_MAX_DEPTH = 8
_RECORDED = ("root", "outputs", "came_from", "project", "repository", "branch", "parent")


@dataclass
class Placement:
    """This is all that must be looked up before a run is opened."""

    root: str | None = None
    outputs: list[str] | None = None
    came_from: str | None = None
    project: str | None = None
    repository: str | None = None
    branch: str | None = None
    baseline: Baseline | None = None
    own_baseline: Baseline | None = None
    parent: str | None = None
    ancestors: list[Run] = field(default_factory=list)
    terms: list[PersonsTerms] = field(default_factory=list)

    def open(self, draft: Draft, started: events.RunStarted) -> None:
        found = {name: getattr(self, name) for name in _RECORDED}
        found |= {"beginning": self.baseline, "own_beginning": self.own_baseline}
        draft.emit(started.model_copy(update=found))
        for terms in self.terms:
            set_terms(draft, terms)
        inherit(draft, self.ancestors)


async def find_placement(
    engine: Engine,
    caller: Caller,
    workspace: str | None,
    *,
    declared: bool,
    parent_id: str | None = None,
    outputs: Sequence[str] = (),
) -> Placement:
    """A run that is `declared` begins now. Any other began with its conversation, if that was seen."""
    above = [await _named_parent(engine, caller, parent_id)] if parent_id else []
    above += [run for run in await _runs_above(engine, caller) if run.id != parent_id]
    placement = Placement(parent=above[0].id if above else None)
    # An agent cannot leave the terms of the run that it works on by starting another.
    ancestors = above or await _supervising(engine, caller)
    for ancestor in ancestors:
        placement.ancestors += [ancestor, *await engine.log.ancestors_of(ancestor)]
    if workspace:
        checkout = await asyncio.to_thread(checkout_of, workspace)
        storable_path(checkout.repository, "workspace")
        finder = BaselineFinder(engine, workspace, checkout, caller.roots)
        await require_its_folder(engine, caller, workspace, finder.root)
        placement.project, placement.repository, placement.branch = checkout.project, finder.repository, checkout.branch
        placement.root = finder.root if finder.root != workspace else None
        placement.outputs = [each for each in outputs if is_inside(each, [finder.root])] or None
        inherited = await finder.of_an_earlier_run(caller, ancestors[0] if ancestors else None)
        noted = await finder.of_conversation(caller, declared)
        own = noted
        if declared and (inherited or not (noted and noted.saved) or await finder.has_had_runs_since(noted.at)):
            own = await finder.begin_now(outputs)
        placement.baseline = inherited or noted or own
        placement.own_baseline = own if own is not placement.baseline else None
    settings, here = engine.settings, (workspace, placement.project)
    if settings.projects and caller.workspace and caller.workspace != workspace:
        origin = (await asyncio.to_thread(checkout_of, caller.workspace)).project
        for folder in filter(None, [caller.workspace, origin]):
            if set(settings.projects_holding(folder)) - set(settings.projects_holding(*here)):
                placement.came_from = folder
    placement.terms = [terms_in(settings.for_folders(*here, came_from=placement.came_from))]
    return placement


async def said_at_the_start(engine: Engine, run: Run) -> list[str]:
    """The person should hear now what no undo will bring back, and what no gate protects."""
    saved, lines = run.start.saved if run.start else None, []
    if saved and saved.not_copied:
        named = [each.partition(", sha256 ")[0].removesuffix(")") + ")" for each in saved.not_copied]
        lines.append(f"Its start is saved without {name_some(named, 10)}, so an undo cannot bring that back.")
    return lines + await unmatched_patterns(engine, run)


async def _runs_above(engine: Engine, caller: Caller) -> list[Run]:
    """For a sub-agent, return those of the conversation that started it, the latest first."""
    within = caller.conversation.within if caller.conversation else None
    return await engine.log.runs(states=LIVE, conversation=within) if within else []


async def _named_parent(engine: Engine, caller: Caller, parent_id: str) -> Run:
    parent = await engine.log.load(parent_id)
    caller.require_its_own(parent)
    caller.confine_to(engine.workspace_of(parent))
    if parent.state == "finished":
        raise wrong_state(parent)
    too_deep = len(await engine.log.ancestors_of(parent)) + 1 >= _MAX_DEPTH
    if too_deep or len(await engine.log.children_of(parent.id)) >= MAX_CHILDREN:
        message = f"parent: runs nest {_MAX_DEPTH} deep at most, and each has {MAX_CHILDREN} children at most."
        raise Refusal("too_large", message, Remedy("correct_the_argument", argument="parent"))
    return parent


async def _supervising(engine: Engine, caller: Caller) -> list[Run]:
    run = await engine.log.find(caller.run_id or "")
    return [run] if run and run.supervision else []
