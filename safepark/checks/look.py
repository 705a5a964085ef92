"""Looking at a run's conditions live. Probes run outside any transaction; their results are applied inside one."""

from dataclasses import dataclass
from datetime import datetime

from safepark.checks.evaluate import probe_all
from safepark.checks.kind import Context
from safepark.core.log.draft import Draft
from safepark.core.model.conditions import Observation
from safepark.core.model.run import Run
from safepark.core.rules.kinds import read_from_log
from safepark.core.rules.settle import settle_contract
from safepark.engine import Engine


@dataclass
class ContractLook:
    park_at: datetime
    checks: list[Observation]

    def apply(self, draft: Draft) -> bool:
        """False if the run has left the park that was looked at."""
        park = draft.run.live_park
        if park is None or park.at != self.park_at:
            return False
        pairs = zip(park.contract.when, self.checks, strict=True)
        settle_contract(draft, [read_from_log(each, draft.run, draft.now) or seen for each, seen in pairs])
        return True


async def look_at_contract(engine: Engine, run: Run) -> ContractLook:
    assert run.park is not None
    context = Context(engine, run, engine.clock.now())
    return ContractLook(run.park.at, await probe_all(run.park.contract.when, context, run.park.checks))


async def look_at_waiters(engine: Engine, run: Run) -> dict[str, Observation]:
    context = Context(engine, run, engine.clock.now())
    waiters = run.waiters.values()
    seen = await probe_all([each.condition for each in waiters], context, [each.observed for each in waiters])
    return dict(zip(run.waiters, seen, strict=True))
