"""The brief: enough for a cold start, and under 8,000 characters however long the run."""

from datetime import datetime, timedelta

from safepark.checks.kind import kind_of
from safepark.clock import spell, stamp
from safepark.core.model import Park, Run, Waiter
from safepark.engine import Engine
from safepark.records import sections
from safepark.records.findings import Findings, gather_findings
from safepark.records.outline import Section, to_markdown
from safepark.records.sections import labelled

BRIEF_CHARACTERS = 7900


async def brief_now(engine: Engine, run: Run) -> str:
    return render_brief(run, await gather_findings(engine, run), engine.clock.now())


def render_brief(run: Run, findings: Findings, now: datetime) -> str:
    from_park = run.resume is not None and run.resume.how in ("contract", "recovery_only", "released", "retry")
    park = run.live_park or (run.park if from_park and run.state != "finished" else None)
    parts = [Section("Where it stands", _situation(run, park), "observed")]
    parts += [Section("How the waits ended", [line for each in findings.fired for line in _fired(each)])]
    if park:
        contract = park.contract
        parts += [
            Section(
                "Start here",
                [*labelled("Resume at", [contract.resume_at]), *labelled("Verify first", contract.verify_first)],
                "reported",
            )
        ]
    parts += [sections.objective(run), *sections.mandate(run), sections.limits(run, findings.standing_requests, now)]
    parts += [Section("What changed", _changes(run, findings), "observed"), *sections.steps(run, run.progress)]
    parts += [
        Section(
            "Still pending", [_pending(each, findings) for each in run.waiters.values() if not each.fired], "observed"
        )
    ]
    if park:
        account = park.account
        left = [
            *labelled("Left untouched", account.untouched),
            *labelled("Outside", account.outside),
            *labelled("Removed", account.removed),
        ]
        left += labelled("Was waiting on", park.dropped_waiters)
        told = [*labelled("Saw", account.observed), *labelled("Concluded", account.conclusions)]
        parts += [sections.blocker(park), Section("The last agent's account", left + told, "reported")]
    parts += [
        Section("Seals", findings.sound, "observed"),
        sections.links(run, *(["park.md"] if run.park else []), "trace"),
    ]
    return to_markdown(f"Brief: run {run.id}, attempt {run.attempt}", parts, BRIEF_CHARACTERS)


def _situation(run: Run, park: Park | None) -> list[str]:
    if run.state == "finished":
        return [f"Finished: {run.outcome}, {run.verdict}.", *labelled("Summary", [run.summary])]
    how = run.resume.how if run.resume else None
    if park is None:
        if run.state == "waiting" or run.ready:
            return [f"Waiting. Call resume_run(run_id={run.id!r}) before going on."]
        if how in ("takeover", "relaunch"):
            return ["The previous attempt died without parking. Its processes and files were not shown clean."]
        return ["Active. Nothing has been replayed, and the mandate is as below."]
    if park.status == "met":
        lead = "The restart contract is met."
    elif park.released_by:
        who = park.released_by.describe()
        lead = f"The restart contract is NOT met: {who} released the run. That adds nothing to the mandate."
    elif park.status == "pending":
        lead = "The restart contract is not met yet."
    else:
        word = (
            "was DENIED"
            if any(" is denied" in each.detail for each in park.checks)
            else f"ended as {park.status.upper()}"
        )
        lead = f"Recovery only: the restart condition {word}. The mandate is unchanged; replan, park again or finish."
    lines = [lead, *labelled("Their note", [park.release_note]), *sections.conditions(park)]
    scene = park.scene.verdict if park.scene else "not checked"
    lines += [f"Attempt {park.attempt} stopped at {stamp(park.at)} as {park.outcome}; scene {scene}."]
    return lines + (
        [f"It is {run.state}: call resume_run(run_id={run.id!r}) before any work."] if run.live_park else []
    )


def _fired(waiter: Waiter) -> list[str]:
    seen = waiter.observed
    late = f", {spell(timedelta(seconds=waiter.late_seconds))} late" if waiter.late_seconds else ""
    lines = [
        f"{waiter.operation} ({waiter.condition.describe()}) is {seen.status.upper()} "
        f"at {stamp(seen.at)}{late}: {seen.detail}"
    ]
    if seen.status == "met":
        lines += [f"Next, as you registered it: {waiter.on_wake}"]
    else:
        lines += [f"That is not success. Find out why before doing what you had planned: {waiter.on_wake}"]
    lines += [*labelled("Still not allowed", waiter.must_not), *labelled("Your last evidence", [waiter.last_evidence])]
    return [*lines, f"How it is read: {kind_of(waiter.condition).reading}"]


def _pending(waiter: Waiter, findings: Findings) -> str:
    seen = findings.waiters_now.get(waiter.id, waiter.observed)
    deadline = stamp(waiter.deadline)
    return f"{waiter.operation} ({waiter.id}): {seen.detail}. Deadline {deadline}. Once it is met: {waiter.on_wake}"


def _changes(run: Run, findings: Findings) -> list[str]:
    drift = findings.drift
    lines = list(findings.broken)
    if drift.workspace_missing:
        lines.append(f"The workspace is missing. `safepark restore {run.id} --into DIR` rebuilds the parked work.")
    lines += labelled("The workspace was not compared", [drift.unknown])
    lines += [
        f"{name} moved from {moved.was} to {moved.now}"
        for name, moved in (("HEAD", drift.head), ("The branch", drift.branch))
        if moved
    ]
    for label, paths in (("Modified", drift.modified), ("Removed", drift.removed), ("Added", drift.added)):
        lines += [f"{label} ({len(paths)}): {', '.join(paths[:100])}"] if paths else []
    return lines or (["Nothing in the workspace has changed since the park."] if findings.compared else [])
