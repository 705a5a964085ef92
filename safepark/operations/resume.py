"""A resume checks live, lets exactly one caller win, and hands over a brief. Nothing is replayed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypedDict

from safepark.canonical import plain
from safepark.checks.caller import Caller, JoiningFields
from safepark.checks.evaluate import ContractLook, look_at_contract, look_at_waiters
from safepark.checks.folders import require_its_folder
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import header_of, refuse_if_made_final, wrong_state
from safepark.core.model.conditions import Observation
from safepark.core.model.run import SUPERVISORS_CLAIM, Owner, Park, ResumeWay, Run, supervisor_id
from safepark.core.rules.messages import deliver
from safepark.core.rules.needs import needs_of
from safepark.core.rules.settle import contract_status, recheck_waiter
from safepark.core.rules.stops import stop_without_recovery
from safepark.core.rules.terms import inherit, set_terms, terms_in
from safepark.engine import Engine
from safepark.entry.locate import callers_runs, refuse_newer_runs_in, the_only
from safepark.entry.resume_command import keep_origin
from safepark.entry.stopping import scene_lock
from safepark.errors import RecordedRefusal, Refusal, invalid
from safepark.home.notes import session_of
from safepark.host.processes.identity import lineage
from safepark.host.snapshots.checkout import checkout_of
from safepark.operations.park import complete_park
from safepark.records.brief import brief_now, render_brief, short_news
from safepark.records.findings import Findings, gather_findings
from safepark.records.uris import run_uri
from safepark.remedies import Remedy
from safepark.text import within

_WARM_DRIFT = 2  # A warm reply is short, so it names this many files of each kind.


class Resumption(NamedTuple):
    """This is what a caller is told. `how` is None where the run was theirs already, and nothing was resumed."""

    run: Run
    how: ResumeWay | None
    brief: str
    findings: Findings
    first_reply: Mapping[str, Any] | None = None  # what they were told when they did resume it
    supervisors_news: Mapping[str, Any] | None = None  # what their supervisor found when it resumed it for them
    new_terms: Sequence[str] = ()

    def news(self) -> dict[str, Any]:
        """Return the facts of a reply."""
        if self.supervisors_news:
            return dict(self.supervisors_news)
        findings = self.findings
        news = {
            "brief": self.brief,
            "drift": plain(findings.drift.shortened(_WARM_DRIFT) if findings.is_warm else findings.drift.shortened()),
        }
        if self.how == "recovery_only":
            news["recovery_only"] = True
        if findings.fired:
            news["fired"] = [
                {"operation": each.operation, "status": each.observed.status, "late": bool(each.late_seconds)}
                for each in findings.fired
            ]
        if self.how and self.run.waiters:
            news["pending"] = [
                {"waiter_id": each.id, "operation": each.operation} for each in self.run.waiters.values()
            ]
        answered = [each for each in findings.newly_decided(self.run) if each.answer]
        if answered:
            news["answers"] = [{"request_id": each.id, "answer": each.answer} for each in answered]
        if findings.broken:
            news["broken"] = findings.broken[:20]
        if findings.is_warm:
            return short_news(news, self.run, findings, self.new_terms, self.run.updated_at)
        return news


Reply = Callable[[Resumption], Mapping[str, Any]]


async def resume_run(
    engine: Engine,
    caller: Caller,
    reply: Reply,
    run_id: str | None = None,
    claim: str | None = None,
    attempt: int | None = None,
    workspace: str | None = None,
) -> Mapping[str, Any]:
    """`reply` words the result. That is committed with the resume, so that a repeat gets the very same."""
    if run_id:
        run = await engine.log.load(run_id)
    else:
        run = await _choose(engine, caller, workspace)
    caller.confine_to(engine.workspace_of(run))
    caller.refuse_a_night(run)
    resumer = _Resumer(engine, caller, reply, claim or caller.claim, attempt, workspace)
    while True:
        result = await resumer.try_once(run)
        if result is not None:
            caller.attempts[run.id] = result["attempt"]
            if caller.origin:
                keep_origin(engine, caller, run.id, await engine.log.load(run.id))
            return result
        run = await engine.log.load(run.id)


async def _choose(engine: Engine, caller: Caller, workspace: str | None) -> Run:
    folder = caller.choose_workspace(workspace)
    runs = await callers_runs(engine, caller, folder, explicit=workspace is not None)
    runs = [run for run in runs if not run.only_for_seal]
    if not runs:
        await refuse_newer_runs_in(engine, folder)
        raise Refusal(
            "not_found",
            "There is no run here to resume, other than any that another live conversation is working on.",
            Remedy("list_the_runs"),
        )
    stopped = [run for run in runs if run.state != "active" or run.ready or engine.workspace_of(run).is_interrupted()]
    return the_only(stopped or runs)


@dataclass
class _Resumer:
    engine: Engine
    caller: Caller
    reply: Reply
    claim: str
    attempt: int | None
    folder: str | None

    async def try_once(self, run: Run) -> Mapping[str, Any] | None:
        """Returns None if the run moved between the look and the commit."""
        self.caller.require_its_own(run)
        if run.state == "finished":
            raise wrong_state(run)
        if run.live_park:
            return await self._from_park(run)
        workspace = self.engine.workspace_of(run)
        interrupted = workspace.is_interrupted()
        if run.state == "active" and workspace.is_worked_on() and not self._speaks_for_owner(run):
            return await self._already_active(run)  # whatever news it has is for the one who works on it
        seen = await look_at_waiters(self.engine, run)
        has_news = run.ready or any(each.settled for each in seen.values())
        if run.state == "active" and not (interrupted or has_news):
            return await self._already_active(run)
        return await self._from_wait_or_crash(run, seen, interrupted)

    async def _from_park(self, run: Run) -> Mapping[str, Any] | None:
        engine = self.engine
        look = await look_at_contract(engine, run)
        self._fence(run)
        move = await self._move(run)
        async with AsyncExitStack() as locks:
            if run.state == "stopping":
                await locks.enter_async_context(scene_lock(engine, run.id))
                engine.workspace_of(run).thaw()
            findings = None
            if _may_restart(run, look, engine.clock.now()):  # or the slow checks would be made for a refusal
                findings = await gather_findings(engine, run.model_copy(update=move))
            async with engine.change(run.id, self.caller.actor) as draft:
                if _position(draft.run) != _position(run):
                    return None
                look.apply(draft)
                how = _way_to_restart(draft.run, look)
                if findings is None:
                    return None
                _vacate(draft, move)
                draft.emit(events.Resumed(how=how, claim=self.claim, **self._passage(run, move), **self._joining(run)))
                return self._brief(draft, findings)

    async def _from_wait_or_crash(
        self, run: Run, seen: dict[str, Observation], interrupted: bool
    ) -> Mapping[str, Any] | None:
        engine = self.engine
        self._fence(run)
        move = await self._move(run)
        if move and run.workspace and not interrupted:
            place = f"{run.workspace}{within(' on host ', engine.database.shared and run.host)}"
            raise invalid(
                "workspace", f"the run works in {place}, and only a parked run can move, or an interrupted one"
            )
        passage = self._passage(run, move)
        findings = await gather_findings(engine, run.model_copy(update=move), self._remembers_its_waits(run))
        findings.waiters_now = seen
        async with engine.change(run.id, self.caller.actor) as draft:
            if _position(draft.run) != _position(run):
                return None
            for waiter in list(draft.run.waiters.values()):
                if waiter.observed == run.waiters[waiter.id].observed:  # or the watcher has seen something newer
                    recheck_waiter(draft, waiter, seen[waiter.id])
            findings.fired = draft.run.fired_waiters
            joining = self._joining(run)
            if findings.fired or not interrupted:
                draft.emit(
                    events.WaitEnded(
                        how="wait", claim=self.claim, displaced=_displaced(run, joining), **passage, **joining
                    )
                )
            else:
                findings.is_warm = False
                self._take_over(draft, joining, passage)
            if draft.run.state == "active":
                return self._brief(draft, findings)
        raise _crash_loop(await complete_park(engine, run.id))

    async def _already_active(self, run: Run) -> Mapping[str, Any]:
        caller, resume = self.caller, run.resume
        has_worked_since = resume and run.progress.at and run.progress.at > resume.at
        is_repeat = resume and resume.claim == self.claim and self.claim != SUPERVISORS_CLAIM
        if resume and is_repeat and resume.result:
            was_decided_since = any(each.decided_at and each.decided_at > resume.at for each in run.requests.values())
            has_lost_context = has_worked_since or self._was_compacted_since(resume.at)
            if was_decided_since or (self.claim == caller.claim and has_lost_context):
                # The first brief is out of date: it lacks a person's words, or lists done steps as open.
                return await self._brief_again(run, resume.result)
            return resume.result
        supervised = (
            (run.supervision or run.is_supervised) and caller.run_id == run.id and not caller.was_displaced(run)
        )
        if supervised and caller.attempts.get(run.id, run.attempt) == run.attempt:
            # The supervisor opened this attempt on the agent's behalf.
            if resume and resume.claim == SUPERVISORS_CLAIM and resume.result and not has_worked_since:
                return self.reply(Resumption(run, resume.how, "", Findings(), supervisors_news=resume.result))
            return await self._brief_again(run)
        if resume:
            raise Refusal(
                "already_resumed",
                f"Run {run.id} has been resumed by another caller, and is theirs.",
                Remedy("leave_it_to_the_resumer", attempt=run.attempt, brief=run_uri(run.id, "brief")),
                **header_of(run),
            )
        if caller.owns(run):
            refusal = wrong_state(run)
            refusal.details["brief"] = await brief_now(self.engine, run)
            raise refusal
        if run.owner and run.owner.kind != "session":
            raise wrong_state(run, Remedy("leave_it_to_its_owner"))
        raise wrong_state(run)

    def _remembers_its_waits(self, run: Run) -> bool:
        owner = self.caller.owner
        if not (owner and run.waiters) or any(waiter.by != owner.id for waiter in run.waiters.values()):
            return False
        return not self._was_compacted_since(min(waiter.registered_at for waiter in run.waiters.values()))

    def _was_compacted_since(self, moment: datetime) -> bool:
        conversation = self.caller.conversation
        return bool(conversation and session_of(self.engine.home, conversation.id).compacted_at > moment.timestamp())

    def _speaks_for_owner(self, run: Run) -> bool:
        return self.caller.owns(run) and not self.caller.was_displaced(run)

    def _fence(self, run: Run) -> None:
        if self.attempt is not None:
            self.caller.fence(run, self.attempt)

    async def _move(self, run: Run) -> "_Passage":
        """Work may move to where it was restored. The same path on another host is no evidence of the same files."""
        is_here = self.engine.is_host_of(run)
        folder = self.caller.choose_workspace(self.folder) if self.folder else run.workspace
        # Over HTTP, the server's host says nothing of where the agent works.
        if (is_here and folder == run.workspace) or (self.caller.token and run.workspace and not self.folder):
            if run.forked_from and run.attempt == 1 and run.token and folder and run.top:  # It has never held that.
                await require_its_folder(self.engine, self.caller, folder, run.top)
            return {}
        if run.workspace and not self.folder:
            message = f"workspace: run {run.id} works in {run.workspace} on another host, {run.host}."
            raise Refusal("invalid_input", message, Remedy("name_the_workspace_here", run_id=run.id), **header_of(run))
        root = checkout_of(folder).root_within(self.caller.roots) if folder else None
        if folder:
            await require_its_folder(self.engine, self.caller, folder, root or folder)
        return {"host": self.engine.host, "workspace": folder, "root": root if root != folder else None}

    def _passage(self, run: Run, move: "_Passage") -> "_Passage":
        if run.owner and run.agent != self.caller.agent:
            return {**move, "handed_from": run.owner}
        return move

    def _joining(self, run: Run) -> JoiningFields:
        joining = self.caller.joining()
        if self.caller.run_id != run.id:
            return joining
        if run.woken_process in lineage():
            joining["owner"] = Owner(kind="supervisor", id=supervisor_id(run.id), process=run.woken_process)
        elif run.is_supervised and self.engine.workspace_of(run).owner_is_present():
            joining["owner"] = None  # the supervisor stays the owner of its agent's run
        return joining

    def _take_over(self, draft: Draft, joining: JoiningFields, passage: "_Passage") -> None:
        run = draft.run
        count = run.forced_restarts + 1
        if run.progress.attempt == run.attempt:
            count = 0
        if run.supervision:
            limit = run.supervision.restart_limit
        else:
            limit = self.engine.settings.restart_limit
        draft.observe(events.Crashed(how="its owner is gone", forced_restarts=count))
        if count >= limit:
            why = f"Its agent died {count} times without recording progress."
            stop_without_recovery(draft, why, "failed", by_server=True)
        else:
            _vacate(draft, passage)
            draft.emit(events.TakenOver(how="takeover", claim=self.claim, **passage, **joining))

    def _brief(self, draft: Draft, findings: Findings) -> Mapping[str, Any]:
        run = draft.run
        assert run.resume is not None
        terms_before = _terms_of(run)
        set_terms(draft, terms_in(self.engine.settings_for(run)))
        inherit(draft, findings.ancestors)
        new_terms = [each for each in _terms_of(run) if each not in terms_before]
        brief = "" if findings.is_warm else render_brief(run, findings, draft.now)
        result = self.reply(Resumption(run, run.resume.how, brief, findings, new_terms=new_terms))
        draft.observe(events.Briefed(result=dict(result)))
        if self.claim != SUPERVISORS_CLAIM:
            deliver(draft, run.unheard)
        return result

    async def _brief_again(self, run: Run, first_reply: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
        return self.reply(Resumption(run, None, await brief_now(self.engine, run), Findings(), first_reply))


class _Passage(TypedDict, total=False):
    """This is what changes when a run goes on in another place, or with another agent."""

    host: str
    workspace: str | None
    root: str | None
    handed_from: Owner


def _vacate(draft: Draft, move: _Passage) -> None:
    """The host that a run leaves still has to stop what runs there."""
    run = draft.run
    if move.get("host", run.host) != run.host and (run.awaits_clean_check or run.left_running):
        draft.emit(events.HostTaskDue(kind="vacate", host=run.host))


def _terms_of(run: Run) -> list[str]:
    return [*run.mandate, *run.added_limits, *run.set_done_when]


def _displaced(run: Run, joining: JoiningFields) -> str | None:
    """A wait ends within its attempt, so the attempt's number cannot fence off an owner that is replaced."""
    new_owner = joining["owner"]
    if run.owner and new_owner and new_owner.id != run.owner.id:
        return run.owner.id
    return None


def _position(run: Run) -> tuple[object, ...]:
    """Return what must not have changed between the look and the commit."""
    resumed_at = run.resume and run.resume.at
    return run.state, run.attempt, resumed_at, run.owner, [each.registered_at for each in run.waiters.values()]


def _may_restart(run: Run, look: ContractLook, now: datetime) -> bool:
    assert run.park is not None
    return bool(run.park.released_by) or contract_status(run.park.contract, look.checks, now) != "pending"


def _way_to_restart(run: Run, look: ContractLook) -> ResumeWay:
    park = run.live_park
    assert park is not None
    refuse_if_made_final(run)
    if park.status == "met":
        return "contract"
    if park.released_by:
        return "released"
    if park.status != "pending":
        return "recovery_only"
    raise _not_met(run, park, look)


def _not_met(run: Run, park: Park, look: ContractLook) -> Refusal:
    """The log keeps a check only if its status has changed, so the details are those that were just seen."""
    pairs = zip(park.contract.when, look.checks, strict=True)
    unmet = [f"{condition.describe()}: {seen.detail}" for condition, seen in pairs if not seen.settled]
    refusal = RecordedRefusal(
        "condition_not_met",
        f"The restart contract is not met: {'; '.join(unmet) or 'only a person can restart this run'}.",
        Remedy("leave_it_parked", run_id=run.id),
        needs=[need._asdict() for need in needs_of(run)],
    )
    awaited = [each.id for each in run.requests_awaited_by(park) if each.status == "pending"]
    if awaited:
        refusal.details["request_id"] = awaited[0]
    return refusal


def _crash_loop(run: Run) -> Refusal:
    return Refusal(
        "condition_not_met",
        f"Run {run.id} has reached its restart limit, and was parked instead of taken over.",
        Remedy("report_the_restart_limit", run_id=run.id),
        **header_of(run),
    )
