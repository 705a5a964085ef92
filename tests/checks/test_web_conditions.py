import os
import ssl
import threading
from datetime import timedelta

import pytest

from harness import ok, parking, refused, until
from safepark.watcher.watcher import Watcher
from web_service import Service, certified

SHA = "a" * 40
RUNS, STATUSES = (f"/repos/o/r/commits/{SHA}/{name}" for name in ("check-runs", "status"))
JOB = {"field": "job.state", "met": ["done"], "failed": ["error"], "needs_input": ["blocked"]}


@pytest.fixture
def service(world):
    service = Service(world.cleanup)
    world.configure(github_api=service.url)
    return service


def watch(world, kind, target, **fields):
    condition = {"kind": kind, "target": target, **fields}
    return world.started().call("register_waiter", run_id="r", operation="op", condition=condition, on_wake="go on")


@pytest.mark.parametrize(
    ("page", "fields", "status"),
    [
        ((200, {}), {}, "met"),
        ((404, {}), {}, "pending"),
        ((401, {}), {}, "ambiguous"),
        ((503, {}), {}, "pending"),
        ((202, {}), {"status": [200]}, "pending"),
        ((410, {}), {"failed_status": [410]}, "failed"),
        ((200, {"job": {"state": "running"}}), JOB, "pending"),
        ((200, {"job": {"state": "done"}}), JOB, "met"),
        ((200, {"job": {"state": "error"}}), JOB, "failed"),
        ((200, {"job": {"state": "blocked"}}), JOB, "needs_input"),
        ((200, {"job": {}}), JOB, "ambiguous"),
        ((200, b"<html>"), JOB, "ambiguous"),
        ((200, {"ready": [True]}), {"field": "ready.0", "met": True}, "met"),
    ],
)
def test_how_a_response_is_read(world, service, page, fields, status):
    service.pages["/"] = page
    assert watch(world, "http", service.url, **fields)["observed"]["status"] == status


def test_a_secure_connection_is_kept_without_its_cookies_and_replaced_once_it_is_lost(world):
    tls, os.environ["SSL_CERT_FILE"] = certified(world.folder)
    service = Service(world.cleanup, tls, keep_alive=True)
    answers = iter([(404, {}, {"Set-Cookie": "who=r"}), (404, {}), None, (200, {})])
    service.pages["/"] = lambda _: next(answers)
    ok(watch(world, "http", service.url))
    world.later(seconds=20), world.later(seconds=20)
    first, second, lost, last = service.requests
    assert first.peer == second.peer == lost.peer != last.peer
    assert ("Cookie" in second.headers, world.run().wake.reason) == (False, "met")


def test_the_systems_authorities_are_not_read_again_for_each_connection(world, monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    service = Service(world.cleanup, certified(world.folder)[0])
    assert "CERTIFICATE_VERIFY_FAILED" in watch(world, "http", service.url)["observed"]["detail"]
    readings = []
    for name in ("set_default_verify_paths", "load_verify_locations"):
        monkeypatch.setattr(ssl.SSLContext, name, lambda *_, **__: readings.append(1))
    for _ in range(8):
        world.later(minutes=2)
    assert (world.run().wake.reason, readings) == ("ambiguous", [])


def test_passing_errors_are_retried_and_lasting_ones_are_ambiguous(world, service):
    ok(watch(world, "http", service.url))
    for status, checks, fired in [(500, 7, False), (404, 1, False), (500, 7, False), (500, 1, True)]:
        service.pages["/"] = (status, {})
        for _ in range(checks):
            world.later(minutes=2)
        assert bool(world.run().wake) is fired
    assert world.run().wake.reason == "ambiguous"


def test_retry_after_is_honoured(world, service):
    service.pages["/"] = (429, {}, {"Retry-After": "120"})
    ok(watch(world, "http", service.url))
    for seconds, requests in [(100, 1), (21, 2), (100, 2)]:
        world.later(seconds=seconds)
        assert len(service.requests) == requests


def test_hosts_are_checked_on_every_redirect(world, service):
    refused(watch(world, "http", "https://ci.example.invalid/"), "needs_approval", "ci.example.invalid")
    service.pages["/"] = (302, {}, {"Location": "http://ci.example.invalid/"})
    assert "not allowed" in watch(world, "http", service.url)["observed"]["detail"]


def test_a_credential_goes_only_where_it_is_allowed_and_is_never_stored(world, service):
    os.environ["CI_KEY"] = "very-secret-value"
    elsewhere = Service(world.cleanup)
    service.pages["/"] = (302, {}, {"Location": elsewhere.url})
    refused(watch(world, "http", service.url, token_env="CI_KEY"), "needs_approval", "$CI_KEY")
    refused(watch(world, "http", f"{service.url}/?token=very-secret-value"), "invalid_input", "token_env")
    world.configure(credentials={"CI_KEY": ["127.0.0.1"]})
    ok(watch(world, "http", service.url, token_env="CI_KEY"))
    assert [each.headers["Authorization"] for each in service.requests + elsewhere.requests] == [
        "Bearer very-secret-value",
        None,
    ]
    assert b"very-secret-value" not in world.stored_bytes()


def checks(*conclusions):
    return {
        "check_runs": [
            {"name": "test", "status": "completed" if each else "queued", "conclusion": each} for each in conclusions
        ]
    }


def statuses(*states):
    return {"state": "pending", "statuses": [{"context": "ci", "state": each} for each in states]}


@pytest.mark.parametrize(
    ("runs", "states", "status"),
    [
        ([], [], "pending"),
        (["success", "skipped"], [], "met"),
        ([], ["success"], "met"),
        (["success", None], [], "pending"),
        (["success"], ["pending"], "pending"),
        (["success"], ["error"], "failed"),
        (["timed_out", None], [], "failed"),
        (["action_required"], [], "needs_input"),
        (["unheard_of"], [], "ambiguous"),
    ],
)
def test_a_commits_checks_and_statuses_both_count(world, service, runs, states, status):
    service.pages |= {RUNS: (200, checks(*runs)), STATUSES: (200, statuses(*states))}
    assert watch(world, "github", f"o/r@{SHA}")["observed"]["status"] == status


def test_github_is_paged_and_asked_conditionally(world, service):
    os.environ["GITHUB_TOKEN"] = "token-value"
    first = (200, checks("success"), {"Link": f'<{service.url}/more>; rel="next"', "ETag": '"v1"'})
    service.pages |= {RUNS: lambda request: (304, b"") if request.headers["If-None-Match"] else first}
    service.pages |= {"/more": (200, checks(None)), STATUSES: (200, statuses())}
    assert watch(world, "github", f"o/r@{SHA}")["observed"]["status"] == "pending"
    service.pages["/more"] = (200, checks("failure"))
    world.later(seconds=5)
    assert world.run().wake.reason == "failed"
    assert (service.requests[3].headers["If-None-Match"], service.requests[3].headers["Authorization"]) == (
        '"v1"',
        "Bearer token-value",
    )


def test_github_is_left_alone_until_its_rate_limit_resets(world, service):
    reset = int(world.clock.now().timestamp()) + 1800
    service.pages["*"] = (403, {}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": reset})
    assert watch(world, "github", "o/r#7")["observed"]["detail"] == "rate limited"
    service.pages["*"] = (200, {"merged": True, "state": "closed"})
    world.later(minutes=25)
    assert len(service.requests) == 1
    world.later(minutes=6)
    assert world.run().wake.reason == "met"


@pytest.mark.parametrize(("state", "status"), [("open", "pending"), ("closed", "failed")])
def test_an_unmerged_pull_request(world, service, state, status):
    service.pages["/repos/o/r/pulls/7"] = (200, {"merged": False, "state": state})
    assert watch(world, "github", "o/r#7")["observed"]["status"] == status


def test_a_branch_is_no_commit(world, service):
    refused(watch(world, "github", "o/r@main"), "invalid_input", "a branch moves")


def test_a_contract_whose_errors_last_resumes_for_recovery_only(world, service):
    service.pages["/"] = (500, {})
    agent = world.started()
    ok(agent.call("park_run", **parking({"kind": "http", "target": service.url})))
    for _ in range(8):
        world.later(minutes=2)
    assert ok(agent.call("resume_run"))["recovery_only"]


@pytest.mark.slow
def test_probes_that_hang_stand_before_no_other_watch(world, service):
    release = threading.Event()
    world.cleanup.callback(release.set)
    for number in range(300):
        call = {"operation": "op", "condition": {"kind": "http", "target": service.url}, "on_wake": "go on"}
        ok(world.started(f"h{number}", workspace=False).call("register_waiter", run_id=f"h{number}", **call))
    service.pages["/"] = lambda _: release.wait() and (404, {})
    ok(watch(world, "file", "done"))
    world.write({"done": ""})
    world.clock.shift += timedelta(seconds=5)
    watcher = Watcher(world.engine)
    world.portal.call(watcher.start_due)  # one turn must do
    until(lambda: world.run().wake)
    release.set()
    world.portal.call(watcher.serve_due)
