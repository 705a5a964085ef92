"""A run stays with its agent through restarts, sessions and tokens, until a person hands it on."""

import itertools
import json
import sys
from contextlib import suppress

import httpx2
import pytest
from playwright.sync_api import expect

from browser import press, sign_in
from harness import ASKING, DECISION, SIGNAL, TALK, ok, parking, refused, until
from safepark.entry.tokens import revoke_token
from safepark.upkeep.audit import verify_log
from safepark_server.protocol.tasks import EXTENSION
from team import Session, Site

pytestmark = pytest.mark.no_watcher
ACTION = {"deploy": "production"}
WAIT = {"operation": "ci", "condition": SIGNAL, "on_wake": "merge"}


@pytest.fixture
def site(world):
    return Site(world)


@pytest.mark.slow
def test_a_run_stays_its_tokens_after_a_restart_and_no_call_finds_anothers(world, site):
    one, two = site.agent("one"), site.agent("two")
    same = {"objective": "x", "workspace": "."}
    first = ok(one.call("park_run", **parking(), **same))["run_id"]
    site.restart()
    refused(two.call("resume_run"), "not_found")
    assert ok(two.call("park_run", **parking(objective="x")))["run_id"] != first
    refused(world.agent().call("resume_run"), "not_found")
    world.signal(first)
    assert ok(one.call("resume_run"))["run_id"] == first
    site.restart()
    refused(two.call("record_progress", run_id=first, attempt=2, note="x"), "not_found")
    ok(one.call("record_progress", run_id=first, note="x"))
    world.started("local")
    refused(one.call("finish_run", run_id="local", outcome="failed", summary="x"), "not_found")


@pytest.mark.slow
def test_a_parked_run_is_handed_over_on_record_and_its_approved_action_is_not(world, site):
    one, two, run = site.agent("one"), site.agent("two"), {"run_id": "r"}
    ok(one.call("start_run", objective="x", **run))
    approved = one.call("request_approval", question="Deploy?", action=ACTION, **run)["request_id"]
    world.decide(one.call("request_approval", question="May I use staging?", **run)["request_id"])
    assert "safepark park r" in world.cli("hand", "r", "two", answer="y", status=1).stderr
    ok(one.call("park_run", **parking(DECISION))), world.decide(approved)
    refused(two.call("resume_run", **run), "not_found")
    assert "token --list" in world.cli("hand", "r", "three", answer="y", status=1).stderr
    shown = world.cli("hand", "r", "two", answer="y").stderr
    assert "this mandate, as approved: May I use staging?" in shown and "ask again for this action: Deploy?" in shown
    assert f"handed from one ({one.id}) to two ({two.id})" in ok(two.call("resume_run", **run))["brief"]
    assert (
        "handed from one" in world.cli("show", "r").stdout
        and f"two via http ({two.id})" in world.cli("trace", "r").stdout
    )
    refused(one.call("claim_action", request_id=approved, action=ACTION, **run), "not_found")

    renewed = refused(two.call("claim_action", request_id=approved, action=ACTION, **run), "needs_approval")[
        "request_id"
    ]
    assert two.call("request_approval", question="Deploy?", action=ACTION, **run)["request_id"] == renewed != approved
    world.decide(renewed)
    ok(two.call("claim_action", request_id=renewed, action=ACTION, **run))
    ok(two.call("record_progress", done=[renewed], **run)), ok(two.call("park_run", **parking())), world.signal()
    assert len(site.operator().http.post("/api/runs/r/hand", json={"agent": one.id}).json()["approvals"]) == 3
    ok(one.call("resume_run", **run))
    refused(one.call("claim_action", request_id=approved, action=ACTION, **run), "needs_approval")
    assert world.events().count("action_claimed") == 1 and world.do(verify_log).problems == []


@pytest.mark.parametrize("state", ["active", "waiting", "parked"])
@pytest.mark.slow
def test_the_run_of_a_revoked_token_needs_a_person_and_is_not_woken_until_it_is_handed_on(world, site, state):
    world.configure(wake={"webhook": "http://127.0.0.1:1/", "retry_seconds": 600})
    one, two = site.agent("one"), site.agent("two")
    ok(one.call("start_run", run_id="r", objective="x"))
    if state != "active":
        ok(one.call("register_waiter", **WAIT) if state == "waiting" else one.call("park_run", **parking()))
    world.cli("token", "--revoke", "one"), world.signal()
    refused(two.call("resume_run", run_id="r"), "not_found")
    assert world.show()["needs"][0]["command"] == "safepark hand r AGENT"
    assert state == "active" or world.run().wake.route is None
    world.cli("hand", "r", "two", answer="y")
    assert state == "active" or world.run().wake.route == "webhook"
    ok(two.call("resume_run")), ok(two.call("record_progress", run_id="r", note="mine"))
    assert world.show()["needs"] == [] and world.do(verify_log).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("new_one_first", [True, False])
def test_a_new_token_under_the_same_name_keeps_the_runs_and_their_approvals(world, site, new_one_first):
    old, run = site.agent("ci"), {"run_id": "r"}
    ok(old.call("start_run", objective="x", **run))
    approved = old.call("request_approval", question="Deploy?", action=ACTION, **run)["request_id"]
    world.decide(approved)
    if new_one_first:
        new = site.agent("ci")
        assert old.id in world.cli("token", "--revoke", "ci", status=1).stderr
    world.cli("token", "--revoke", old.id)
    new = new if new_one_first else site.agent("ci")
    assert (world.show()["needs"], world.run().handovers) == ([], [])
    ok(new.call("claim_action", request_id=approved, action=ACTION, **run))
    assert "token --list" in world.cli("token", "--revoke", "cj", status=1).stderr


@pytest.mark.slow
def test_a_revoked_agents_run_is_handed_on_from_its_page_which_shows_what_goes_with_it(world, site, tabs):
    one, two, page = site.agent("one"), site.agent("two"), tabs.new_page()
    ok(one.call("start_run", run_id="r", objective="x")), ok(one.call("park_run", **parking(DECISION, **ASKING)))
    world.do(revoke_token, one.id)
    page.goto(f"{site.url}/runs/r"), sign_in(page, site.operator()), press(page, "Approve")
    expect(page.locator("#needed")).to_contain_text("token is revoked, so it still needs you")
    expect(page.locator("#handover")).to_contain_text("It gets this mandate, as approved: May I deploy?")
    page.get_by_label("Agent", exact=True).select_option("two"), press(page, "Hand over")
    until(lambda: world.run().agent == "two")
    ok(two.call("resume_run"))


@pytest.mark.slow
def test_tasks_and_wakes_follow_their_run(world, site):
    world.configure(wake={"webhook": "http://127.0.0.1:1/", "retry_seconds": 600})
    one, two, tasks = site.agent("one"), site.agent("two"), {"extensions": {EXTENSION: {}}}
    ok(one.call("start_run", run_id="r", objective="x")), ok(one.call("park_run", **parking()))
    call = {"name": "wait_for_run", "arguments": {"run_id": "r", "timeout": 0.1}}
    task_id = one.request("tools/call", "wait_for_run", call, tasks)["taskId"]
    assert "taskId" not in two.request("tools/call", "wait_for_run", call, tasks)

    def may(member, method="tasks/get"):
        return "error" not in member.request(method, task_id, {"taskId": task_id}, tasks)

    assert (may(one), may(two), may(two, "tasks/cancel")) == (True, False, False)
    world.signal()
    assert not two.call("wait_for_run", run_id="r")["ok"] and "wake_handed_over" not in world.events()
    world.cli("hand", "r", "two", answer="y")
    assert (may(one), may(two)) == (False, True)


@pytest.mark.slow
def test_an_agent_that_is_not_seen_to_work_in_the_servers_folder_has_no_workspace(world, site):
    world.write({"a": "1"})
    afar = site.agent("afar")
    replies = [afar.call("start_run", run_id="r", objective="x"), afar.call("wait_for_run", run_id="r", timeout=0)]
    parked = ok(afar.call("park_run", **parking()))
    assert (world.run().workspace, parked["scene"]["verdict"], "work" in parked) == (None, "unverified", False)
    assert "`safepark" not in json.dumps([*replies, parked["wake"]])

    code = "import httpx2, sys\n"
    code += "print(httpx2.post(sys.argv[1], headers={'Authorization': sys.argv[2]}, json={'objective': 'x'}).text)"
    near = world.spawn([sys.executable, "-c", code, f"{site.url}/api/runs", f"Bearer {afar.secret}"])
    assert json.loads(near.stdout.readline())["workspace"] == str(world.workspace)


def test_a_decision_carries_its_tokens_name_and_id_also_through_elicitation(world, site):
    operator, capabilities = site.operator("release manager"), {"elicitation": {"form": {}}}
    ok(operator.call("start_run", run_id="r", objective="x"))
    call = {"name": "request_approval", "arguments": {"run_id": "r", "question": "May I?"}}
    state = operator.request("tools/call", call["name"], call, capabilities)["requestState"]
    answer = {"decision": {"action": "accept", "content": {"decision": "approve"}}}
    operator.request("tools/call", call["name"], call | {"requestState": state, "inputResponses": answer}, capabilities)
    (request,) = world.run().requests_with("approved")
    assert request.decided_by.describe() == f"release manager via elicitation ({operator.id})"
    world.cli("token", "--role", "operator", USER="admin")
    assert "admin" not in world.cli("token", "--list").stdout


@pytest.mark.slow
def test_people_sign_out_and_in_as_another_and_a_revoked_one_loses_the_page(world, site, tabs):
    agent, first, second = site.agent("ci-bot"), site.operator("first"), site.operator("second")
    ok(agent.call("start_run", run_id="r", objective="private plans"))
    ok(agent.call("park_run", **parking(DECISION, **ASKING)))
    page = tabs.new_page()

    page.goto(f"{site.url}/runs/r"), sign_in(page, first)
    (cookie,) = tabs.cookies()
    press(page, "Sign out")
    expect(page.get_by_label("Operator token")).to_be_visible()
    assert httpx2.get(site.url, cookies={cookie["name"]: cookie["value"]}, trust_env=False).status_code == 401
    page.goto(f"{site.url}/runs/r"), sign_in(page, second)
    expect(page.locator(".ask")).to_contain_text(f"Asked by ci-bot via http ({agent.id})")
    press(page, "Approve")
    expect(page.locator("#needed .receipt")).to_contain_text(f"by second via inbox ({second.id})")
    world.do(revoke_token, second.id)
    expect(page.get_by_label("Operator token")).to_be_visible()
    assert "private plans" not in page.content()


@pytest.mark.slow
def test_a_page_decides_nothing_once_another_person_has_signed_in_beside_it(world, site, tabs):
    ok(world.started().call("request_approval", run_id="r", question="May I?"))
    first, second = tabs.new_page(), tabs.new_page()
    first.goto(site.url), sign_in(first, site.operator("first"))
    second.goto(f"{site.url}/login"), sign_in(second, site.operator("second"))
    press(first, "Approve")
    expect(first.locator("#problem")).to_contain_text("this page is of first, and second has signed in since")
    assert world.run().requests_with("pending")


@pytest.mark.slow
def test_a_note_outlives_the_sign_in_in_which_it_was_typed(world, site, tabs):
    ok(world.started().call("request_approval", run_id="r", question="May I?"))
    page, operator = tabs.new_page(), site.operator()
    page.goto(f"{site.url}/runs/r"), sign_in(page, operator)
    page.get_by_label("Note for the agent").fill("Only on staging.")
    world.do(revoke_token, tabs.cookies()[0]["value"])
    sign_in(page, operator), press(page, "Approve")
    assert until(lambda: world.run().requests_with("approved"))[0].note == "Only on staging."


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"SUDO_USER": "on call"}, "--name"])
def test_a_link_to_a_teams_server_decides_in_the_persons_name(world, site, tabs, given):
    ok(world.started().call("request_approval", run_id="r", question="May I?"))
    page = tabs.new_page()
    options, variables = (["--name", "on call"], {}) if given == "--name" else ([], given)
    page.goto(world.cli("inbox", "--link", *options, **variables).stdout)
    if not given:
        page.get_by_label("Your name").fill("on call"), press(page, "Sign in")
    press(page, "Approve")
    expect(page.locator(".receipt")).to_contain_text("by on call via inbox")


@pytest.mark.slow
def test_a_stream_ends_with_its_token(world, site):
    agent = site.agent("one")
    with Session(agent).stream() as stream:
        assert stream.status_code == 200
        world.do(revoke_token, agent.id)
        with suppress(httpx2.RemoteProtocolError):  # It is cut off, where a stream that went on would time out.
            stream.read()


def test_errors_before_sign_in_give_away_no_path(world, site):
    stranger = site.nobody().http
    (world.home / "config.toml").write_text("colour = 'blue'")
    for path, accept in itertools.product(("/", "/health", "/login?token=x", "/api/runs"), ("text/html", "*/*")):
        response = stranger.get(path, headers={"Accept": accept, "Authorization": "Bearer wrong"})
        assert response.status_code == 500 and str(world.folder) not in response.text and "colour" not in response.text


def test_sessions_that_share_a_token_keep_their_runs_apart(world, site):
    member = site.agent("ci")
    one, two, three = (Session(member) for _ in range(3))
    ok(one.call("start_run", run_id="r", objective="billing"))
    ok(one.call("register_waiter", **WAIT))
    second = ok(two.call("park_run", **parking(objective="docs")))["run_id"]
    third = ok(three.call("park_run", **parking(objective="release")))["run_id"]
    assert (world.run().state, world.run(second).objective, world.run(third).objective) == (
        "waiting",
        "docs",
        "release",
    )


@pytest.mark.slow
def test_an_owner_goes_on_through_either_of_two_servers(world, site):
    agent = site.agent("a")
    ok(agent.call("start_run", run_id="r", objective="x"))
    ok(agent.call("park_run", **parking()))
    world.signal()
    ok(agent.at(Site(world)).call("resume_run"))
    assert ok(agent.call("record_progress", run_id="r", note="on"))["attempt"] == 2
    refused(agent.call("record_progress", run_id="r", attempt=1, note="late"), "stale_attempt")


@pytest.mark.slow
def test_a_local_note_after_a_restart_leaves_the_run_to_its_token(world, site):
    agent = site.agent("a")
    ok(agent.call("start_run", run_id="r", objective="x", workspace="."))
    site.restart()
    ok(world.server(CLAUDE_CODE_SESSION_ID=TALK, CLAUDECODE="1").call("record_progress", run_id="r", note="fyi"))
    assert world.run().token == agent.id


def test_a_revoked_tokens_run_needs_a_person_once_its_wait_is_cancelled(world, site):
    agent = site.agent("a")
    ok(agent.call("start_run", run_id="r", objective="x"))
    waiter_id = ok(agent.call("register_waiter", **WAIT))["waiter_id"]
    world.do(revoke_token, agent.id)
    ok(site.operator().call("cancel_waiter", waiter_id=waiter_id))
    assert "revoked" in world.show()["needs"][0]["what"]
    ok(site.agent("a").call("record_progress", run_id="r", note="back"))
    assert world.show()["needs"] == []
