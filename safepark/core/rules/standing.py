"""These rules say in one word where a run stands, and give the text that a search finds it by."""

from typing import Literal

from safepark.core.model.run import Run

Standing = Literal["working", "waiting", "parked", "interrupted", "proven", "unbroken", "unproven", "failed", "ended"]
FINISHED: tuple[Standing, ...] = ("proven", "unbroken", "unproven", "failed", "ended")


def standing_of(run: Run) -> Standing:
    if run.state == "active":
        return "interrupted" if run.interruption else "working"
    if run.state != "finished":
        return "waiting" if run.state == "waiting" else "parked"
    if run.outcome == "succeeded":
        return "unproven" if run.verdict == "not_proven" else run.verdict
    return "failed" if run.has_failed else "ended"


def searchable(run: Run) -> str:
    blocker = run.live_park.recovery.blocker.summary if run.live_park else None
    asked = " ".join(each.question for each in run.requests_with("pending"))
    texts = (run.id, run.objective, run.place, run.workspace, run.latest_branch, run.summary, blocker, asked)
    return "\n".join(dict.fromkeys(text[:500] for text in texts if text)).casefold().replace("\0", " ")
