"""A run in any state as sections, for `safepark show` and the inbox."""

from collections.abc import Mapping

from safepark.checks.seals import SealCheck, try_seal
from safepark.core.model.run import Run, Seal
from safepark.core.rules.host_tasks import pending_on_its_host
from safepark.engine import Engine
from safepark.records import sections
from safepark.records.outline import Section, to_markdown
from safepark.records.park_record import describe_work, park_markdown, park_sections
from safepark.records.sections import labelled
from safepark.records.waiters import describe_waiter
from safepark.text import name_some, within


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
            Section("Saved work", describe_work(run.work), "observed"),
            Section("Blocker", sections.weighed(run.recovery), "reported"),
            sections.objective(run),
            *sections.mandate(run),
            sections.limits(run, [], now),
            sections.questions(run, now),
            *sections.steps(run, run.progress),
        ]
    parts.append(sections.children(await engine.log.children_of(run.id)))
    seals = [
        _seal(each, (checks or {}).get(each.id) or await try_seal(engine, run, each.id)) for each in run.latest_seals()
    ]
    origin = labelled("Transcript", (each.transcript for each in run.conversations))
    origin += labelled("Token", [run.owner.describe() if run.owner and run.token else None]) + run.handovers
    if run.supervision:
        origin += [f"Command: {run.supervision.command}", f"Launches: {run.supervision.launches}"]
    if run.loop:
        origin += [f"Rounds used up: {run.loop.rounds} of {run.loop.max_attempts}", *labelled("Gate", [run.loop.gate])]
    parts += [Section("Seals", seals + sections.protection(run), "observed"), Section("Agent", origin, "observed")]
    return [section for section in parts if section.lines]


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


def _seal(seal: Seal, check: SealCheck) -> str:
    line = f"{seal.id}: {seal.path} passed gate {seal.gate} (authority: {seal.authority})"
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
