import os
from datetime import timedelta

import pytest

from github_stand_in import SHA, job, pages, review, status, workflow
from harness import ok
from web_service import Service

LINT = {"jobs": [job("lint", "success")], "workflows": [workflow("lint", "success")]}
LATER = "2026-01-01T11:00:00Z"


@pytest.fixture
def github(world):
    service = Service(world.cleanup)
    world.configure(github_api=service.url)
    return service


def watch(world, target=f"o/r@{SHA}", run_id="r"):
    call = {"run_id": run_id, "operation": "ci", "condition": {"kind": "github", "target": target}, "on_wake": "go on"}
    return ok(world.started(run_id).call("register_waiter", **call))["observed"]


@pytest.mark.parametrize(
    ("result", "reading"),
    [
        ("queued", "pending"),
        ("action_required", "needs_input"),
        ("waiting", "needs_input"),
        ("startup_failure", "failed"),
        ("success", "met"),
    ],
)
def test_a_workflow_counts_before_it_has_any_job(world, github, result, reading):
    github.pages |= pages("aaaaaaa", jobs=LINT["jobs"], workflows=[*LINT["workflows"], workflow("ci", result, 2)])
    seen = watch(world, "o/r@aaaaaaa")
    assert (seen["status"], "workflow ci" in seen["detail"]) == (reading, True)
    assert f"head_sha={SHA}" in github.requests[-1].path


@pytest.mark.parametrize(
    ("jobs", "workflows", "reading"),
    [
        (
            [job("t", "failure"), job("t", "success", 2)],
            [workflow("ci", "success", 2), workflow("ci", "failure")],
            "met",
        ),
        (
            [job("t", "success"), job("t", "failure", 2)],
            [workflow("ci", "success"), workflow("ci", "failure", 2)],
            "failed",
        ),
        ([job("t", "cancelled")], [workflow("ci", "cancelled"), workflow("ci", "queued", 2)], "pending"),
        (
            [job("t", "failure"), job("t", "skipped", 2)],
            [workflow("ci", "failure"), workflow("ci", "skipped", 2)],
            "failed",
        ),
        ([job("t", "failure")], [workflow("ci", "queued", started=LATER)], "pending"),
        ([job("t", "success")], [workflow("ci", "in_progress")], "pending"),
        (
            [job("t", "failure"), job("t", "success", 2)],
            [workflow("a", "failure"), workflow("b", "success", 2)],
            "failed",
        ),
        ([], [workflow("ci", "failure"), workflow("ci", "success", 2, "pull_request")], "failed"),
        ([job("scan", "failure", 1, "other"), job("scan", "success", 2, "other")], [], "met"),
        ([job("t", "failure"), job("t", "success", 2)], [], "failed"),
        ([], [workflow("ci", "failure", started=LATER), workflow("ci", "success", 2)], "failed"),
        ([job("t", "skipped")], [workflow("ci", "skipped")], "ambiguous"),
        ([job("t", "success"), job("nightly", "failure")], [workflow("ci", "success")], "met"),
        ([job("t", "cancelled")], [workflow("ci", "cancelled"), workflow("ci", "success", 2, "pull_request")], "met"),
        ([job("t", "failure", 2)], [workflow("ci", "success"), workflow("ci", "failure", 2, "schedule")], "met"),
        ([job("t", "success")], [workflow("triage", "success", 1, "issue_comment")], "pending"),
        ([], [workflow("ci", "success"), workflow("deploy", "failure", 2, "workflow_dispatch")], "failed"),
    ],
    ids=[
        "a newer run passed",
        "a newer run failed",
        "a newer run is queued",
        "a newer run was skipped",
        "it is being run again",
        "jobs that need another are still to come",
        "two workflows share a job's name",
        "another event",
        "another app's newer suite",
        "the workflows are not known",
        "an older run was run again",
        "nothing ran",
        "a job that may fail",
        "cancelled in favour of another event",
        "a scheduled run is not the commit's",
        "nor is one that a comment has started",
        "one that was started for it is",
    ],
)
def test_only_the_newest_of_each_counts(world, github, jobs, workflows, reading):
    github.pages |= pages(jobs=jobs, workflows=workflows)
    assert watch(world)["status"] == reading


def test_the_wake_names_the_failing_jobs_and_links_their_logs(world, github):
    github.pages |= pages(workflows=[workflow("ci", "queued")])
    watch(world)
    jobs = [job(f"shard{number}", "cancelled") for number in range(30)] + [job("unit", "failure")]
    github.pages |= pages(jobs=jobs, workflows=[workflow("ci", "failure")], statuses=[status("deploy", "error")])
    world.later(seconds=5)
    brief = ok(world.agent().call("resume_run", run_id="r"))["brief"]
    assert "unit (failure) https://github.com/o/r/actions/runs/1/job/unit;" in brief
    assert "deploy (error) https://ci.example.invalid/deploy;" in brief
    assert " more" in brief


def test_a_token_that_may_not_read_workflows_never_gives_met(world, github):
    github.pages |= pages(**LINT)
    github.pages["/repos/o/r/actions/runs"] = (403, {}, {"X-Accepted-GitHub-Permissions": "actions=read"})
    seen = watch(world)
    assert (seen["status"], "actions=read" in seen["detail"]) == ("ambiguous", True)


@pytest.mark.parametrize(
    ("state", "need"),
    [
        ({"state": "dirty"}, "conflicts with main"),
        ({"state": "behind"}, "up to date with main"),
        ({"reviews": [review("ada", "CHANGES_REQUESTED"), review("ada", "COMMENTED")]}, "ada requested changes"),
        ({"jobs": [job("unit", "failure")]}, "unit (failure) https://"),
        ({"workflows": [workflow("ci", "action_required")]}, "approval"),
        ({"state": "unknown", **LINT}, None),
        ({"reviews": [review("ada", "CHANGES_REQUESTED"), review("ada", "APPROVED")]}, None),
        ({"reviews": [review("ada", "CHANGES_REQUESTED", commit="b" * 40)]}, None),
        ({"reviews": [review("ada", "CHANGES_REQUESTED")], "asked_again": ["ada"]}, None),
    ],
)
def test_a_pull_request_wakes_for_what_it_needs_from_its_author(world, github, state, need):
    github.pages |= pages(**state)
    seen = watch(world, "o/r#7")
    assert seen["status"] == ("needs_input" if need else "pending")
    assert (need or "open") in seen["detail"]


def test_only_a_persons_new_comment_wakes_the_author(world, github):
    soon = (world.clock.now() + timedelta(seconds=30)).isoformat()
    quiet = [
        review("ada", "COMMENTED"),
        review("author", "COMMENTED", at=soon),
        review("b", "COMMENTED", at=soon, kind="Bot"),
    ]
    github.pages |= pages(reviews=quiet)
    assert watch(world, "o/r#7")["status"] == "pending"
    github.pages |= pages(reviews=[*quiet, review("ada", "COMMENTED", at=soon)])
    world.later(minutes=1)
    assert "ada commented" in ok(world.agent().call("resume_run", run_id="r"))["brief"]


@pytest.mark.parametrize("waiters", [1, 3])
def test_without_a_token_the_hours_requests_last_the_hour(world, github, waiters):
    began = world.clock.now()

    def limited(request):
        left = 60 - len(github.requests)
        limits = {"limit": 60, "remaining": left, "reset": int(began.timestamp()) + 3600}
        page = pages(workflows=[workflow("ci", "queued")])[request.path.partition("?")[0]]
        return (*page, {f"x-ratelimit-{name}": value for name, value in limits.items()})

    github.pages["*"] = limited
    for number in range(waiters):
        watch(world, run_id=f"r{number}")
    spent = []
    for _ in range(59):
        world.later(minutes=1)
        spent.append(len(github.requests))
    assert spent[29] < 40 < spent[-1] <= 60


@pytest.mark.parametrize(("allowed", "sent"), [(True, "Bearer of-127.0.0.1"), (False, None)])
def test_the_sign_in_of_gh_is_used_only_where_the_settings_allow(world, github, allowed, sent):
    world.write({"gh": '#!/bin/sh\n[ "$1 $2 $3" = "auth token --hostname" ] && echo "of-$4"\n'}, world.user_home)
    (world.user_home / "gh").chmod(0o755)
    os.environ["PATH"] = f"{world.user_home}:{os.environ['PATH']}"
    world.configure(github_cli=allowed)
    github.pages |= pages(**LINT)
    assert watch(world)["status"] == "met"
    assert {request.headers["Authorization"] for request in github.requests} == {sent}
