"""The park record is for a reader who never saw the chat, and opens with what is needed from them.

The overview shows a run in any state in the same sections, for `safepark show` and the inbox.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from safepark.canonical import plain
from safepark.checks.seals import SealCheck, try_seal
from safepark.clock import stamp
from safepark.core.model.run import Park, Run, Seal
from safepark.core.model.scene import SavedWork, Stopped
from safepark.core.rules.host_tasks import pending_on_its_host
from safepark.core.rules.needs import needs_of
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.records import sections
from safepark.records.document import Section, to_markdown
from safepark.records.sections import labelled
from safepark.records.uris import run_uri, seal_uri
from safepark.records.views import describe_waiter, details
from safepark.remedies import Remedy
from safepark.text import counted, name_some, within


def latest_park(run: Run) -> Park:
    if run.park is None:
        raise Refusal("not_found", f"Run {run.id} has never parked.", Remedy("read_the_run", uri=run_uri(run.id)))
    return run.park


def park_json(run: Run) -> dict[str, Any]:
    park = latest_park(run)
    contract = park.contract
    record: dict[str, Any] = plain(
        {
            "needed": [need._asdict() for need in needs_of(run)],
            "run_id": run.id,
            "state": run.state,
            "attempt": park.attempt,
            "outcome": park.outcome,
            "verdict": run.verdict,
            "decided_at": park.at,
            "decided_by": park.by,
            "parked_at": park.parked_at,
            "restart": {**plain(contract), "when": [each.spec for each in contract.when]},
            "reported": {
                **run.model_dump(
                    include={"objective", "done_when", "mandate", "mandate_by", "added_limits", "capabilities"}
                ),
                "blocker": park.recovery.blocker,
                "recovery": park.recovery.steps,
                "unfinished_recovery": park.unfinished_recovery,
                "account": park.account,
                "progress": (park.progress or run.progress).model_dump(exclude={"call", "attempt"}),
                "keep_running": park.keep_running,
            },
            "observed": {
                "workspace": run.workspace,
                "host": run.host,
                "recovery_skipped": park.recovery_skipped,
                "seen": park.witness,
                "cause_as_given": park.recovery.called,
                "cause_changed_from": park.recovery.changed_from,
                "restart_status": park.status,
                "restart_checks": park.checks,
                "scene": {**plain(park.scene or {}), "stopped": park.stopped, "stopped_count": park.stopped_count},
                "unclean_scene_accepted_by": park.accepted_by,
                "released_by": park.released_by,
                "made_final_by": park.made_final_by,
                "work": park.work,
                "requests": [each.model_dump(exclude={"key", "blocker_key"}) for each in run.requests.values()],
                "seals": run.latest_seals(),
                "dropped_waiters": park.dropped_waiters,
            },
            "links": {"trace": run_uri(run.id, "trace"), "seals": [seal_uri(each) for each in run.seals]},
        }
    )
    return record


async def details_with_park(engine: Engine, run: Run) -> dict[str, Any]:
    return {**await details(engine, run), "park": park_json(run) if run.park else None}


def park_markdown(run: Run, now: datetime) -> str:
    park = latest_park(run)
    seals = [
        f"{each.path} passed gate {each.gate} ({each.authority}): {seal_uri(each.id)}" for each in run.latest_seals()
    ]
    parts = [Section("Needed from you", _needed(run)), *park_sections(run, park, now)]
    parts += [Section("Seals", seals + sections.protection(run), "observed"), sections.links(run, "trace")]
    return to_markdown(f"Park record: run {run.id}, attempt {park.attempt}", parts)


def park_sections(run: Run, park: Park, now: datetime) -> list[Section]:
    account = park.account
    told = [*labelled("Saw", account.observed), *labelled("Concluded", account.conclusions)]
    inventory = [
        *labelled("Outside the workspace", account.outside),
        *labelled("Deliberately untouched", account.untouched),
        *labelled("Removed for safety", account.removed),
    ]
    outcome = [
        f"Attempt {park.attempt} ended as {park.outcome} at {stamp(park.at)}, decided by {park.by.describe()}.",
        f"Verdict: {run.verdict}. The run is now {run.state}.",
    ]
    agents_word: Literal["reported", ""] = "reported" if park.by.kind == "agent" else ""
    return [
        Section("Restart contract", _restart(park), "observed"),
        Section("On restart", sections.first_steps(park), agents_word),
        sections.blocker(park),
        sections.witnessed(park),
        Section("Recovery", _recovery(park), agents_word or "observed"),
        Section("What the agent had weighed", sections.weighed(park.unfinished_recovery), "reported"),
        sections.objective(run),
        *sections.mandate(run),
        sections.limits(run, [], now),
        sections.questions(run, now),
        *sections.steps(run, park.progress or run.progress),
        Section("Account", told, agents_word),
        Section("Inventory", inventory, "reported"),
        Section("Scene", _scene(park), "observed"),
        Section("Saved work", describe_work(park.work), "observed"),
        Section("Outcome", outcome),
    ]


def _restart(park: Park) -> list[str]:
    contract, lines = park.contract, []
    if contract.final:
        lines.append(f"Safe Stop: {contract.reason}")
    if park.made_final_by:
        lines.append(f"Made final by {park.made_final_by.describe()}, so nothing restarts the run.")
    lines += sections.conditions(park)
    if contract.deadline:
        lines.append(f"Deadline: {stamp(contract.deadline)}")
    if park.released_by:
        lines.append(f"Released by {park.released_by.describe()}, overriding the contract.")
    return lines


def _needed(run: Run) -> list[str]:
    lines = sections.needs(run)
    if lines:
        return lines
    if run.live_park is None:
        return [f"Nothing: the run is {run.state}." + within(" ", run.summary)]
    if run.ready:
        return ["Nothing: the agent is being woken."]
    return ["Nothing: safepark is watching the restart contract."]


def _recovery(park: Park) -> list[str]:
    if park.recovery_skipped:
        return [f"Not evaluated: {park.by.describe()} parked the run without recovery."]
    lines = []
    for step in park.recovery.steps:
        extras = [
            *labelled("Considered", ["; ".join(step.considered)]),
            *labelled(f"Asked ({step.request_id})", [step.request]),
        ]
        extras += labelled("Answer", [step.answered_by])
        lines.append(" | ".join([f"{step.path}, {step.outcome.replace('_', ' ')}: {step.reason}", *extras]))
    return lines


def _scene(park: Park) -> list[str]:
    scene = park.scene
    if scene is None:
        return ["Not yet checked.", *map(_stopped, park.stopped)]
    verdict = f"Verdict: {scene.verdict}{within(', because ', scene.reason)}."
    if scene.verdict != "not_clean" and scene.quiet_seconds:
        verdict += f" No writer was found, and nothing changed for {scene.quiet_seconds:g} s."
    lines = [verdict, *map(_stopped, park.stopped)]
    if park.stopped_count > len(park.stopped):
        lines.append(f"{park.stopped_count - len(park.stopped)} more processes were stopped.")
    if park.accepted_by and scene.remaining:
        lines.append(f"The unclean scene was accepted by {park.accepted_by.describe()}.")
    return [
        *lines,
        *labelled("Remaining", (each.describe() for each in scene.remaining)),
        *(f"Left alone: {each.label} ({each.command}): {each.why}" for each in scene.reported),
        *labelled("Exception", scene.exceptions),
        *scene.notes,
        *labelled("Waiter dropped", park.dropped_waiters),
    ]


def _stopped(process: Stopped) -> str:
    line = f"Stopped {process.label} ({process.command}), since {process.why}: {process.ended}"
    for each in process.ports + process.locks:
        line += f"; {each.name} is {'free' if each.free else 'STILL HELD'}"
    return line + within("; it mounted ", "; ".join(process.mounts or [])) + "."


def describe_work(work: SavedWork | None) -> list[str]:
    if work is None:
        return []
    place = ""
    if work.head or work.branch:
        place = f" on {work.branch or 'a detached HEAD'} at {(work.head or 'no commit')[:12]}"
    lines = [f"{counted(work.files, 'file')}{place}: {work.changed} changed, {work.files_copied} copied."]
    if work.commits:
        lines.append(f"{counted(work.commits, 'commit')} that no remote has: saved.")
    lines += [each.describe() for each in work.diffstat]
    lines += labelled("Changed, and not listed", [within("", work.changed - len(work.diffstat))])
    lines += labelled("Log saved", work.logs) + labelled("Not copied", work.not_copied)
    lines += labelled("Left out", [name_some(work.left_out or [], 20)])
    return lines + labelled("Not copied or left out, and not listed", [within("", work.unlisted)])


async def overview(
    engine: Engine, run: Run, with_needs: bool = True, checks: Mapping[str | None, SealCheck] | None = None
) -> list[Section]:
    """`checks` are those of seals that the caller has just made."""
    now = engine.clock.now()
    parts = []
    if with_needs:
        parts.append(Section("Needed from you", sections.needs(run)))
    parts.append(Section("Pending", pending_on_its_host(run, engine.is_host_of(run)), "observed"))
    if run.state == "finished":
        parts += _ending(run)
    if run.park and (run.live_park or run.outcome == "safe_stop"):
        parts += park_sections(run, run.park, now)
    else:
        parts += [
            Section("Waiters", await _waiters(engine, run), "observed"),
            Section("Left running", run.left_running if run.interruption else [], "observed"),
            Section("Saved work", describe_work(run.work) + labelled("Not saved", [run.unsaved]), "observed"),
            Section("Blocker", sections.weighed(run.recovery), "reported"),
            sections.objective(run),
            *sections.mandate(run),
            sections.limits(run, [], now),
            sections.questions(run, now),
            *sections.steps(run, run.progress),
        ]
    parts.append(sections.children(await engine.log.children_of(run.id)))
    seals = [
        _seal(run, each, (checks or {}).get(each.id) or await try_seal(engine, run, each.id))
        for each in run.latest_seals()
    ]
    origin = labelled("Transcript", (each.transcript for each in run.conversations))
    origin += labelled("Token", [run.owner.describe() if run.owner and run.token else None]) + run.handovers
    if run.supervision:
        origin += [f"Command: {run.supervision.command}", f"Launches: {run.supervision.launches}"]
    if run.loop:
        origin += [f"Rounds used up: {run.loop.rounds} of {run.loop.max_attempts}", *labelled("Gate", [run.loop.gate])]
    parts += [Section("Seals", seals + sections.protection(run), "observed"), Section("Agent", origin, "observed")]
    return [section for section in parts if section.items]


async def run_markdown(engine: Engine, run: Run) -> str:
    """A run that has gone on after a park still shows that record, below its present state."""
    record = park_markdown(run, engine.clock.now()) if run.park else ""
    if run.live_park or run.outcome == "safe_stop":
        return record
    present = to_markdown(f"Run {run.id}: {run.state}, attempt {run.attempt}", await overview(engine, run))
    return present + within("\n", record)


def _ending(run: Run) -> list[Section]:
    ending = Section("Ending", [f"Outcome: {run.outcome}. {run.summary or ''}"])
    if run.outcome != "aborted":
        ending = ending._replace(source="reported")
    verdict = f"Verdict: {run.verdict}{within(', since ', run.verdict_reason)}."
    return [ending, Section("Verdict", [verdict, *labelled("Left running", run.left_running)], "observed")]


def _seal(run: Run, seal: Seal, check: SealCheck) -> str:
    line = f"{seal.id}: {seal.path} passed gate {seal.gate} (authority: {seal.authority})"
    if check.has_only_moved_on(run):
        return f"{line}. The workspace has moved on since: {name_some(check.differences, 10)}"
    if check.differences:
        return f"{seal.id} (gate {seal.gate}, on {seal.path}) is BROKEN: {name_some(check.differences, 10)}"
    return line + within(". It could not be checked again: ", name_some(check.unchecked))


async def _waiters(engine: Engine, run: Run) -> list[str]:
    lines = []
    for waiter in run.waiters.values():
        view = await describe_waiter(engine, waiter)
        seen, next_check = view["observed"], view["schedule"]["next_check"]
        lines.append(
            f"{waiter.operation} ({waiter.id}) is {seen['status']} as of {seen['at']}: {seen['detail']}."
            + within(" Next check ", next_check, f", deadline {view['deadline']}.")
        )
    return lines
