"""The conditions that a run's own log and the clock decide."""

from datetime import datetime

from safepark.clock import stamp
from safepark.core.model.conditions import Observation, Pinned, Status, observation
from safepark.core.model.run import RequestStatus, Run

_READ_AS: dict[RequestStatus, Status] = {
    "pending": "pending",
    "approved": "met",
    "answered": "met",
    "denied": "failed",
    "withdrawn": "failed",
    "revoked": "failed",
    "expired": "expired",
}


def read_decision(pinned: Pinned, run: Run, now: datetime) -> Observation:
    request = run.requests[pinned.target]
    detail = f"{request.id} is {request.describe_status(now)}"
    if request.answer:
        detail += f" (answer: {request.answer})"
    if request.note:
        detail += f" (note: {request.note})"
    return observation(_READ_AS[request.status_at(now)], f"{detail}: {request.question}", now)


def read_signal(pinned: Pinned, run: Run, now: datetime) -> Observation:
    note = run.signals.get(pinned.target)
    if note is None:
        return observation("pending", "it has not been sent", now)
    if note:
        return observation("met", f"it was sent, saying: {note}", now)
    return observation("met", "it was sent", now)


def read_time(pinned: Pinned, run: Run, now: datetime) -> Observation:
    assert pinned.at is not None
    if now < pinned.at:
        return observation("pending", f"due at {stamp(pinned.at)}", now)
    return observation("met", f"{stamp(pinned.at)} has passed", now)
