from dataclasses import replace

from safepark.canonical import fingerprint
from safepark.checks.kind import Context, Kind
from safepark.core.log import events
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.core.model.run import Run
from safepark.core.rules.needs import needs_of
from safepark.errors import Refusal, invalid
from safepark.remedies import Remedy
from safepark.text import clip, name_some, within

_CHILDREN = "*"


class OtherRun(Kind):
    reading = (
        "Met when that run, or every child, has finished as succeeded; failed when they have finished otherwise. "
        "needs_input when one of them newly needs a person."
    )

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        target, log = (spec.target or _CHILDREN).strip(), context.engine.log
        if target in ("children", "all") and await log.find(target) is None:
            target = _CHILDREN
        if target == context.run.id:
            raise invalid("target", "a run cannot wait for itself")
        runs = await _awaited(target, context)
        if not runs:
            raise Refusal("invalid_input", "target: this run has no children.", Remedy("wait_for_a_child_that_exists"))
        # Waking again for a need that the agent knows of would never let it wait.
        briefs = context.engine.log.every_event(context.run.id, of_type=events.Briefed.type)
        heard = "".join([each.data["result"].get("brief", "") async for each in briefs])
        needs = [_need_of(run) for run in await _with_descendants(runs, context)]
        known = [mark for mark, _ in filter(None, needs) if context.in_contract or mark in heard]
        return Pinned(spec=spec.model_copy(update={"target": target}), baseline=" ".join(known))

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        try:
            runs = await _awaited(pinned.target, _as_its_agent(context))
        except Refusal as refusal:
            if refusal.code != "not_found":
                raise
            return context.saw("ambiguous", refusal.message)
        live = [run for run in runs if run.state != "finished"]
        for mark, told in filter(None, map(_need_of, await _with_descendants(live, context))):
            if mark not in pinned.baseline:
                return context.saw("needs_input", told)
        if live:
            return context.saw("pending", name_some([f"{run.id} is {run.state}" for run in live]))
        runs.sort(key=lambda run: run.outcome == "succeeded")
        endings = name_some([f"{run.id} finished: {run.outcome}, {run.verdict}" for run in runs])
        return context.saw("met" if runs[0].outcome == "succeeded" else "failed", endings)


def _as_its_agent(context: Context) -> Context:
    """Whoever probes, the run's agent is told. Either run may have been handed on since the condition was pinned."""
    owner = context.run.owner
    return replace(context, engine=context.engine.seen_by(owner.agent if owner and not owner.is_operator else None))


async def _awaited(target: str, context: Context) -> list[Run]:
    if target == _CHILDREN:
        return await context.engine.log.children_of(context.run.id)
    return [await context.engine.log.load(target)]


async def _with_descendants(runs: list[Run], context: Context) -> list[Run]:
    family = [each for run in runs for each in (run, *await context.engine.log.descendants_of(run.id))]
    return [run for run in family if run.id != context.run.id]


def _need_of(run: Run) -> tuple[str, str] | None:
    """A mark by which the need is known again, and what is told of it."""
    needs = needs_of(run)
    if not needs or run.has_failed:
        return None
    need, recovery = needs[-1], run.live_park.recovery if run.live_park else run.recovery
    mark = fingerprint(run.id, run.attempt, [(each.action, each.target) for each in needs])[:6]
    blocker = within(" Its blocker: ", recovery and clip(recovery.blocker.summary, 200), ".")
    return mark, f"{run.id} needs a person (#{mark}).{blocker} {clip(need.what, 200)}" + within(" (", need.command, ")")


KIND = OtherRun()
