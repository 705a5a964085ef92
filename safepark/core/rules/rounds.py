"""These pure rules say whether a loop may launch again, which agent it launches, and in which conversation."""

from datetime import datetime
from typing import NamedTuple

from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import WORKING
from safepark.core.model.loop import LeftTo, Loop, LoopTerms
from safepark.core.model.run import Owner, Run
from safepark.core.model.spending import Spent, dollars
from safepark.core.rules.stops import stop_without_recovery
from safepark.text import counted, name_some

TOLD_TO_STOP = "Its supervisor was told to stop."
UNCOUNTED = "Its client's records cannot be found or read, so its cap cannot be held."
ANOTHER_AGENT = "-- COMMAND"
A_NOTE = "--note TEXT"
MOST_IDLE_ROUNDS = 3
_MOST_REFUSALS = 2


class Ending(NamedTuple):
    why: str
    way_on: str | None = None  # These are options of `safepark retry`, where it would only fail again without.
    left_to: LeftTo | None = None


def overspent(terms: LoopTerms, spent: Spent, may_lack_prices: bool = False) -> Ending | None:
    if terms.max_tokens and spent.tokens >= terms.max_tokens:
        why = f"It has used {spent.tokens:,} tokens, and its cap is {terms.max_tokens:,}."
        return Ending(why, f"--max-tokens {spent.tokens + terms.max_tokens}")
    if terms.max_cost and spent.priced_usd >= round(terms.max_cost, 6):
        why = f"It has spent {dollars(spent.priced_usd)}, and its cap is {dollars(terms.max_cost)}."
        return Ending(why, f"--max-cost {max(spent.priced_usd + terms.max_cost, 0.01):.2f}")
    if terms.max_cost and spent.unpriced and not may_lack_prices:
        return Ending(
            f"No price is known for {name_some(spent.unpriced)}, so its cap cannot be held.", "--max-tokens N"
        )
    return None


def reason_to_end(run: Run, loop: Loop, now: datetime, was_told_to_stop: bool) -> Ending | None:
    """Say why a loop launches its agent no more."""
    park, outage = run.live_park, run.standing_outage
    if park and not park.contract.when and not run.ready:
        is_hopeless = outage and outage.kind == "at_once"
        return Ending(park.recovery.blocker.summary, ANOTHER_AGENT if is_hopeless else None)
    if was_told_to_stop:
        return Ending(TOLD_TO_STOP)
    if ending := overspent(loop, run.spent):
        return ending
    if loop.uncounted:
        return Ending(UNCOUNTED)
    if loop.deadline and now >= loop.deadline:
        return Ending("Its deadline has passed.")
    if (until := held_back_until(run, now)) and loop.deadline and until >= loop.deadline:
        return Ending(f"It could go on only at {stamp(until)}, after its deadline.", ANOTHER_AGENT)
    return _after_its_rounds(loop)


def _after_its_rounds(loop: Loop) -> Ending | None:
    if loop.refusals >= _MOST_REFUSALS:
        return Ending(f"A new conversation has fared no better. {loop.shortfall}", ANOTHER_AGENT)
    if loop.idle_rounds >= MOST_IDLE_ROUNDS:
        how = "changed nothing"
        if len(set(loop.states[-MOST_IDLE_ROUNDS - 1 :])) > 1 and loop.states[-1] in loop.states[:-2]:
            how = "brought only earlier states of the work back"
        return Ending(f"{loop.idle_rounds} rounds in a row {how}, apart from any notes. {loop.shortfall or ''}", A_NOTE)
    if loop.rounds >= loop.max_attempts:
        return Ending(f"It has had its {counted(loop.max_attempts, 'attempt')}. {loop.shortfall or ''}")
    return None


def end_loop(draft: Draft, ending: Ending) -> None:
    """From here on, only a person starts the agent."""
    if draft.run.running_loop and draft.run.state != "finished":
        if draft.run.state in WORKING:
            stop_without_recovery(draft, ending.why.strip())
        draft.emit(events.LoopEnded(why=ending.why.strip(), way_on=ending.way_on, left_to=ending.left_to))


def free_agents(loop: Loop, now: datetime) -> list[int]:
    away = {each.agent for each in loop.away if each.until is None or now < each.until}
    return [each for each in range(1 + len(loop.fallbacks or ())) if each not in away]


def held_back_until(run: Run, now: datetime) -> datetime | None:
    """Say until when nothing but its model API keeps a loop from going on."""
    loop, outage, park = run.loop, run.standing_outage, run.live_park
    if not (loop and outage and outage.retry_at and outage.retry_at > now) or (park and park.released_by):
        return None
    has_another = any(each.agent == loop.agent for each in loop.away) and free_agents(loop, now)
    is_due = run.ready or (park and park.by.kind == "server")
    return outage.retry_at if is_due and not has_another else None


def started_again(loop: Loop, terms: LoopTerms, owner: Owner) -> events.LoopStarted:
    """The same agent goes on. A person may have mended a sign-in, but no limit."""
    away = [each for each in loop.away if each.until]
    return events.LoopStarted(terms=terms, owner=owner, agent=loop.agent or None, away=away or None)


def recovery_before_a_launch(loop: Loop, now: datetime) -> events.RecoveryTaken | None:
    """The first agent that can work gets the run, but takes it from another only at a round's end."""
    free = free_agents(loop, now)
    agent = loop.agent if loop.agent in free and not loop.rounds else [*free, loop.agent][0]
    if agent != loop.agent:
        causes = [each.why for each in loop.away if each.agent == loop.agent]
        why = causes[0] if causes else "An agent that comes before it can work again."
        return events.RecoveryTaken(path="reroute", why=why, agent=agent)
    return events.RecoveryTaken(path="replan", why=loop.replan) if loop.replan else None
