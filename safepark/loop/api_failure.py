"""Reading whether an agent's model API has failed, from what its client recorded."""

import re
import time
from contextlib import suppress
from typing import cast

from safepark.clients import client_named
from safepark.clients.failures import UNREADABLE, ApiFailure
from safepark.core.model.run import Conversation, FailureKind, Run
from safepark.engine import Engine
from safepark.entry.resume_command import is_interactive, is_open, start_of_conversation
from safepark.home.notes import read_note
from safepark.settings import Settings

_GRAIN = 0.001  # of the times that the log keeps
_FLUSH_SECONDS = 2


def last_failure(engine: Engine, run: Run, conversation: Conversation, since: float = 0) -> ApiFailure | None:
    """The one in which the conversation's latest turn has ended."""
    session = read_note(str(engine.home), "session", conversation.id) or {}
    since = max(since, float(session.get("started", run.created_at.timestamp())))
    with suppress(*UNREADABLE):
        failure = client_named(conversation.client).api_failure(start_of_conversation(engine, run, conversation), since)
        if failure:
            return failure
    stall = read_note(str(engine.home), "stall", conversation.id) or {}
    if "failure" not in stall or float(stall["at"]) < since:
        return None
    if time.time() < float(stall["at"]) + _FLUSH_SECONDS and is_open(engine, conversation):
        return None  # only the transcript has the reset time, and it may not be written yet
    return ApiFailure(cast(FailureKind, stall["failure"]), stall["said"], "Its client's hook", float(stall["at"]))


def new_failure(engine: Engine, run: Run) -> ApiFailure | None:
    """One that is not yet in the log, and that the run has not gone on from."""
    if run.conversation is None:
        return None
    failure = last_failure(engine, run, run.conversation)
    known = [run.outage and run.outage.at, run.resume and run.resume.at]
    if failure and all(failure.at > moment.timestamp() + _GRAIN for moment in known if moment):
        return failure
    return None


def goes_on_by_itself(engine: Engine, run: Run) -> bool:
    """Whether its client will continue at a limit's reset."""
    conversation = run.conversation
    if conversation is None or not client_named(conversation.client).continues_after_limit:
        return False
    return is_open(engine, conversation) and is_interactive(engine, run, conversation)


def failure_in_output(settings: Settings, output: str) -> ApiFailure | None:
    """By the user's own patterns, for an agent that keeps no record that safepark knows."""
    now = time.time()
    for line in reversed(output.splitlines()):
        for limit in settings.limits:
            if re.search(limit.pattern, line):
                return ApiFailure("limit", line, "Its output", now, now + limit.wait.total_seconds())
    return None
