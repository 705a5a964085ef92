"""Answers that came while the agent went on with other work."""

from safepark.core.model.run import Run
from safepark.records.sections import outcome_of


def answers_meanwhile(before: Run | None) -> str:
    """For the end of `next`: those since the run's last progress note or brief."""
    if before is None:
        return ""
    since = max(
        before.created_at,
        before.progress.at or before.created_at,
        before.resume.at if before.resume else before.created_at,
    )
    answered = [each for each in before.requests_with("answered") if each.decided_at and each.decided_at > since]
    return "".join(f" Meanwhile {outcome_of(each, before.updated_at)}" for each in answered)
