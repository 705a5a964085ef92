"""These are the stops that no agent has weighed.

A person, a supervisor or the server decides them, as when the agent's model API has failed.
"""

import os
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from safepark.canonical import derived_id
from safepark.clients.failures import ApiFailure
from safepark.clock import stamp
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.model.conditions import Condition, Pinned, observation
from safepark.core.model.loop import Away, Outage
from safepark.core.model.reports import Account, Blocker, KeptJob
from safepark.core.model.run import OUTAGE_OPERATION, Contract, Run, Waiter
from safepark.core.rules.settle import read_all_from_log
from safepark.settings import Settings
from safepark.text import clip, outside_text

_WHAT_HAPPENED = {
    "limit": "The agent has met a usage limit.",
    "outage": "The agent's model API is overloaded or out of reach.",
    "sign_in": "The agent's sign-in or billing was refused.",
    "at_once": "The command has failed at once, and changed nothing.",
}
_FIRST_DOUBLINGS = {"limit": 4}  # a limit lasts longer than an outage
_LONGEST_BACKOFF = 3600
_LATEST_RESET = timedelta(days=35)
_IN_A_ROW_WITHIN = timedelta(minutes=10)  # longer than any client's own retries
_MOST_IN_A_ROW = 60  # with the default backoff, about two days
_MOST_AT_ONCE = 6  # about five minutes, since nothing shows that waiting will mend it
_LONG_OUTAGE = 3
_LEAST_AWAY = timedelta(minutes=30)  # Each hand-over costs a new conversation.
_CLIENTS_HEAD_START = timedelta(minutes=5)


def stop_without_recovery(
    draft: Draft,
    why: str,
    outcome: str = "blocked",
    *,
    by_server: bool = False,
    failing_command: str | None = None,
    contract: Contract | None = None,
    keep_running: Sequence[KeptJob] = (),
) -> None:
    run, progress = draft.run, draft.run.progress
    contract = contract or Contract()
    if not contract.final:
        open_steps = [*progress.started, *progress.remaining, "Where the last recorded progress ends."]
        contract.resume_at = open_steps[0]
    observed = [why, f"Last progress seen: {progress.latest or 'none was recorded'}"]
    observed += [run.how_it_left.strip()] if draft.actor.kind == "supervisor" else []
    decided = events.StopDecided(
        outcome=outcome,
        recovery_skipped=True,
        unfinished_recovery=run.recovery,
        blocker=Blocker(cause="environment", summary=why, failing_command=failing_command),
        account=Account(observed=list(filter(None, observed))),
        contract=contract,
        checks=read_all_from_log(contract.when, run, draft.now),
        keep_running=list(keep_running) or None,
    )
    if by_server:
        draft.observe(decided)
    else:
        draft.emit(decided)


def record_outage(draft: Draft, failure: ApiFailure, settings: Settings, client_goes_on: bool = False) -> Outage:
    """With `client_goes_on`, the client continues by itself at the reset, and a wake follows only if it has not."""
    assert failure.kind != "refused"
    at = datetime.fromtimestamp(failure.at, UTC)
    source = "Its transcript" if os.path.isabs(failure.source) else failure.source  # A path would push the words out.
    said = outside_text(f"{source} says: {failure.said}") or ""
    evidence = clip(f"{_WHAT_HAPPENED[failure.kind]} {said}{'.' * said[-1:].isalnum()}", 700)
    outage = Outage(kind=failure.kind, evidence=evidence, at=at, count=_earlier_in_a_row(draft.run, at) + 1)
    outage.keeps_trying = failure.keeps_trying or None
    if outage.count >= (_MOST_AT_ONCE if failure.kind == "at_once" else _MOST_IN_A_ROW):
        outage.evidence = f"It has failed {outage.count} times in a row. {evidence}"
    elif failure.resets_at and 0 < failure.resets_at - failure.at < _LATEST_RESET.total_seconds():
        outage.retry_at = datetime.fromtimestamp(failure.resets_at, UTC)
        if client_goes_on:
            outage.retry_at += _CLIENTS_HEAD_START
    elif failure.kind != "sign_in":
        doublings = _FIRST_DOUBLINGS.get(failure.kind, 0) + outage.count - 1
        outage.retry_at = at + timedelta(
            seconds=min(max(1, settings.wake.retry_seconds) * 2**doublings, _LONGEST_BACKOFF)
        )
    draft.observe(events.ApiFailed(outage=outage))
    if outage.retry_at is None and draft.run.wake:
        draft.observe(events.WakeAbandoned(why=f"its wake failed. {outage.evidence.rstrip('.')}"))
    return outage


def will_last(run: Run, failure: ApiFailure) -> bool:
    """Say whether another agent should have the run meanwhile."""
    count = _earlier_in_a_row(run, datetime.fromtimestamp(failure.at, UTC)) + 1
    return failure.kind in ("limit", "sign_in") or failure.keeps_trying or count >= _LONG_OUTAGE


def record_failure(draft: Draft, failure: ApiFailure, settings: Settings) -> Outage:
    """Record an outage under a supervisor. Where that matters to others, a loop notes until when its agent is away."""
    loop, lasts = draft.run.running_loop, will_last(draft.run, failure)
    outage = record_outage(draft, failure, settings)
    if loop and (loop.fallbacks or draft.run.task) and lasts:
        until = outage.retry_at
        if until and loop.fallbacks and not failure.resets_at:
            until = max(until, outage.at + _LEAST_AWAY)
        draft.observe(events.AgentAway(away=Away(agent=loop.agent, why=outage.evidence, until=until)))
    return draft.run.outage or outage


def _earlier_in_a_row(run: Run, at: datetime) -> int:
    earlier = run.outage
    if earlier and earlier.retry_at and at < earlier.retry_at + _IN_A_ROW_WITHIN:
        return earlier.count
    return 0


def park_for(draft: Draft, outage: Outage, failing_command: str | None = None) -> None:
    contract = Contract()
    if outage.retry_at:
        contract.when = [_timer(outage.retry_at)]
    if draft.run.outage_waiter:
        draft.observe(events.WaiterCancelled(waiter_id=draft.run.outage_waiter.id))
    stop_without_recovery(draft, outage.evidence, by_server=True, failing_command=failing_command, contract=contract)


def wait_for(draft: Draft, outage: Outage) -> None:
    """This is for a conversation that is still open, and whose jobs therefore stay."""
    assert outage.retry_at is not None
    waiter = Waiter(
        id=derived_id("wait", draft.run_id, OUTAGE_OPERATION),
        operation=OUTAGE_OPERATION,
        condition=_timer(outage.retry_at),
        on_wake="Go on from where the failure of the model API stopped you.",
        last_evidence=outage.evidence,
        registered_at=draft.now,
        deadline=max(draft.now, outage.retry_at) + timedelta(days=1),
        observed=observation("pending", outage.evidence, draft.now),
    )
    draft.observe(events.WaiterRegistered(waiter=waiter))


def _timer(at: datetime) -> Pinned:
    return Pinned(spec=Condition(kind="time", target=stamp(at)), at=at)
