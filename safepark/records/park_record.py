"""The park record, for a reader who never saw the chat. It opens with what is needed from them."""

from datetime import datetime
from typing import Any, Literal

from safepark.canonical import plain
from safepark.clock import stamp
from safepark.core.model.run import Park, Run
from safepark.core.model.scene import SavedWork, Stopped
from safepark.core.rules.needs import needs_of
from safepark.engine import Engine
from safepark.errors import Refusal
from safepark.records import sections
from safepark.records.outline import Section, to_markdown
from safepark.records.sections import labelled
from safepark.records.uris import run_uri, seal_uri
from safepark.records.views import details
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
