from safepark.checks.kind import Context, Kind, target_of
from safepark.core.conditions import Condition, Observation, Pinned
from safepark.errors import invalid


class OtherRun(Kind):
    reading = "Met when that run has finished as succeeded; failed when it finished in any other way."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        run_id = target_of(spec, "a run id")
        if run_id == context.run.id:
            raise invalid("target", "a run cannot wait for itself")
        await context.engine.log.load(run_id)
        return Pinned(spec=spec.model_copy(update={"target": run_id}))

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        other = await context.engine.log.load(pinned.target)
        if other.state != "finished":
            return context.saw("pending", f"{other.id} is {other.state}")
        ending = f"{other.id} finished: {other.outcome}, {other.verdict}"
        return context.saw("met" if other.outcome == "succeeded" else "failed", ending)


KIND = OtherRun()
