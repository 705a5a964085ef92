"""The sections that the park record and the brief share."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from safepark.canonical import canonical
from safepark.clock import stamp
from safepark.core.model.run import Park, Progress, Recovery, Request, Run, Witness
from safepark.core.rules.acceptance import acceptance_of
from safepark.core.rules.needs import needs_of
from safepark.records.document import Section
from safepark.records.uris import run_uri
from safepark.text import clip, counted, within

_MANDATE = {"agent": "Mandate", "person": "Mandate", "parent": "Mandate, from its parent"}


def labelled(label: str, texts: Iterable[str | None]) -> list[str]:
    return [f"{label}: {text}" for text in texts if text]


def needs(run: Run) -> list[str]:
    return [line for need in needs_of(run) for line in (need.what, *labelled("To do that", [need.command]))]


def objective(run: Run) -> Section:
    declared = [each for each in run.done_when if each not in run.set_done_when]
    lines = [run.objective, *labelled("Done when", declared), *labelled("Workspace", [run.workspace])]
    lines += labelled("Part of run", [run.parent]) + labelled("Sent back from run", [run.follows])
    return Section("Objective", lines + labelled("Forked from", [run.forked_from]), "reported")


def mandate(run: Run) -> list[Section]:
    denied = {each.key for each in run.denials}  # a "no" is always the later answer
    grants = [
        f"{each.question} Approved by {each.decided_by.describe()} ({each.id})"
        + (within(", noting: ", each.note) or ".")
        for each in run.requests_with("approved")
        if each.kind == "mandate" and each.decided_by and each.key not in denied
    ]
    declared = [*(run.mandate or ["None was declared."]), *labelled("Capabilities", [", ".join(run.capabilities)])]
    return [
        Section(_MANDATE[run.mandate_by], declared, "observed" if run.mandate_by == "person" else "reported"),
        Section("Done when, as a person set it", run.set_done_when, "observed"),
        Section("Limits that agents added; they cannot loosen the mandate", run.added_limits, "reported"),
        Section("Added to the mandate by a person", grants, "observed"),
    ]


def limits(run: Run, elsewhere: Sequence[Request], now: datetime) -> Section:
    latest = {each.key: each.id for each in sorted(run.requests.values(), key=lambda each: each.asked_at)}
    lapsed = [each for each in run.requests_with("expired", "revoked") if latest[each.key] == each.id]
    own = [*run.denials, *run.requests_with("pending"), *lapsed]
    lines = [not_granted(each, within(", in run ", each.of_run), now) for each in own if each.kind != "question"]
    lines += [not_granted(each, ", another run here", now) for each in elsewhere]
    return Section("Not allowed", lines, "observed")


def not_granted(request: Request, where: str, now: datetime) -> str:
    status = request.status_at(now)
    verdict = f"{status.capitalize()}, so not granted"
    if status == "denied":
        verdict = "DENIED, by any route"
    line = f"{verdict} ({request.id}{where}): {request.question}"
    if request.kind == "action":
        line += f" {canonical(request.subject)}"
    return line + within(" Their note: ", request.note)


def questions(run: Run, now: datetime) -> Section:
    """The latest first. An answer stands apart from the mandate."""
    asked = [each for each in reversed(run.requests.values()) if each.kind == "question" and each.status != "withdrawn"]
    return Section(
        "Questions to a person; an answer grants nothing", [outcome_of(each, now) for each in asked], "observed"
    )


def outcome_of(request: Request, now: datetime) -> str:
    return f"{request.id} ({clip(request.question, 160)}) is {request.describe_status(now)}.{request.their_words}"


def steps(run: Run, progress: Progress) -> list[Section]:
    def more(name: str) -> list[str]:
        if name in progress.omitted:
            return [f"{progress.omitted[name]} more are in the trace."]
        return []

    actions = [each for each in run.requests_with("approved") if each.kind == "action" and not each.confirmed]
    claimed = [
        f"POSSIBLY DONE: action {each.id} was claimed at {stamp(each.claimed_at)} "
        f"and never confirmed: {canonical(each.subject)}{each.their_words}"
        for each in actions
        if each.claimed_at
    ]
    unclaimed = [
        f"Approved, not yet claimed: {each.id} {canonical(each.subject)}{each.their_words}"
        for each in actions
        if not each.claimed_at
    ]
    done = [each.step + within(" (evidence: ", each.evidence, ")") for each in reversed(progress.done)]
    return [
        Section("Done, latest first", done + more("done"), "reported"),
        Section(
            "Started but unconfirmed: check before repeating", claimed + progress.started + more("started"), "reported"
        ),
        Section("Remaining", unclaimed + progress.remaining + more("remaining"), "reported"),
        Section("Latest note", list(filter(None, [progress.note])), "reported"),
    ]


def blocker(park: Park) -> Section:
    found = park.recovery.blocker
    lines = [f"{found.cause.capitalize()}: {found.summary}", *labelled("Failing command", [found.failing_command])]
    lines += labelled("Last gate that passed", [park.account.last_passing_gate])
    return Section("Blocker", lines, "reported" if park.by.kind == "agent" else "observed")


def witnessed(park: Park) -> Section:
    """What the server saw of the things that the agent reports."""
    recovery, witness = park.recovery, park.witness or Witness(has_journal=False)
    lines = []
    if recovery.called:
        lines.append(
            f"The agent called the cause {recovery.called}. Its client refused the command, so it is authority."
        )
    if recovery.changed_from:
        first = recovery.changed_from
        lines.append(
            f"The cause was CHANGED from {first.blocker.cause} to {recovery.blocker.cause} after a refusal. "
            f"It was first: {first.blocker.summary}. The refusal: {first.why}"
        )
    if recovery.blocker.failing_command and park.by.kind == "agent":
        lines += [_seen_of_the_command(witness), *labelled("Its last output", [witness.last_output])]
    lines += witness.claims
    lines += labelled("Earlier commands since the blocker, not listed", [within("", witness.unlisted)])
    return Section("What was seen", lines + labelled("Ran since the blocker", witness.since_blocker), "observed")


def _seen_of_the_command(witness: Witness) -> str:
    if not witness.has_journal:
        return "No journal of this agent's commands was kept, so the failing command is its word alone."
    if not witness.runs:
        return "The failing command was NOT seen to run."
    found = [within("seen to fail ", witness.failures and counted(witness.failures, "time"))]
    found.append(within("refused by the client ", witness.refusals and counted(witness.refusals, "time")))
    seen = " and ".join(filter(None, found)) or "NOT seen to fail"
    return f"The failing command was {seen}, in {counted(witness.runs, 'run')}. The latest: {witness.last_ending}."


def children(runs: Sequence[Run]) -> Section:
    lines = []
    for run in runs:
        state = f"{run.outcome}, {run.verdict}" if run.state == "finished" else run.state
        need = next((each.what for each in needs_of(run)), None)
        lines.append(f"{run.id} ({clip(run.objective, 100)}): {state}" + within(". It needs a person: ", need))
    return Section("Children", lines, "observed")


def weighed(recovery: Recovery | None) -> list[str]:
    """A blocker, and the steps that have been weighed against it so far."""
    if recovery is None:
        return []
    return [recovery.blocker.summary, *(f"{each.path}, {each.outcome}: {each.reason}" for each in recovery.steps)]


def first_steps(park: Park) -> list[str]:
    return [*labelled("Resume at", [park.contract.resume_at]), *labelled("Verify first", park.contract.verify_first)]


def conditions(park: Park) -> list[str]:
    pairs = zip(park.contract.when, park.checks, strict=True)
    return [f"{each.describe()} is {seen.status}: {seen.detail}" for each, seen in pairs]


def protection(run: Run) -> list[str]:
    lines = []
    for seal in run.latest_seals():
        acceptance = acceptance_of(run, seal.protection.key if seal.protection else None)
        status = acceptance.describe_status(acceptance.asked_at) if acceptance else None
        if seal.protection:
            lines.append(f"Gate {seal.gate}: {seal.protection.describe()}" + within(" Its acceptance is ", status, "."))
    return lines


def links(run: Run, *pages: str) -> Section:
    return Section("More", [run_uri(run.id, page) for page in pages])
