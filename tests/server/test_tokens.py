"""An attempt belongs to the token that opened it."""

import itertools
import json
import sys
from contextlib import suppress

import httpx2
import pytest
from playwright.sync_api import expect

from browser import press
from harness import ASKING, BLOCKER, DECISION, RECOVERY, SIGNAL, TALK, ok, parking, refused
from safepark.entry.tokens import revoke_token
from safepark.upkeep.audit import verify_log
from safepark_server.protocol.tasks import EXTENSION
from safepark_server.web.api import Api
from safepark_server.web.inbox import Inbox
from safepark_tools import TOOLS
from team import Session, Site

pytestmark = pytest.mark.no_watcher
ACTION = {"deploy": "production"}
WAIT = {"operation": "ci", "condition": SIGNAL, "on_wake": "merge"}
ANYONE, OWNERS, OPERATORS = {"owner", "other", "operator"}, {"owner", "operator"}, {"operator"}


@pytest.fixture
def site(world):
    return Site(world)


def tool_calls(run_id, ids):
    run = {"run_id": run_id}
    return {
        "start_run": (OWNERS, {"objective": "child", "parent": run_id}),
        "record_progress": (OWNERS, run | {"note": "on"}),
        "evaluate_recovery": (OWNERS, run | {"blocker": BLOCKER, **RECOVERY[0]}),
        "park_run": (OWNERS, parking(**run)),
        "resume_run": (OWNERS, run),
        "finish_run": (OWNERS, run | {"outcome": "failed", "summary": "no"}),
        "register_waiter": (OWNERS, run | WAIT | {"operation": "another"}),
        "cancel_waiter": (OWNERS, {"waiter_id": ids["waiter"]}),
        "request_approval": (OWNERS, run | {"question": "More?"}),
        "ask_person": (OWNERS, run | {"question": "Which?"}),
        "withdraw_request": (OWNERS, {"request_id": ids["pending"]}),
        "claim_action": (OWNERS, run | {"request_id": ids["approved"], "action": ACTION}),
        "seal_artifact": (OWNERS, run | {"path": "a", "gate": "other"}),
        "freeze_instrument": (OWNERS, run | {"name": "i", "path": "a"}),
        "verify_seal": (ANYONE, {"seal_id": ids["seal"]}),
        "wait_for_run": (ANYONE, run | {"timeout": 0}),
        "list_runs": (ANYONE, {}),
    }


def route_calls(run_id, ids):
    """By each route's pattern, and an action if it takes one."""
    run = f"/api/runs/{run_id}"
    orders = {"signal": {"name": "x"}, "release": {}, "retry": {}, "abort": {}, "dismiss": {}}
    pages = {"/": "/", "/changes": "/changes", "/runs/{run_id}": f"/runs/{run_id}"}
    pages |= {
        "/runs/{run_id}/files": f"/runs/{run_id}/files",
        "/runs/{run_id}/events/{seq:int}": f"/runs/{run_id}/events/1",
        "/runs/{run_id}/checkpoints/{number:int}": f"/runs/{run_id}/checkpoints/0",
    }
    return {
        "/api/runs": (ANYONE, "/api/runs", None),
        "/api/runs start": (OWNERS, "/api/runs", {"objective": "child", "parent": run_id}),
        "/api/runs/{run_id}": (ANYONE, run, None),
        "/api/runs/{run_id}/trace": (ANYONE, f"{run}/trace", None),
        "/api/runs/{run_id}/{action} park": (OWNERS, f"{run}/park", parking()),
        "/api/runs/{run_id}/{action} resume": (OWNERS, f"{run}/resume", {}),
        **{
            f"/api/runs/{{run_id}}/{{action}} {name}": (OPERATORS, f"{run}/{name}", body)
            for name, body in orders.items()
        },
        "/api/requests/{request_id}": (OPERATORS, f"/api/requests/{ids['pending']}", {"decision": "deny"}),
        **{pattern: (OPERATORS, path, None) for pattern, path in pages.items()},
        "/runs/{run_id}/{action}": (OPERATORS, f"/runs/{run_id}/abort", None),
    }


@pytest.mark.slow
def test_every_tool_and_route_with_every_kind_of_caller(world, site):
    world.configure(gates={name: {"command": ["true"]} for name in ("tests", "other")})
    world.write({"a": "1"})
    callers = {"owner": site.agent("owner"), "other": site.agent("other"), "operator": site.operator()}
    callers |= {"revoked": site.agent("revoked"), "none": site.nobody()}
    world.do(revoke_token, callers["revoked"].secret)
    owner, numbers = callers["owner"], itertools.count()

    def a_waiting_run():
        run = {"run_id": (run_id := f"r{next(numbers)}")}
        ok(owner.call("start_run", objective="x", workspace=".", **run))
        ids = {"approved": owner.call("request_approval", question="Deploy?", action=ACTION, **run)["request_id"]}
        world.decide(ids["approved"])
        ids["pending"] = owner.call("request_approval", question="May I?", **run)["request_id"]
        ids["seal"] = seal_id or owner.call("seal_artifact", path="a", gate="tests", **run)["seal_id"]
        ids["waiter"] = owner.call("register_waiter", **WAIT, **run)["waiter_id"]
        return run_id, ids

    def by_tool(caller, name, run):
        allowed, arguments = tool_calls(*run)[name]
        result = caller.call(name, **arguments)
        return allowed, "done" if result["ok"] else result["code"]

    def by_route(caller, name, run):
        allowed, path, body = route_calls(*run)[name]
        with caller.http.stream("GET" if body is None else "POST", path, json=body) as response:
            return allowed, {401: "unauthorised", 403: "forbidden"}.get(
                response.status_code, response.status_code < 500 and "done"
            )

    seal_id = None
    run = a_waiting_run()
    seal_id = run[1]["seal"]
    routes = {each.path for each in (*Api(None, None).routes(), *Inbox(None).routes())}
    assert routes - {name.split()[0] for name in route_calls(*run)} == {"/health", "/hooks/{token}"}
    rows = [(by_tool, name) for name in TOOLS] + [(by_route, name) for name in route_calls(*run)]
    for (attempt, name), who in itertools.product(rows, reversed(callers)):
        before = world.events(run[0])
        allowed, outcome = attempt(callers[who], name, run)
        expected = "done" if who in allowed else "forbidden" if who in ANYONE else "unauthorised"
        assert (name, who, outcome) == (name, who, expected)
        if world.events(run[0]) != before:
            assert expected == "done"
            run = a_waiting_run()


@pytest.mark.slow
def test_a_run_stays_its_tokens_after_a_restart_and_no_call_finds_anothers(world, site):
    one, two = site.agent("one"), site.agent("two")
    same = {"objective": "x", "workspace": "."}
    first = ok(one.call("park_run", **parking(), **same))["run_id"]
    site.restart()
    refused(two.call("resume_run"), "not_found")
    assert ok(two.call("park_run", **parking(), **same))["run_id"] != first
    refused(world.agent().call("resume_run"), "not_found")
    world.signal(first)
    assert ok(one.call("resume_run"))["run_id"] == first
    site.restart()
    refused(two.call("record_progress", run_id=first, attempt=2, note="x"), "forbidden", f"one ({one.id})")
    ok(one.call("record_progress", run_id=first, note="x"))
    world.started("local")
    refused(one.call("finish_run", run_id="local", outcome="failed", summary="x"), "forbidden")


@pytest.mark.slow
def test_a_parked_run_is_handed_over_on_record_and_its_approved_action_is_not(world, site):
    one, two, run = site.agent("one"), site.agent("two"), {"run_id": "r"}
    ok(one.call("start_run", objective="x", **run))
    approved = one.call("request_approval", question="Deploy?", action=ACTION, **run)["request_id"]
    ok(one.call("park_run", **parking(DECISION))), world.decide(approved)
    assert f"handed from one ({one.id}) to two ({two.id})" in ok(two.call("resume_run", **run))["brief"]
    assert (
        "handed from one" in world.cli("show", "r").stdout
        and f"two via http ({two.id})" in world.cli("trace", "r").stdout
    )
    refused(one.call("claim_action", request_id=approved, action=ACTION, **run), "forbidden")

    renewed = refused(two.call("claim_action", request_id=approved, action=ACTION, **run), "needs_approval")[
        "request_id"
    ]
    assert two.call("request_approval", question="Deploy?", action=ACTION, **run)["request_id"] == renewed != approved
    world.decide(renewed)
    ok(two.call("claim_action", request_id=renewed, action=ACTION, **run))
    ok(two.call("record_progress", done=[renewed], **run)), ok(two.call("park_run", **parking())), world.signal()
    ok(one.call("resume_run", **run))
    refused(one.call("claim_action", request_id=approved, action=ACTION, **run), "needs_approval")
    assert world.events().count("action_claimed") == 1 and world.do(verify_log).problems == []


@pytest.mark.parametrize("state", ["active", "waiting"])
@pytest.mark.slow
def test_the_run_of_a_revoked_token_needs_a_person_and_can_be_taken_over(world, site, state):
    one, two = site.agent("one"), site.agent("two")
    ok(one.call("start_run", run_id="r", objective="x"))
    if state == "waiting":
        ok(one.call("register_waiter", **WAIT)), world.signal()
    refused(two.call("resume_run", run_id="r"), "forbidden")
    world.cli("token", "--revoke", one.id)
    assert world.show()["needs"]
    ok(two.call("resume_run", run_id="r")), ok(two.call("record_progress", run_id="r", note="mine"))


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
    assert two.call("wait_for_run", run_id="r")["settled"] and "wake_handed_over" not in world.events()
    ok(two.call("resume_run", run_id="r"))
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

    def sign_in(member):
        page.goto(f"{site.url}/runs/r")
        page.get_by_label("Operator token").fill(member.secret), press(page, "Sign in")

    sign_in(first)
    (cookie,) = tabs.cookies()
    press(page, "Sign out")
    expect(page.get_by_label("Operator token")).to_be_visible()
    assert httpx2.get(site.url, cookies={cookie["name"]: cookie["value"]}, trust_env=False).status_code == 401
    sign_in(second)
    expect(page.locator(".ask")).to_contain_text(f"Asked by ci-bot via http ({agent.id})")
    press(page, "Approve")
    expect(page.locator("#needed .receipt")).to_contain_text(f"by second via inbox ({second.id})")
    world.do(revoke_token, second.id)
    expect(page.get_by_label("Operator token")).to_be_visible()
    assert "private plans" not in page.content()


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
    ok(site.agent("b").call("resume_run", run_id="r"))
