"""A run is private to its agent. To any other, it does not exist."""

import itertools
import json

import pytest

from harness import BLOCKER, RECOVERY, SIGNAL, ok, parking, refused
from safepark.entry.tokens import revoke_token
from safepark_resources import resources
from safepark_server.protocol.tasks import EXTENSION
from safepark_server.web import consent
from safepark_server.web.api import Api
from safepark_server.web.inbox import Inbox
from safepark_tools import TOOLS
from team import Member, Session, Site

pytestmark = [pytest.mark.no_watcher, pytest.mark.slow]
MARK = "planted"
ACTION = {"deploy": MARK}
WAIT = {"operation": "ci", "condition": SIGNAL, "on_wake": "merge"}
TASKS = {"extensions": {EXTENSION: {}}}
ANYONE, OWNERS, OPERATORS = {"owner", "other", "operator"}, {"owner", "operator"}, {"operator"}
UNKNOWN = {name: f"{stem}-0" for name, stem in [("run", "r"), ("waiter", "wait"), ("seal", "seal"), ("task", "task")]}
UNKNOWN |= {"pending": "req-0", "approved": "req-1"}


@pytest.fixture
def site(world):
    return Site(world)


def tool_calls(ids):
    run = {"run_id": ids["run"], "attempt": 2}
    return {
        "start_run": (OWNERS, {"objective": "child", "parent": ids["run"]}),
        "record_progress": (OWNERS, run | {"note": "on"}),
        "evaluate_recovery": (OWNERS, run | {"blocker": BLOCKER, **RECOVERY[0]}),
        "park_run": (OWNERS, parking(**run)),
        "resume_run": (OWNERS, {"run_id": ids["run"]}),
        "finish_run": (OWNERS, run | {"outcome": "failed", "summary": "no"}),
        "register_waiter": (OWNERS, run | WAIT | {"operation": "another"}),
        "cancel_waiter": (OWNERS, {"waiter_id": ids["waiter"], "attempt": 2}),
        "request_approval": (OWNERS, run | {"question": "More?"}),
        "ask_person": (OWNERS, run | {"question": "Which?"}),
        "withdraw_request": (OWNERS, {"request_id": ids["pending"], "attempt": 2}),
        "claim_action": (OWNERS, run | {"request_id": ids["approved"], "action": ACTION}),
        "seal_artifact": (OWNERS, run | {"path": "a", "gate": "other"}),
        "freeze_instrument": (OWNERS, run | {"name": "i", "path": "a"}),
        "verify_seal": (OWNERS, {"seal_id": ids["seal"]}),
        "wait_for_run": (OWNERS, {"run_id": ids["run"], "timeout": 0}),
        "list_runs": (ANYONE, {}),
    }


def route_calls(ids):
    """They go by each route's pattern, and an action if it takes one."""
    api, page = f"/api/runs/{ids['run']}", f"/runs/{ids['run']}"
    orders = {"signal": {"name": "x"}, "tell": {"note": "x"}, "hand": {"agent": "other"}}
    orders |= {name: {} for name in ("release", "retry", "abort", "dismiss")}
    pages = {"/": "/", "/changes": "/changes", "/consent": "/consent", "/runs/{run_id}": page}
    pages |= {
        "/runs/{run_id}/files": f"{page}/files",
        "/runs/{run_id}/events/{seq:int}": f"{page}/events/1",
        "/runs/{run_id}/checkpoints/{number:int}": f"{page}/checkpoints/0",
        "/runs/{run_id}/{action}": f"{page}/abort",
    }
    return {
        "/api/runs": (ANYONE, "/api/runs", None),
        "/api/runs start": (OWNERS, "/api/runs", {"objective": "child", "parent": ids["run"]}),
        "/api/runs/{run_id}": (OWNERS, api, None),
        "/api/runs/{run_id}/trace": (OWNERS, f"{api}/trace", None),
        "/api/runs/{run_id}/{action} park": (OWNERS, f"{api}/park", parking()),
        "/api/runs/{run_id}/{action} resume": (OWNERS, f"{api}/resume", {}),
        **{
            f"/api/runs/{{run_id}}/{{action}} {name}": (OPERATORS, f"{api}/{name}", each)
            for name, each in orders.items()
        },
        "/api/requests/{request_id}": (OPERATORS, f"/api/requests/{ids['pending']}", {"decision": "deny"}),
        **{pattern: (OPERATORS, path, None) for pattern, path in pages.items()},
    }


def protocol_calls(ids):
    calls = {"resources/list": (ANYONE, "resources/list", "", {})}
    for each in (*resources.FIXED, *resources.TEMPLATES):
        uri = each.uri.format(id=ids["seal" if "/seals/" in each.uri else "run"])
        calls[each.uri] = (OWNERS if "{id}" in each.uri else ANYONE, "resources/read", uri, {"uri": uri})
    for each in resources.TEMPLATES:
        typed = {"ref": {"type": "ref/resource", "uri": each.uri}, "argument": {"name": "id", "value": ""}}
        calls[f"completing {each.uri}"] = (ANYONE, "completion/complete", "", typed)
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        calls[method] = (OWNERS, method, ids["task"], {"taskId": ids["task"]})
    return calls


def by_tool(caller, name, ids):
    allowed, arguments = tool_calls(ids)[name]
    result = caller.call(name, **arguments)
    return allowed, result["ok"], json.dumps(result)


def by_route(caller, name, ids):
    allowed, path, body = route_calls(ids)[name]
    response = caller.http.request("GET" if body is None else "POST", path, json=body)
    is_done = response.status_code not in (401, 403) and "There is no run" not in response.text
    assert response.status_code < 500
    return allowed, is_done, f"{response.status_code} {response.text}"


def by_protocol(caller, name, ids):
    allowed, *call = protocol_calls(ids)[name]
    result = caller.request(*call, TASKS)
    return allowed, not {"error", "structuredContent"} & result.keys(), json.dumps(result)


def test_every_tool_route_and_resource_with_every_kind_of_caller(either):
    either.configure(gates={name: {"command": ["echo", MARK]} for name in ("tests", "other")})
    either.write({"a": MARK})
    site = Site(either)
    callers = {"owner": site.agent("owner"), "other": site.agent("other"), "operator": site.operator()}
    callers |= {"revoked": site.agent("revoked"), "none": site.nobody()}
    either.do(revoke_token, callers["revoked"].secret)
    owner, numbers = callers["owner"], itertools.count()

    def a_waiting_run(seal_id=None):
        run = {"run_id": f"{MARK}-{next(numbers)}"}
        ok(owner.call("start_run", objective=MARK, workspace=".", **run))
        ok(owner.call("park_run", **parking(**run))), either.signal(**run), ok(owner.call("resume_run", **run))
        ids = {"run": run["run_id"]}
        ids["approved"] = owner.call("request_approval", question=MARK, action=ACTION, **run)["request_id"]
        either.decide(ids["approved"])
        ids["pending"] = owner.call("request_approval", question=f"{MARK}?", **run)["request_id"]
        ids["seal"] = seal_id or owner.call("seal_artifact", path="a", gate="tests", **run)["seal_id"]
        ids["waiter"] = owner.call("register_waiter", **WAIT, **run)["waiter_id"]
        ids["task"] = owner.request("tools/call", "wait_for_run", {"name": "wait_for_run", "arguments": run}, TASKS)[
            "taskId"
        ]
        return ids

    ids = a_waiting_run()
    ok(owner.call("park_run", **parking(run_id=a_waiting_run(ids["seal"])["run"])))
    routes = {each.path for each in (*Api(None).routes(), *Inbox().routes(), *consent.routes())}
    assert routes == {name.split()[0] for name in route_calls(ids)}
    rows = [(by_protocol, name) for name in protocol_calls(ids)] + [(by_tool, name) for name in TOOLS]
    for (attempt, name), who in itertools.product(
        rows + [(by_route, each) for each in route_calls(ids)], reversed(callers)
    ):
        before = either.events(ids["run"])
        allowed, is_done, reply = attempt(callers[who], name, ids)
        assert (name, who, is_done) == (name, who, who in allowed), reply
        if who not in OWNERS:
            for kind, each in ids.items() if who not in allowed else ():
                reply = reply.replace(each, UNKNOWN[kind])
            assert reply == attempt(callers[who], name, UNKNOWN)[2] and MARK not in reply and ids["seal"] not in reply
        if either.events(ids["run"]) != before:
            assert is_done
            callers["operator"].http.post(
                f"/api/runs/{ids['run']}/abort"
            )  # An operator that resumes it takes its folder.
            ids = a_waiting_run(ids["seal"])


def test_a_subscriber_hears_only_of_its_own_runs_and_no_token_can_use_anothers_session(site):
    one, two = site.agent("one"), site.agent("two")
    ok(one.call("start_run", run_id=MARK, objective="x"))
    session = Session(two)
    for run_id in (MARK, "own"):
        session.subscribe(f"safepark://runs/{run_id}")
    with session.stream() as stream:
        ok(one.call("record_progress", run_id=MARK, note="on"))
        ok(two.call("start_run", run_id="own", objective="x"))
        (
            ok(one.call("record_progress", run_id=MARK, note="and on")),
            ok(two.call("record_progress", run_id="own", note="on")),
        )
        first = next(line for line in stream.iter_lines() if "safepark://" in line)
    assert "runs/own" in first
    session.http = one.http
    with session.stream() as stream:
        assert stream.status_code == 404


def test_an_agent_sees_a_child_of_its_run_that_is_anothers_and_that_one_keeps_only_the_parents_terms(world, site):
    one, two = site.agent("one"), site.agent("two")
    ok(one.call("start_run", run_id="top", objective=MARK, mandate=["Never deploy."]))
    ok(one.call("start_run", run_id="r", objective="x", parent="top"))
    ok(one.call("park_run", **parking({"kind": "run", "target": "top"}, run_id="r")))
    world.cli("hand", "r", "two", answer="y")
    ok(one.call("request_approval", run_id="top", question=f"May I be {MARK}?"))
    brief = ok(two.call("resume_run"))["brief"]
    assert "Never deploy." in brief and "no run 'top'" in brief and MARK not in brief
    assert [[each["run_id"] for each in agent.call("list_runs")["runs"]] for agent in (one, two)] == [
        ["r", "top"],
        ["r"],
    ]
    refused(one.call("record_progress", run_id="r", note="x"), "forbidden", "belongs to two")
    refused(two.call("register_waiter", **WAIT | {"condition": {"kind": "run", "target": "top"}}), "not_found")
    assert "state" not in refused(two.call("start_run", run_id="top", objective="x"), "invalid_input")


def test_tokens_with_no_name_are_no_one_agent_and_a_fork_is_as_private_as_its_source(world, site):
    one, two = (Member(site, world.cli("token", "--role", "agent").stdout.strip()) for _ in range(2))
    ok(one.call("start_run", run_id="r", objective="x")), world.cli("fork", "r", "--id", "fork")
    assert two.call("list_runs")["runs"] == []
    ok(one.call("resume_run", run_id="fork"))


def test_a_folder_has_one_agent_at_a_time_and_requests_stay_with_the_one_that_made_them(world, site):
    world.write({"mine/inner/a": "", "free/a": ""})
    one, two = site.agent("one"), site.agent("two")
    ok(one.call("start_run", run_id="r", objective="x", workspace=f"{world.workspace}/mine"))
    world.decide(one.call("request_approval", run_id="r", question=MARK)["request_id"], "denied")
    ok(two.call("start_run", run_id="other", objective="x", workspace=f"{world.workspace}/free"))
    ok(two.call("park_run", **parking())), world.signal("other")
    for folder in ("", "mine", "mine/inner"):
        place = {"workspace": f"{world.workspace}/{folder}"}
        refused(two.call("start_run", objective="x", **place), "forbidden", "another agent is at work")
        refused(two.call("resume_run", run_id="other", **place), "forbidden", "another agent is at work")
    ok(one.call("finish_run", run_id="r", outcome="failed", summary="x"))
    place = {"objective": "x", "workspace": f"{world.workspace}/mine"}
    assert MARK in str(ok(one.call("start_run", run_id="again", **place)))
    ok(one.call("finish_run", run_id="again", outcome="failed", summary="x"))
    assert MARK not in str([ok(each.call("start_run", **place)) for each in (two, world.agent())])


def test_a_checkout_is_taken_as_a_whole_and_no_handover_or_fork_puts_two_agents_in_it(world, site):
    world.commit({"sub/a": "", ".gitignore": "trees\n"}), world.git("worktree", "add", "trees/w")
    one, two, sub = site.agent("one"), site.agent("two"), {"objective": "x", "workspace": f"{world.workspace}/sub"}
    ok(one.call("start_run", run_id="r", **sub)), ok(one.call("park_run", **parking()))
    refused(two.call("start_run", objective="x", workspace=f"{world.workspace}/trees/w"), "forbidden")
    ok(one.call("start_run", run_id="other", **sub))
    assert "another agent is at work" in world.cli("hand", "r", "two", answer="y", status=1).stderr
    world.cli("abort", "other"), world.cli("hand", "r", "two", answer="y"), world.cli("fork", "other", "--id", "fork")
    refused(one.call("resume_run", run_id="fork"), "forbidden", "another agent is at work")


def test_an_agent_and_an_operator_with_one_name_are_two(world, site):
    agent, operator = site.agent("ops"), site.operator("ops")
    (
        ok(operator.call("start_run", run_id="theirs", objective="x")),
        ok(agent.call("start_run", run_id="r", objective="x")),
    )
    assert [each["run_id"] for each in agent.call("list_runs")["runs"]] == ["r"]
    world.cli("token", "--revoke", agent.id)
    assert world.show()["needs"][0]["action"] == "hand"


def test_neither_a_pattern_nor_a_gate_reads_another_agents_folder(world, site, sandbox):
    world.write({"theirs/plan": MARK, "mine/a": ""})
    one, two, plan = site.agent("one"), site.agent("two"), f"{world.workspace}/theirs/plan"
    ok(one.call("start_run", objective="x", workspace=f"{world.workspace}/theirs"))
    ok(two.call("start_run", objective="x", workspace=f"{world.workspace}/mine"))
    condition = {"kind": "file", "target": plan, "pattern": MARK}
    refused(two.call("register_waiter", **WAIT | {"condition": condition}), "needs_approval")
    # A temporary folder is hidden from any gate, unless its command names that.
    world.configure(gates={"tests": {"command": ["sh", "-c", f"cat {plan}; exit 1"]}})
    assert MARK not in refused(two.call("seal_artifact", path="a", gate="tests"), "gate_failed")["output"]


def test_a_token_is_confined_to_its_roots_and_to_those_of_the_settings(world, site):
    world.write({"a/inner/file": "", "b/file": ""})
    (world.workspace / "a/way-out").symlink_to(world.workspace / "b")
    agent = Member(site, world.cli("token", "--role", "agent", "--name", "ci", "--root", "a").stdout.strip())
    assert f"only in {world.workspace}/a" in world.cli("token", "--list").stdout

    def may_work_in(folder):
        return agent.call("start_run", objective="x", workspace=f"{world.workspace}/{folder}")["ok"]

    assert list(map(may_work_in, ("a", "b", "", "a/way-out"))) == [True, False, False, False]
    refused(agent.call("register_waiter", **WAIT | {"condition": {"kind": "file", "target": "../b/file"}}), "forbidden")
    world.configure(http={"roots": [f"{world.workspace}/a/inner"]})
    assert list(map(may_work_in, ("a", "a/inner"))) == [False, True]
    world.configure(http={"roots": [f"{world.workspace}/b"]})
    assert not may_work_in("b") and "outside" in world.cli("token", "--role", "agent", "--root", "a", status=1).stderr


@pytest.mark.parametrize("release", ["first_release", "second_release"])
def test_after_an_upgrade_each_agent_has_the_runs_that_it_had(either, request, release):
    old = {"PYTHONPATH": request.getfixturevalue(release)}
    secrets = [either.cli("token", "--role", "agent", "--name", name, **old).stdout.strip() for name in ("one", "two")]
    either.env |= old
    site = Site(either)
    for secret, run_id in zip(secrets, ("first", "second"), strict=True):
        nobody = site.nobody().http
        nobody.headers["Authorization"] = f"Bearer {secret}"
        nobody.post("/api/runs", json={"run_id": run_id, "objective": "x"}).raise_for_status()
    del either.env["PYTHONPATH"]
    site.restart()
    one = Member(site, secrets[0])
    assert [each["run_id"] for each in one.call("list_runs")["runs"]] == ["first"]
    ok(one.call("record_progress", run_id="first", note="on")), either.cli("verify", "--log")
