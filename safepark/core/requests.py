"""Requests to a person. One kind of record serves a wider mandate, an action, a command, a host and a review."""

from datetime import datetime
from typing import Any, Literal

from safepark.canonical import derived_id, fingerprint
from safepark.core import events
from safepark.core.draft import Draft
from safepark.core.model import Request, RequestKind, Run
from safepark.core.states import require
from safepark.errors import Refusal, not_found
from safepark.remedies import Remedy
from safepark.text import outside_text

MAX_PENDING = 50


def request_key(kind: RequestKind, question: str, subject: Any) -> str:
    """What is being asked for, whatever the wording or key order."""
    if subject is None:
        return fingerprint(kind, " ".join(question.casefold().split()))
    return fingerprint(kind, _numbers_alike(subject))


def raise_request(
    draft: Draft,
    kind: RequestKind,
    question: str,
    subject: dict[str, Any] | None = None,
    *,
    key: str | None = None,
    blocker_key: str | None = None,
    expires_at: datetime | None = None,
    renew: bool = False,
) -> Request:
    """Ask, unless the same thing is before a person or has its answer. `renew` asks again despite an old approval."""
    run = draft.run
    key = key or request_key(kind, question, subject)
    for earlier in reversed(run.requests.values()):
        status = earlier.status_at(draft.now)
        usable = status == "approved" and not renew and not earlier.confirmed
        if earlier.key == key and (usable or status in ("pending", "denied")):
            return earlier
    if len(run.requests_with("pending")) >= MAX_PENDING:
        raise Refusal(
            "too_large",
            f"{MAX_PENDING} requests of this run are already before a person.",
            Remedy("wait_for_the_answers"),
        )
    request_id = derived_id("req", run.id, len(run.requests), key)
    draft.emit(
        events.RequestRaised(
            id=request_id,
            kind=kind,
            question=question,
            subject=subject,
            key=key,
            blocker_key=blocker_key,
            expires_at=expires_at,
        )
    )
    return run.requests[request_id]


def decide(draft: Draft, request_id: str, decision: Literal["approved", "denied"], note: str | None) -> None:
    require_pending(request_of(draft.run, request_id), draft.now)
    draft.emit(events.RequestDecided(request_id=request_id, decision=decision, note=outside_text(note)))


def require_pending(request: Request, now: datetime) -> None:
    if request.status_at(now) != "pending":
        message = f"{request.id} was already {request.describe_status(now)}."
        raise Refusal("wrong_state", message, Remedy("accept_the_decision"))


def claim_approved_action(draft: Draft, request_id: str, action: dict[str, Any]) -> None:
    require(draft.run, events.ActionClaimed)
    request = request_of(draft.run, request_id)
    if request.status_at(draft.now) != "approved":
        raise unanswered(request, draft.now)
    if request.key != request_key("action", "", action):
        raise Refusal(
            "needs_approval",
            f"That is not the action that {request_id} approved. The approval is not used up.",
            Remedy("claim_the_exact_action"),
            approved_action=request.subject,
        )
    if request.claimed_at:
        raise Refusal(
            "already_claimed",
            f"{request_id} was claimed before, so the action may already have been done.",
            Remedy("check_the_claimed_action", request_id=request_id),
        )
    draft.emit(events.ActionClaimed(request_id=request_id))


def expire_overdue(draft: Draft) -> None:
    for request in draft.run.requests_with("pending"):
        if request.status_at(draft.now) == "expired":
            draft.observe(events.RequestExpired(request_id=request.id))


def request_of(run: Run, request_id: str) -> Request:
    if request_id not in run.requests:
        raise not_found(f"request of run {run.id} with the id", request_id)
    return run.requests[request_id]


def way_on(request: Request, now: datetime) -> Remedy:
    status = request.status_at(now)
    if status == "pending":
        return Remedy("await_the_decision", request_id=request.id)
    if status != "approved":
        return Remedy("do_without_it", status=status)
    if request.kind == "action":
        return Remedy("claim_before_acting", request_id=request.id)
    return Remedy("go_on_as_approved")


def unanswered(request: Request, now: datetime, refusal: type[Refusal] = Refusal) -> Refusal:
    status = request.status_at(now)
    return refusal(
        "needs_approval",
        f"{request.id} is {status}: {request.question}",
        way_on(request, now),
        request_id=request.id,
        request_status=status,
    )


def _numbers_alike(value: Any) -> Any:
    """JSON has one kind of number: a client may re-send 5.0 as 5."""
    if isinstance(value, dict):
        return {name: _numbers_alike(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_numbers_alike(each) for each in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
