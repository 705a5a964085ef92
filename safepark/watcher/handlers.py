"""What the watcher does for a waiter, a restart contract, a stalled park, a working agent and a request."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from safepark.checks.evaluate import look_at_contract, probe
from safepark.checks.kind import Context
from safepark.control.host_tasks import run_host_tasks
from safepark.core.model.conditions import Observation
from safepark.core.model.run import Run
from safepark.core.rules.requests import expire_overdue
from safepark.core.rules.schedule import next_check, open_conditions, postponed
from safepark.core.rules.settle import contract_status, settle_waiter
from safepark.engine import Engine
from safepark.loop.monitor import monitor
from safepark.operations.park import complete_park
from safepark.store.watches import LeasedWatch

LASTING_ERRORS = 8
_AGENT_PACE = timedelta(seconds=2)


class NextTurn(NamedTuple):
    at: datetime
    errors: int = 0
    observed: Observation | None = None


async def check_waiter(engine: Engine, watch: LeasedWatch) -> NextTurn | None:
    run = await engine.log.load(watch.run_id)
    waiter = run.waiters.get(watch.watch_id)
    if waiter is None or waiter.fired:
        return None
    seen = await probe(waiter.condition, Context(engine, run, engine.clock.now()))
    if await _is_left_to_its_host(engine, run, watch, [seen]):
        return NextTurn(engine.clock.now())
    seen = _unless_lasting(seen, watch)
    now = engine.clock.now()
    if seen.settled or now >= waiter.deadline:
        async with engine.change(run.id) as draft:
            current = draft.run.waiters.get(waiter.id)
            if current and current.registered_at == waiter.registered_at:
                settle_waiter(draft, current, seen, datetime.fromtimestamp(watch.due_at, UTC))
        return None
    due_at = next_check([waiter.condition], waiter.registered_at, now, waiter.deadline)
    return _next_turn(due_at, [seen], waiter.deadline, watch, now)


async def check_contract(engine: Engine, watch: LeasedWatch) -> NextTurn | None:
    run = await engine.log.load(watch.run_id)
    park = run.live_park
    if park is None or run.ready:
        return None
    look = await look_at_contract(engine, run)
    if await _is_left_to_its_host(engine, run, watch, look.checks):
        return NextTurn(engine.clock.now())
    look.checks = [_unless_lasting(seen, watch) for seen in look.checks]
    now = engine.clock.now()
    changed = [each.status for each in look.checks] != [each.status for each in park.checks]
    if changed or contract_status(park.contract, look.checks, now) != "pending":
        async with engine.change(run.id) as draft:
            look.apply(draft)
    due_at = next_check(open_conditions(park), park.at, now, park.contract.deadline)
    return _next_turn(due_at, look.checks, park.contract.deadline, watch, now)


async def finish_park(engine: Engine, watch: LeasedWatch) -> NextTurn:
    await complete_park(engine, watch.run_id)
    return NextTurn(engine.clock.now() + timedelta(seconds=min(60, 2 + watch.checks // 10 * 10)))


async def monitor_agent(engine: Engine, watch: LeasedWatch) -> NextTurn:
    await monitor(engine, watch.run_id)
    return NextTurn(engine.clock.now() + _AGENT_PACE)


async def do_host_tasks(engine: Engine, watch: LeasedWatch) -> None:
    await run_host_tasks(engine, watch.run_id)


async def expire_requests(engine: Engine, watch: LeasedWatch) -> None:
    async with engine.change(watch.run_id) as draft:
        expire_overdue(draft)


async def _is_left_to_its_host(engine: Engine, run: Run, watch: LeasedWatch, checks: list[Observation]) -> bool:
    """This host may lack the leave, the credential or the network that the run's own has."""
    if engine.is_host_of(run) or not any(each.error or each.status == "ambiguous" for each in checks):
        return False
    await engine.watches.leave_to(run.host, watch)
    return True


def _unless_lasting(seen: Observation, watch: LeasedWatch) -> Observation:
    if seen.error and watch.errors + 1 >= LASTING_ERRORS:
        return seen.model_copy(
            update={"status": "ambiguous", "detail": f"{LASTING_ERRORS} checks in a row failed: {seen.detail}"}
        )
    return seen


def _next_turn(
    due_at: datetime | None, checks: list[Observation], deadline: datetime | None, watch: LeasedWatch, now: datetime
) -> NextTurn | None:
    errors = watch.errors + 1 if any(each.error for each in checks) else 0
    holds = [each.not_before for each in checks if each.not_before]
    if errors:
        holds += [now + timedelta(seconds=2 ** (errors - 1))]
    due_at = postponed(due_at, max(holds, default=None), deadline)
    if not due_at:
        return None
    return NextTurn(due_at, errors, checks[0] if checks else None)
