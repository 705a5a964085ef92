"""Each event has its place in a run's hash-chained log."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from safepark.canonical import canonical
from safepark.core.log.events import EVENT_TYPES, Event
from safepark.core.model.run import Actor


@dataclass(frozen=True, slots=True)
class LoggedEvent:
    run_id: str
    seq: int
    type: str
    at: datetime
    attempt: int
    actor: Actor
    data: dict[str, Any]
    previous: str
    body: str  # the exact text that is stored and hashed
    hash: str

    @property
    def event(self) -> Event:
        """Return a fresh copy each time.

        Release 0.1.0 let fields through that mean nothing, so those are passed over.
        """
        return EVENT_TYPES[self.type].model_validate(self.data, extra="ignore")

    @classmethod
    def create(cls, **fields: Any) -> "LoggedEvent":
        # The data is read back from its text, so that a live fold and a replay see the very same values.
        body = canonical(fields)
        fields["data"] = json.loads(body)["data"]
        return cls(**fields, body=body, hash=hashlib.sha256(body.encode()).hexdigest())

    @classmethod
    def parse(cls, body: str) -> "LoggedEvent":
        fields = json.loads(body)
        fields["at"] = datetime.fromisoformat(fields["at"])
        fields["actor"] = Actor.model_validate(fields["actor"])
        return cls(**fields, body=body, hash=hashlib.sha256(body.encode()).hexdigest())


def signed_head(run_id: str, head: str) -> bytes:
    return f"safepark log head v1 {run_id} {head}".encode()
