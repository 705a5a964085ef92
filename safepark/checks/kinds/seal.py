import os

from safepark.checks.kind import Context, Kind, target_of
from safepark.checks.seals import check_seal
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.core.rules.acceptance import is_accepted
from safepark.core.rules.settle import fresh_after
from safepark.errors import invalid
from safepark.host.files.digest import place_in_workspace


class FreshSeal(Kind):
    fields = ("target", "gate")
    reading = "Met by a seal of that path and gate that verifies now and is newer than the park and its decisions."

    async def pin(self, spec: Condition, context: Context) -> Pinned:
        if not spec.gate:
            raise invalid("gate", "a seal condition needs the name of the gate")
        path = place_in_workspace(context.run, os.path.expanduser(target_of(spec, "a path")), "target")
        return Pinned(spec=spec.model_copy(update={"target": path}), at=context.now)

    async def probe(self, pinned: Pinned, context: Context) -> Observation:
        assert pinned.at is not None
        threshold = fresh_after(context.run, pinned.at)
        if threshold is None:
            return context.saw("pending", "the decision comes first, then a fresh seal")
        for seal in context.run.latest_seals():
            if (seal.path, seal.gate) == (pinned.target, pinned.spec.gate) and seal.at > threshold:
                if seal.proof and seal.proof.key and not is_accepted(context.run, seal.proof.key):
                    return context.saw("pending", f"{seal.id} is of work whose original tests do not all pass")
                differences = (await check_seal(context.engine, context.run, seal.id)).differences
                if differences:
                    return context.saw("pending", f"{seal.id} no longer verifies: {differences[0]}")
                return context.saw("met", f"{seal.id} verifies")
        return context.saw("pending", f"{pinned.target} has no fresh seal from gate {pinned.spec.gate}")


KIND = FreshSeal()
