"""These records hold a condition as the agent writes it, as the server pins it, and as a check finds it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from safepark.core.model.record import Record
from safepark.text import clip, command_line, mask, within

Status = Literal["pending", "met", "failed", "needs_input", "ambiguous", "expired"]


class Condition(Record):
    """This is something that the server can evaluate by itself. Each kind takes some of these fields."""

    kind: str
    target: str | None = None
    reason: str | None = None
    until: Literal["exists", "absent", "changed", "open", "closed"] | None = None
    pattern: str | None = None
    status: list[int] | None = None
    failed_status: list[int] | None = None
    needs_input_status: list[int] | None = None
    field: str | None = None
    met: list[str] | None = None
    failed: list[str] | None = None
    needs_input: list[str] | None = None
    token_env: str | None = None
    remote: str | None = None
    argv: list[str] | None = None
    pending_codes: list[int] | None = None
    failed_codes: list[int] | None = None
    gate: str | None = None
    user_requested: bool | None = None
    persistent: bool | None = None


class Pinned(Record):
    """This is a condition with what the server saw when it was written, so that it keeps one meaning."""

    spec: Condition
    baseline: str = ""
    at: datetime | None = None  # when a timer falls due, or since when a seal counts as fresh
    roots: Sequence[str] | None = None  # where its path must stay, if it came over HTTP
    own_folders: Sequence[str] | None = None  # These are its agent's, so a file there may be read unasked.

    @property
    def target(self) -> str:
        return self.spec.target or ""

    def describe(self) -> str:
        spec = self.spec
        words = [spec.kind, command_line(spec.argv) if spec.argv else self.target]
        qualifiers = {"until": spec.until, "matching": spec.pattern, "gate": spec.gate, "on": spec.remote}
        words += [f"{label} {value}" for label, value in qualifiers.items() if value]
        return " ".join(words) + within(" (", spec.reason, ")")


class Observation(Record):
    status: Status
    detail: str
    at: datetime
    error: bool = False  # the probe could not look this time
    not_before: datetime | None = None  # the service asked to be left alone until then

    @property
    def settled(self) -> bool:
        return self.status != "pending"


def observation(status: Status, detail: str, at: datetime) -> Observation:
    return Observation(status=status, detail=clip(mask(detail), 600), at=at)
