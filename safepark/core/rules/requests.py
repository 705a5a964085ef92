"""These rules raise and settle requests to a person.

One kind of record serves for all that is asked, from a wider mandate to a question.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from safepark.canonical import derived_id, fingerprint
from safepark.core.log import events
from safepark.core.log.draft import Draft
from safepark.core.log.states import require
from safepark.core.model.run import Request, RequestKind, Run, Waiter
from safepark.errors import RecordedRefusal, Refusal, invalid, not_found
from safepark.remedies import Remedy, RemedyName
from safepark.text import name_some, outside_text

MAX_PENDING = 50
MAX_ANSWER = 2000


def request_key(kind: RequestKind, question: str, subject: Any) -> str:
    """Return what is being asked for, whatever the wording or key order."""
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
        if earlier.key == key and _is_for_another_holder(run, earlier):
            break
        status = earlier.status_at(draft.now)
        usable = status == "approved" and not renew and not earlier.confirmed
        if earlier.key == key and (usable or status in ("pending", "denied") or _is_fresh_answer(run, earlier)):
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
            asked_by=draft.actor if kind != "change" else None,
            holder=run.holder if kind == "action" else None,
            expires_at=expires_at,
        )
    )
    return run.requests[request_id]


def _is_for_another_holder(run: Run, request: Request) -> bool:
    """A denial holds for everyone."""
    if request.kind != "action" or request.status == "denied" or request.claimed_at:
        return False
    # Before format 3, a holder was a token's id.
    return request.holder not in (run.holder, run.token) if request.holder else bool(run.handovers)


def _is_fresh_answer(run: Run, request: Request) -> bool:
    """Once the agent has reported progress since, the same words are a new question."""
    has_gone_on = run.progress.at and request.decided_at and run.progress.at > request.decided_at
    return request.status == "answered" and not has_gone_on


def raise_question(draft: Draft, question: str, choices: Sequence[str]) -> Request:
    key = fingerprint(request_key("question", question, None), list(choices))
    return raise_request(draft, "question", question, {"choices": list(choices)} if choices else None, key=key)


def decide(draft: Draft, request_id: str, decision: Literal["approved", "denied"], note: str | None) -> None:
    require_decidable(request_of(draft.run, request_id), decision, draft.now)
    draft.emit(events.RequestDecided(request_id=request_id, decision=decision, note=outside_text(note)))


def require_decidable(request: Request, decision: str, now: datetime) -> None:
    require_pending(request, now)
    if request.kind == "question" and decision == "approved":
        message = f"{request.id} is a question, which takes an answer."
        raise Refusal("invalid_input", message, Remedy("answer_it", request_id=request.id))


def answer(draft: Draft, request_id: str, text: str, note: str | None) -> None:
    words = checked_answer(request_of(draft.run, request_id), text, draft.now)
    draft.emit(events.QuestionAnswered(request_id=request_id, answer=words, note=outside_text(note)))


def checked_answer(request: Request, text: str, now: datetime) -> str:
    """A choice may be given in any case, or by its number."""
    require_pending(request, now)
    if request.kind != "question":
        message = f"{request.id} asks for approval, and no answer gives that."
        raise Refusal("invalid_input", message, Remedy("approve_or_deny_it", request_id=request.id))
    if len(text) > MAX_ANSWER:
        raise Refusal("too_large", f"An answer has {MAX_ANSWER} characters at most.", Remedy("name_a_file_instead"))
    words = outside_text(text)
    if words is None:
        raise invalid("answer", "it is empty")
    if not request.choices or words in request.choices:
        return words
    named = {str(number): choice for number, choice in enumerate(request.choices, 1)}
    named |= {choice.casefold(): choice for choice in request.choices}
    if words.casefold() not in named:
        raise invalid("answer", f"it must be one of: {name_some(request.choices, 20)}; a note can say more")
    return named[words.casefold()]


def withdraw(draft: Draft, request_id: str) -> None:
    """The waits for its answer go with it."""
    run, request = draft.run, request_of(draft.run, request_id)
    if request.status == "withdrawn":
        return
    require(run, events.WaiterCancelled)
    require_pending(request, draft.now)
    for waiter in waiters_for(run, request):
        draft.emit(events.WaiterCancelled(waiter_id=waiter.id))
    if run.state == "waiting" and not run.waiters:
        draft.observe(events.WaitEnded())
    draft.emit(events.RequestWithdrawn(request_id=request_id))


def waiters_for(run: Run, request: Request) -> list[Waiter]:
    return [
        each
        for each in run.waiters.values()
        if (each.condition.spec.kind, each.condition.target) == ("decision", request.id)
    ]


def require_pending(request: Request, now: datetime) -> None:
    if request.status_at(now) != "pending":
        message = f"{request.id} was already {request.describe_status(now)}.{request.their_words}"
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
    _require_in_force(draft, request)
    draft.emit(events.ActionClaimed(request_id=request_id))


def _require_in_force(draft: Draft, request: Request) -> None:
    """Once a run has been handed over, its new holder needs an approval of its own, which takes the old one's place."""
    run = draft.run
    latest = next(each for each in reversed(run.requests.values()) if each.key == request.key)
    if latest.id == request.id and not _is_for_another_holder(run, request):
        return
    assert run.owner is not None
    question = f"{request.question} This was approved for another agent; the run is now with {run.owner.describe()}."
    renewed = raise_request(draft, "action", question, request.subject, key=request.key)
    raise unanswered(renewed, draft.now, RecordedRefusal)


def expire_overdue(draft: Draft) -> None:
    for request in draft.run.requests_with("pending"):
        if request.status_at(draft.now) == "expired":
            draft.observe(events.RequestExpired(request_id=request.id))


def request_of(run: Run, request_id: str) -> Request:
    if request_id not in run.requests:
        raise not_found(f"request of run {run.id} with the id", request_id)
    return run.requests[request_id]


def way_on(request: Request, now: datetime) -> Remedy:
    return _way_on(request, request.status_at(now)).then(their_note(request))


def their_note(request: Request | None) -> Remedy | None:
    """Every reply that carries a decision passes this on."""
    return Remedy("mind_their_note", note=request.note) if request and request.note else None


def _way_on(request: Request, status: str) -> Remedy:
    if request.kind == "question":
        ways: dict[str, RemedyName] = {"pending": "await_the_answer", "answered": "go_on_with_the_answer"}
        return Remedy(ways.get(status, "go_on_without_an_answer"), request_id=request.id)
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
