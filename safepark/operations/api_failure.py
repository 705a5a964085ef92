"""The stop that an agent cannot announce: its model API has failed."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from safepark.clients import CLIENTS, client_named
from safepark.clients.adapter import Client
from safepark.clients.failures import ApiFailure
from safepark.clock import stamp
from safepark.conversations import read_note
from safepark.core.conditions import Condition, Pinned
from safepark.core.draft import Draft
from safepark.core.forced_stop import stop_without_recovery
from safepark.core.model import Contract
from safepark.settings import Settings
from safepark.text import clip, outside_text

_WHAT_HAPPENED = {
    "limit": "The agent has met a usage limit.",
    "outage": "The agent's model API is overloaded or out of reach.",
    "sign_in": "The agent's sign-in or billing was refused.",
}
_WAIT_IF_UNTOLD = {"limit": timedelta(minutes=30), "outage": timedelta(minutes=5)}
_LATEST_RESET = timedelta(days=35)


def failure_on_record(home: str, run_id: str, argv: Sequence[str], folder: str, since: float) -> ApiFailure | None:
    """For a command that was launched at `since` and has failed."""
    note = read_note(home, "launch", run_id) or {}
    if note.get("run_id") == run_id and float(note["started"]) >= since:  # the hooks see through any wrapper
        return _ask(client_named(note["client"]), note["cwd"], float(note["started"]), note.get("transcript"))
    for client in CLIENTS.values():
        if client.program == os.path.basename(argv[0]):
            return _ask(client, folder, since, None)
    return None


def _ask(client: Client, folder: str, since: float, transcript: str | None) -> ApiFailure | None:
    # A record that is gone, or in a shape that this release does not know, is no evidence.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        return client.api_failure(folder, since, transcript)
    return None


def failure_in_output(settings: Settings, output: str, now: datetime) -> ApiFailure | None:
    """By the user's own patterns, for an agent that keeps no record that safepark knows."""
    for line in reversed(output.splitlines()):
        for limit in settings.limits:
            if re.search(limit.pattern, line):
                return ApiFailure("limit", line, "Its output", (now + limit.wait).timestamp())
    return None


def park_for(draft: Draft, failure: ApiFailure, failing_command: str) -> None:
    evidence = outside_text(f"{failure.source} says: {failure.said}")
    why = clip(f"{_WHAT_HAPPENED[failure.kind]} {evidence}", 700)
    contract = Contract()
    if failure.kind != "sign_in":
        at = _restart_time(failure, draft.now)
        contract.when = [Pinned(spec=Condition(kind="time", target=stamp(at)), at=at)]
    stop_without_recovery(draft, why, by_server=True, failing_command=failing_command, contract=contract)


def _restart_time(failure: ApiFailure, now: datetime) -> datetime:
    if failure.resets_at and now.timestamp() < failure.resets_at < (now + _LATEST_RESET).timestamp():
        return datetime.fromtimestamp(failure.resets_at, UTC)
    return now + _WAIT_IF_UNTOLD[failure.kind]
