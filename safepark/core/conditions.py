"""A condition as the agent writes it, as the server pins it, and as a check finds it."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from safepark.shapes import Argv, Exact, Input, Name, Record, Text
from safepark.text import command_line

KindName = Literal[
    "decision",
    "signal",
    "time",
    "file",
    "process",
    "port",
    "http",
    "git_ref",
    "github",
    "command",
    "seal",
    "run",
    "follow_up",
]
Status = Literal["pending", "met", "failed", "needs_input", "ambiguous", "expired"]
Codes = Annotated[list[int], Field(max_length=300)]
JsonText = Annotated[Exact, BeforeValidator(lambda value: value if isinstance(value, str) else json.dumps(value))]
Values = Annotated[list[JsonText], Field(max_length=100)]


class Condition(Input):
    kind: KindName
    target: Exact | None = Field(
        None,
        description="decision: request id (default: the pending one). signal: a name. time, follow_up: an instant "
        "with zone, or a duration like 90m. file, seal: a path. process: a pid. port: host:port. http: a URL. "
        "git_ref: a ref. github: owner/repo@sha or owner/repo#pr. run: a run id.",
    )
    reason: Text | None = Field(None, description="time: what happens then (required in a restart contract).")
    until: Literal["exists", "absent", "changed", "open", "closed"] | None = Field(
        None, description="file: exists (default), absent, changed. port: open (default), closed."
    )
    pattern: Exact | None = Field(None, description="file: a regular expression that its text must match.")
    status: Codes | None = Field(None, description="http: statuses that mean met (default 2xx).")
    failed_status: Codes | None = None
    needs_input_status: Codes | None = None
    field: Name | None = Field(None, description="http: dotted path of a JSON field, tested against the next three.")
    met: Values | None = None
    failed: Values | None = None
    needs_input: Values | None = None
    token_env: Name | None = Field(None, description="http, github: NAME of the variable holding a bearer token.")
    remote: Exact | None = Field(None, description="git_ref: look at this remote.")
    argv: Argv | None = Field(None, description="command: a read-only probe; exit 0 is met.")
    pending_codes: Codes | None = Field(None, description="command: default [1].")
    failed_codes: Codes | None = None
    gate: Name | None = Field(None, description="seal: the gate's name.")
    user_requested: bool | None = Field(None, description="follow_up: the user asked for under 60m.")
    persistent: bool | None = Field(None, description="follow_up: go on past three unchanged checks.")


class Pinned(Record):
    """A condition with what the server saw when it was written, so that it keeps one meaning."""

    spec: Condition
    baseline: str = ""
    at: datetime | None = None  # when a timer falls due, or since when a seal counts as fresh
    roots: Sequence[str] | None = None  # where its path must stay, if it came over HTTP

    @property
    def target(self) -> str:
        return self.spec.target or ""

    def describe(self) -> str:
        spec = self.spec
        words = [spec.kind, command_line(spec.argv) if spec.argv else self.target]
        qualifiers = {"until": spec.until, "matching": spec.pattern, "gate": spec.gate, "on": spec.remote}
        words += [f"{label} {value}" for label, value in qualifiers.items() if value]
        return " ".join(words) + (f" ({spec.reason})" if spec.reason else "")


class Observation(Record):
    status: Status
    detail: str
    at: datetime
    error: bool = False  # the probe could not look this time
    not_before: datetime | None = None  # the service asked to be left alone until then

    @property
    def settled(self) -> bool:
        return self.status != "pending"
