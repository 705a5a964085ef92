"""These effects concern terms, requests and seals."""

from safepark.core.log import events
from safepark.core.log.effects.work import take_effect
from safepark.core.log.logged import LoggedEvent
from safepark.core.model.proof import Proof
from safepark.core.model.run import Instrument, MandateBy, Request, RequestStatus, Run, Seal

_RANK = ("agent", "parent", "person")


@take_effect.register
def _set_terms(event: events.TermsSet, run: Run, logged: LoggedEvent) -> None:
    _impose(run, event.mandate, "person")
    run.set_done_when = _joined(run.set_done_when, event.done_when)
    run.done_when = _joined(run.set_done_when, run.done_when)


@take_effect.register
def _inherit_terms(event: events.TermsInherited, run: Run, logged: LoggedEvent) -> None:
    run.added_limits = _joined(run.added_limits, event.limits)
    _impose(run, event.mandate, "person" if event.mandate_by == "person" else "parent")


def _impose(run: Run, mandate: list[str], by: MandateBy) -> None:
    """The mandate is that of the highest in rank who has set one. All others only add limits to it."""
    if not mandate:
        return
    if _RANK.index(by) < _RANK.index(run.mandate_by):
        run.added_limits = _joined(run.added_limits, mandate)
        return
    if by != run.mandate_by:
        run.added_limits, run.mandate = _joined(run.added_limits, run.mandate), []
    run.mandate, run.mandate_by = _joined(run.mandate, mandate), by
    run.added_limits = [each for each in run.added_limits if each not in run.mandate]


def _joined(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


@take_effect.register
def _inherit_denial(event: events.DenialInherited, run: Run, logged: LoggedEvent) -> None:
    run.requests[event.request.id] = event.request.model_copy()


@take_effect.register
def _renew_verdict(event: events.VerdictRenewed, run: Run, logged: LoggedEvent) -> None:
    run.verdict, run.verdict_reason = event.verdict, event.verdict_reason
    run.judged = event.judged or run.judged


@take_effect.register
def _raise_request(event: events.RequestRaised, run: Run, logged: LoggedEvent) -> None:
    run.requests[event.id] = Request(asked_at=logged.at, **event.stored_data())


@take_effect.register
def _decide_request(event: events.RequestDecided, run: Run, logged: LoggedEvent) -> None:
    _close_request(run, run.requests[event.request_id], event.decision, event.note, logged)


@take_effect.register
def _expire_request(event: events.RequestExpired, run: Run, logged: LoggedEvent) -> None:
    _close_request(run, run.requests[event.request_id], "expired", None, logged)


@take_effect.register
def _answer(event: events.QuestionAnswered, run: Run, logged: LoggedEvent) -> None:
    _close_request(run, run.requests[event.request_id], "answered", event.note, logged)
    run.requests[event.request_id].answer = event.answer


@take_effect.register
def _withdraw(event: events.RequestWithdrawn, run: Run, logged: LoggedEvent) -> None:
    if run.recovery and run.recovery.request_id == event.request_id:
        # Nobody has answered, so re-authorizing is open again, and so is all that comes after it.
        run.recovery.steps = run.recovery.steps[:1]
        run.recovery.request_id = None
    _close_request(run, run.requests[event.request_id], "withdrawn", None, logged)


def _close_request(run: Run, request: Request, status: RequestStatus, note: str | None, logged: LoggedEvent) -> None:
    request.status = status
    request.note = note
    request.decided_by = logged.actor
    request.decided_at = logged.at
    if run.recovery is None:
        return
    for step in run.recovery.steps:
        if step.request_id == request.id and step.outcome == "pending":
            step.outcome = "viable" if status == "approved" else "exhausted"
            step.answered_by = f"{status} by {logged.actor.describe()}"


@take_effect.register
def _claim_action(event: events.ActionClaimed, run: Run, logged: LoggedEvent) -> None:
    run.requests[event.request_id].claimed_at = logged.at


@take_effect.register
def _seal(event: events.Sealed, run: Run, logged: LoggedEvent) -> None:
    run.seals[event.seal.id] = Seal(at=logged.at, seq=logged.seq, **event.seal.model_dump())
    _keep_proof(run, event.seal.proof)


@take_effect.register
def _fail_gate(event: events.GateFailed, run: Run, logged: LoggedEvent) -> None:
    _keep_proof(run, event.proof)


def _keep_proof(run: Run, proof: Proof | None) -> None:
    if proof and proof.authority != "allowed_pattern":
        run.proofs[proof.gate] = proof


@take_effect.register
def _bind_seal(event: events.SealBound, run: Run, logged: LoggedEvent) -> None:
    run.seals[event.seal_id].commit = event.commit


@take_effect.register
def _freeze(event: events.InstrumentFrozen, run: Run, logged: LoggedEvent) -> None:
    run.instruments[event.name] = Instrument(**event.stored_data())
