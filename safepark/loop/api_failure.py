"""This module reads whether an agent's model API has failed, from what its client has recorded."""

import re
import time
from typing import cast

from safepark.clients.failures import ApiFailure
from safepark.core.model.loop import FailureKind
from safepark.core.model.run import Run
from safepark.engine import Engine
from safepark.entry.resume_command import Agent
from safepark.home.client_records import reading_records
from safepark.home.notes import stall_of
from safepark.settings import Settings

_GRAIN = 0.001  # The log keeps its times to this many seconds.
_FLUSH_SECONDS = 2


def last_failure(engine: Engine, run: Run, since: float = 0, with_refusals: bool = False) -> ApiFailure | None:
    """Return the one in which the latest turn of the run's conversation has ended. Waiting cannot mend a refusal."""
    if run.conversation is None:
        return None
    agent = Agent(engine, run)
    since = max(since, (agent.session and agent.session.started) or run.created_at.timestamp())
    with reading_records(engine.home, run.conversation.client):
        failure = agent.client.api_failure(agent.command, since)
        if failure:
            return failure if with_refusals or failure.kind != "refused" else None
    stall = stall_of(engine.home, run.conversation.id)
    if stall is None or not stall.failure or stall.at < since:
        return None
    if time.time() < stall.at + _FLUSH_SECONDS and agent.is_open:
        return None  # Only the transcript has the reset time, and it may not be written yet.
    return ApiFailure(cast(FailureKind, stall.failure), stall.said, "Its client's hook", stall.at)


def new_failure(engine: Engine, run: Run) -> ApiFailure | None:
    """Return one that is not yet in the log, and that the run has not gone on from."""
    failure = last_failure(engine, run)
    known = [run.outage and run.outage.at, run.resume and run.resume.at]
    if failure and all(failure.at > moment.timestamp() + _GRAIN for moment in known if moment):
        return failure
    return None


def goes_on_by_itself(engine: Engine, run: Run) -> bool:
    """Say whether its client will continue at a limit's reset."""
    agent = Agent(engine, run)
    return agent.client.continues_after_limit and agent.is_open and agent.is_interactive


def failure_in_output(settings: Settings, output: str) -> ApiFailure | None:
    """The user's own patterns serve for an agent that keeps no record that safepark knows."""
    now = time.time()
    for line in reversed(output.splitlines()):
        for limit in settings.limits:
            if re.search(limit.pattern, line):
                return ApiFailure("limit", line, "Its output", now, now + limit.wait.total_seconds())
    return None
