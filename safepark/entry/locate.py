"""This module finds the run that a call is about, or opens one, and enters it as that caller."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypedDict

from safepark.canonical import derived_id
from safepark.checks.caller import Caller
from safepark.checks.permits import Permit
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import LIVE, WORKING, header_of
from safepark.core.model.run import Run
from safepark.core.rules.requests import raise_request, unanswered
from safepark.core.rules.settle import demand_marks
from safepark.core.rules.terms import inherit
from safepark.engine import Engine
from safepark.entry.begin import Placement, find_placement
from safepark.entry.resume_command import keep_origin
from safepark.errors import Refusal
from safepark.home.commands import origin_file
from safepark.host.processes.identity import moment_of, start_of
from safepark.host.workspace import Workspace
from safepark.remedies import Remedy
from safepark.text import clip

_REPEAT_WINDOW_SECONDS = 600


class Opening(TypedDict):
    objective: str
    workspace: str | None
    only_for_seal: bool | None


@dataclass
class Target:
    """This is the run that a call is about, which may not exist yet, and who makes the call."""

    engine: Engine
    caller: Caller
    run_id: str
    found: Run | None
    attempt: int | None = None
    opening: Opening | None = None  # how to open the run; it is stored only with the first change
    placement: Placement = field(default_factory=Placement)  # A run that exists needs only its ancestors.

    @asynccontextmanager
    async def change(self, rehearsal: Draft | None = None) -> AsyncIterator[Draft]:
        # A wake can follow from the commit, so the agent that works on the run is noted first.
        is_noted = keep_origin(self.engine, self.caller, self.run_id, self.found)
        try:
            async with self.engine.change(self.run_id, self.caller.actor) as draft:
                if rehearsal:
                    draft.adopt(rehearsal)
                self._enter(draft)
                yield draft
        except Refusal:
            if is_noted and self.found is None and await self.engine.log.find(self.run_id) is None:
                origin_file(self.engine.home, self.run_id).unlink(missing_ok=True)
            raise
        if not is_noted:
            keep_origin(self.engine, self.caller, self.run_id, draft.run)

    def rehearse(self) -> Draft:
        """Return a draft that is never committed, to try the rules before slow work. It uses up `found`."""
        draft = Draft(self.run_id, self.found, self.caller.actor, self.engine.clock.now())
        self._enter(draft)
        return draft

    async def ask(self, permit: Permit) -> Refusal:
        """Put a missing permit before a person. Returns the refusal to raise."""
        async with self.change() as draft:
            request = raise_request(draft, permit.kind, permit.question, permit.subject, key=permit.key)
        refusal = unanswered(request, draft.now)
        refusal.details.update(header_of(draft.run))
        if request.status == "pending" and refusal.remedy:
            refusal.remedy.then(Remedy("repeat_once_approved"))
        return refusal

    def _enter(self, draft: Draft) -> None:
        caller = self.caller
        if not draft.exists and self.opening:
            started = events.RunStarted(
                **self.opening, host=self.engine.host, owner=caller.owner, began_at=_began(caller)
            )
            self.placement.open(draft, started)
            caller.attempts[self.run_id] = 1
            if caller.conversation:
                # Nobody declared a start, so the run has been going on since its client started.
                since = None
                if caller.conversation.process:
                    since = start_of(caller.conversation.process)
                draft.observe(events.ConversationBound(**caller.joining(since)))
        caller.require_its_own(draft.run)
        caller.refuse_a_night(draft.run)
        workspace = self.engine.workspace_of(draft.run)
        caller.confine_to(workspace)
        caller.fence(draft.run, self.attempt)
        self._keep_to_one_owner(draft.run, workspace)
        self._adopt(draft)
        if draft.run.state != "finished":
            inherit(draft, self.placement.ancestors)

    def _keep_to_one_owner(self, run: Run, workspace: Workspace) -> None:
        """A wait ends within its attempt, so the attempt's number cannot tell who has the run since."""
        caller = self.caller
        if caller.was_displaced(run):
            # A session may have closed while its process lives on, so against one the caller's word counts.
            fenced = workspace.is_worked_on() or (self.attempt is None and workspace.owner_is_present())
            remedy = Remedy("stop_working_on_it")
        else:
            is_unknown = self.attempt is None and run.id not in caller.attempts and not caller.owns(run)
            fenced = is_unknown and run.resume is not None and workspace.is_worked_on()
            remedy = Remedy("name_your_attempt")
        if fenced:
            message = f"Another caller has resumed run {run.id}, and it is theirs."
            raise Refusal("stale_attempt", message, remedy, **header_of(run))

    def _adopt(self, draft: Draft) -> None:
        """A conversation that works on a run nobody else is working on becomes the one whose jobs it owns."""
        run, mine = draft.run, self.caller.conversation
        if mine is None or run.token or run.state not in WORKING or not self.engine.is_host_of(run):
            return
        if run.conversation and (run.conversation.id, run.conversation.process) == (mine.id, mine.process):
            return
        present = self.engine.workspace_of(run).owner_is_present()
        if self.caller.owns(run) or not present:
            joining = self.caller.joining()
            if present and run.owner and run.owner.kind == "supervisor":
                joining["owner"] = None  # the supervisor stays the owner of its agent's run
            draft.observe(events.ConversationBound(**joining))


def _began(caller: Caller) -> datetime | None:
    if caller.owner is None or caller.owner.process is None or caller.roots is not None:
        return None
    return datetime.fromtimestamp(moment_of(start_of(caller.owner.process)), UTC)


async def named(engine: Engine, caller: Caller, run_id: str, attempt: int | None = None) -> Target:
    return await target_of(engine, caller, await engine.log.load(run_id), attempt)


async def target_of(engine: Engine, caller: Caller, run: Run, attempt: int | None = None) -> Target:
    return Target(
        engine, caller, run.id, run, attempt, placement=Placement(ancestors=await engine.log.ancestors_of(run))
    )


async def implicit(engine: Engine, caller: Caller, run_id: str, opening: Opening, attempt: int | None = None) -> Target:
    """Return a run that the call opens, unless it is there from an earlier try."""
    placement = await find_placement(engine, caller, opening["workspace"], declared=False)
    return Target(engine, caller, run_id, await engine.log.find(run_id), attempt, opening, placement)


async def locate(
    engine: Engine,
    caller: Caller,
    run_id: str | None,
    attempt: int | None = None,
    *,
    objective: str | None = None,
    workspace: str | None = None,
    call: str = "",
    only_for_seal: bool = False,
    default_objective: str | None = None,
) -> Target:
    """Return the named run; else the caller's, or the workspace's; else a new one, whose id follows from `call`."""
    if run_id is not None:
        return await named(engine, caller, run_id, attempt)
    folder = caller.choose_workspace(workspace) or (caller.base_folder if only_for_seal else None)
    candidates = await callers_runs(engine, caller, folder, explicit=workspace is not None)
    candidates = [run for run in candidates if not run.only_for_seal or (only_for_seal and run.objective == objective)]
    candidates = [run for run in candidates if not run.only_for_seal] or candidates
    candidates = [run for run in candidates if _could_be_meant(run, caller, objective, only_for_seal)]
    if candidates:
        return await target_of(engine, caller, the_only(candidates), attempt)
    objective = objective or default_objective
    if objective is None and caller.conversation and caller.conversation.within:
        objective = "A sub-agent's task"
    if objective is None:
        await refuse_newer_runs_in(engine, folder)
        raise Refusal(
            "invalid_input",
            "objective: there is no live run here to use, and a new one needs an objective.",
            Remedy("give_an_objective"),
        )
    new_id = await _implicit_id(engine, caller, folder, call)
    opening = Opening(objective=objective, workspace=folder, only_for_seal=only_for_seal or None)
    return await implicit(engine, caller, new_id, opening, attempt)


def _could_be_meant(run: Run, caller: Caller, objective: str | None, only_for_seal: bool) -> bool:
    """Another agent's park is not this agent's new work, unless it is waiting for a seal."""
    if run.state in WORKING:
        return not _is_another_sessions(run, caller)
    if caller.is_its_owner(run) or objective in (None, run.objective):
        return True
    return only_for_seal and bool(demand_marks(run))


async def callers_runs(engine: Engine, caller: Caller, folder: str | None, explicit: bool = False) -> list[Run]:
    """Return its own live runs or, with none, those in the folder that nobody works on.

    `explicit` keeps to the folder.
    """
    own = [run for run in await _own_runs(engine, caller) if not explicit or run.workspace == folder]
    is_sub_agent = caller.conversation is not None and caller.conversation.within is not None
    if folder is None or is_sub_agent or caller.token or not all(run.only_for_seal for run in own):
        return own
    return own + [run for run in await engine.log.live_in(folder) if run not in own and _is_free(engine, run)]


async def _own_runs(engine: Engine, caller: Caller) -> list[Run]:
    marked = await engine.log.find(caller.run_id or "")
    if marked and marked.state != "finished":
        return [marked]
    if caller.owner is None:
        return []
    own = await engine.log.runs(states=LIVE, owner=caller.owner.id)
    if caller.agent and not own:  # An agent outlives its tokens, their sessions and their server.
        of_its_agent = await engine.log.runs(states=LIVE, agent=caller.agent)
        return [run for run in of_its_agent if not (run.state == "active" and _is_another_sessions(run, caller))]
    return [run for run in own if not run.is_placeholder] or own


def _is_another_sessions(run: Run, caller: Caller) -> bool:
    """Say whether it is of the same token and the same server, so that its session may well be open still."""
    if not (caller.token and caller.owner and run.owner) or caller.is_its_owner(run):
        return False
    both_have_one = " " in run.owner.id and " " in caller.owner.id
    return both_have_one and run.owner.process == caller.owner.process


async def refuse_newer_runs_in(engine: Engine, folder: str | None) -> None:
    """A folder that seems to have no run may have one that this release cannot read."""
    if folder:
        await engine.log.runs(states=LIVE, workspace=folder)


def the_only(candidates: list[Run]) -> Run:
    if len(candidates) > 1:
        listed = [
            {"run_id": run.id, "state": run.state, "objective": clip(run.objective, 120)} for run in candidates[:20]
        ]
        raise Refusal(
            "invalid_input",
            f"run_id: several runs could be meant: {', '.join(each['run_id'] for each in listed)}.",
            Remedy("choose_a_run"),
            candidates=listed,
        )
    return candidates[0]


def _is_free(engine: Engine, run: Run) -> bool:
    workspace = engine.workspace_of(run)
    return workspace.is_here and not run.token and not (run.state in WORKING and workspace.owner_is_present())


async def _implicit_id(engine: Engine, caller: Caller, folder: str | None, call: str) -> str:
    """A re-sent call finds the run that it opened, even a finished one and even through a new server."""
    window = int(engine.clock.now().timestamp() // _REPEAT_WINDOW_SECONDS)
    conversation = caller.conversation.id if caller.conversation else caller.agent
    for salt in (conversation, caller.owner.id if caller.owner else caller.claim):
        earlier, current = (derived_id("run", engine.host, folder, call, salt, each) for each in (window - 1, window))
        run = await engine.log.find(current) or await engine.log.find(earlier)
        if run is None and await engine.whole.log.find(current) is None:
            return current
        if run is None:  # It has been handed to another agent.
            break
        if caller.owns(run) or not engine.workspace_of(run).owner_is_present():
            return run.id
    return derived_id("run", current, engine.clock.now())
