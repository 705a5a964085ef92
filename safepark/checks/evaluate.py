"""This module pins and probes conditions. Probes run outside any transaction; their results are applied in one."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from safepark.checks.kind import Context, kind_named, kind_of
from safepark.checks.permits import Unpermitted
from safepark.core.log.draft import Draft
from safepark.core.model.conditions import Condition, Observation, Pinned
from safepark.core.model.run import Run
from safepark.core.rules.kinds import is_polled, read_from_log
from safepark.core.rules.settle import read_all_from_log, settle_contract
from safepark.engine import Engine
from safepark.errors import invalid

PROBE_SECONDS = 20


async def pin(spec: Condition, context: Context) -> Pinned:
    kind = kind_named(spec.kind)
    for name, value in spec:
        if value not in (None, False, []) and name not in ("kind", "reason", *kind.fields):
            raise invalid(name, f"a {spec.kind} condition does not take it; it takes {', '.join(kind.fields)}")
    return await kind.pin(spec, context)


async def probe(pinned: Pinned, context: Context, last_known: Observation | None = None) -> Observation:
    kind, run = kind_of(pinned), context.run
    if kind.is_local(pinned) and not context.engine.is_host_of(run):
        return last_known or context.saw("pending", f"only host {run.host} can check this")
    seen = await _look(pinned, context)
    # One more failure to look does not undo the finding that the failures last.
    if seen.error and last_known and last_known.status == "ambiguous":
        return last_known
    return seen


async def probe_all(
    conditions: Sequence[Pinned], context: Context, last_known: Sequence[Observation | None] = ()
) -> list[Observation]:
    """Probe them side by side, so that they take as long as the slowest. Those that the log decides are just read."""
    if not any(map(is_polled, conditions)):
        return read_all_from_log(conditions, context.run, context.now)
    pairs = itertools.zip_longest(conditions, last_known)
    return await asyncio.gather(*(probe(pinned, context, seen) for pinned, seen in pairs))


async def _look(pinned: Pinned, context: Context) -> Observation:
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            return await kind_of(pinned).probe(pinned, context)
    except TimeoutError:
        return context.could_not_look(f"the probe took more than {PROBE_SECONDS} s")
    except Unpermitted as missing:
        return context.saw("ambiguous", f"this is not allowed: {missing.permit.what}")
    except OSError as error:
        return context.saw("ambiguous", f"the probe failed: {error}")


@dataclass
class ContractLook:
    park_at: datetime
    checks: list[Observation]

    def apply(self, draft: Draft) -> bool:
        """Returns False if the run has left the park that was looked at."""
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
