"""A commit's workflow runs, check runs and statuses, of which only the newest count."""

from typing import Any, NamedTuple

from safepark.checks.github.api import Refused, Repository
from safepark.core.model.conditions import Status
from safepark.text import clip, within

_READ_AS: dict[str | None, Status] = {
    **dict.fromkeys(("success", "neutral", "skipped"), "met"),
    **dict.fromkeys(("failure", "error", "cancelled", "timed_out", "stale", "startup_failure"), "failed"),
    **dict.fromkeys((None, "pending", "queued", "requested", "in_progress"), "pending"),
    **dict.fromkeys(("action_required", "waiting"), "needs_input"),
}
_WORST_FIRST: tuple[Status, ...] = ("failed", "needs_input", "ambiguous", "pending", "met")
_WORDS = {"met": "passed", "needs_input": "need a person's approval or action", "ambiguous": "cannot be read"}
# GitHub runs these on the default branch's latest commit, though they have nothing to do with it.
_UNRELATED = (
    *("schedule", "issues", "issue_comment", "discussion", "discussion_comment", "label", "milestone", "gollum"),
    *("fork", "watch", "public", "delete", "branch_protection_rule", "project", "project_card", "project_column"),
)
_ROOM = 420  # for the names and links, within an observation's 600 characters


class Finding(NamedTuple):
    status: Status
    detail: str


class _Check(NamedTuple):
    name: str
    result: str | None
    link: str | None
    suite: int | None = None

    @property
    def status(self) -> Status:
        return _READ_AS.get(self.result, "ambiguous")

    def describe(self) -> str:
        name = clip(self.name, 80)
        if self.status in ("met", "pending"):
            return name + within(" (", self.result == "skipped" and "skipped", ")")
        return f"{name} ({self.result})" + within(" ", self.link)


async def read_commit(repository: Repository, commit: str) -> Finding:
    pages = await repository.pages(f"commits/{commit}/check-runs?per_page=100")
    jobs = [job for page in pages for job in page["check_runs"]]
    statuses = await repository.pages(f"commits/{commit}/status?per_page=100")
    try:
        runs, unseen = await _workflow_runs(repository, statuses[0].get("sha")), None
    except Refused as refused:
        if refused.status != 403 or not refused.observed.settled:
            raise
        runs, unseen = [], refused.observed.detail
    checks = _newest_checks(jobs, runs)
    # Not the combined `state`, which says pending for a commit that has no statuses at all.
    checks += [
        _Check(each["context"], each["state"], each.get("target_url")) for page in statuses for each in page["statuses"]
    ]
    finding = _summed_up(checks)
    if unseen and finding.status == "met":
        return Finding("ambiguous", f"the checks so far passed, but the workflow runs cannot be read. {unseen}")
    return finding


async def _workflow_runs(repository: Repository, full_sha: str | None) -> list[Any]:
    """A run that is queued, unapproved or broken has no check run yet, and shows only here."""
    if not full_sha:
        return []
    try:
        pages = await repository.pages(f"actions/runs?head_sha={full_sha}&per_page=100")
    except Refused as refused:
        if refused.status == 404:  # a server without Actions
            return []
        raise
    return [run for page in pages for run in page["workflow_runs"]]


def _newest_checks(jobs: list[Any], runs: list[Any]) -> list[_Check]:
    newest = _newest_runs([run for run in runs if _is_the_commits_own(run)])
    current = {run.get("check_suite_id"): run for run in newest}
    of_workflows = {run.get("check_suite_id") for run in runs}
    kept = [job for job in jobs if _suite(job) in current and _counts(job, current[_suite(job)])]
    kept += _from_newest_suites([job for job in jobs if _suite(job) not in of_workflows])
    checks = [_Check(job["name"], _result(job), job.get("html_url"), _suite(job)) for job in kept]
    told = {(check.suite, check.status) for check in checks}
    workflows = [
        _Check(f"workflow {run.get('name') or run['path']}", _result(run), run["html_url"], run.get("check_suite_id"))
        for run in newest
    ]
    return checks + [each for each in workflows if (each.suite, each.status) not in told]


def _is_the_commits_own(run: Any) -> bool:
    return run["event"] not in _UNRELATED and not run.get("path", "").startswith("dynamic/dependabot/")


def _newest_runs(runs: list[Any]) -> list[Any]:
    # A run that was skipped tested nothing, so it takes no other's place. One that is run again starts anew.
    in_order = sorted(
        runs, key=lambda run: (run["conclusion"] != "skipped", run.get("run_started_at", ""), run["run_number"])
    )
    newest = {(run["workflow_id"], run["event"]): run for run in in_order}.values()
    # A concurrency group cancels the run of a push in favour of that of its pull request.
    carried_out = {run["workflow_id"] for run in newest if run["conclusion"] not in ("cancelled", "skipped")}
    return [run for run in newest if run["conclusion"] != "cancelled" or run["workflow_id"] not in carried_out]


def _counts(job: Any, run: Any) -> bool:
    if run["status"] != "completed":  # until a new attempt has queued its jobs, those of the last are still listed
        return not (job.get("completed_at") and job["completed_at"] < run.get("run_started_at", ""))
    # A workflow passes despite a job with `continue-on-error`. A check that one of its steps reports is no job.
    is_job = "/job/" in (job.get("html_url") or "")
    return not (is_job and run["conclusion"] == "success" and job["conclusion"] == "failure")


def _from_newest_suites(jobs: list[Any]) -> list[Any]:
    """For other apps' checks. Two workflows may well have jobs of one name, so those of Actions all count."""

    def key(job: Any) -> tuple[Any, ...]:
        app = (job.get("app") or {}).get("slug")
        return app, job["name"], app == "github-actions" and _suite(job)

    newest = {key(job): _suite(job) for job in sorted(jobs, key=lambda job: job.get("id", 0))}
    return [job for job in jobs if _suite(job) == newest[key(job)]]


def _suite(job: Any) -> Any:
    return (job.get("check_suite") or {}).get("id", 0)


def _result(job_or_run: Any) -> Any:
    return job_or_run["conclusion" if job_or_run["status"] == "completed" else "status"]


def _summed_up(checks: list[_Check]) -> Finding:
    if checks and all(each.result == "skipped" for each in checks):
        return Finding("ambiguous", f"nothing has tested it: {_as_many_as_fit([each.describe() for each in checks])}")
    for status in _WORST_FIRST:
        # A job that was cancelled is seldom the cause.
        found = sorted((each for each in checks if each.status == status), key=lambda each: each.result == "cancelled")
        if found:
            named = _as_many_as_fit([each.describe() for each in found])
            return Finding(status, f"{len(found)} of {len(checks)} checks {_WORDS.get(status, status)}: {named}")
    return Finding("pending", "no checks yet")


def _as_many_as_fit(parts: list[str]) -> str:
    """A link that is cut is of no use."""
    count = 1
    while count < len(parts) and len("; ".join(parts[: count + 1])) <= _ROOM:
        count += 1
    return "; ".join(parts[:count]) + within(" and ", len(parts) - count, " more")
