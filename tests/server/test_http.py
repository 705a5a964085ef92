from types import SimpleNamespace

import httpx2
import mcp_types as types
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from harness import ASKING, SIGNAL, ok, parking
from safepark.entry.tokens import issue_token

pytestmark = pytest.mark.no_watcher


@pytest.fixture
def site(world):
    url = world.serve_http()

    def client(role):
        token = {"Authorization": f"Bearer {world.do(issue_token, role, role)}"} if role else {}
        return world.cleanup.enter_context(httpx2.Client(base_url=url, headers=token, trust_env=False, timeout=60))

    return SimpleNamespace(url=url, agent=client("agent"), operator=client("operator"), nobody=client(None))


def launch(site, **more):
    return site.agent.post("/api/runs", json={"run_id": "r", "objective": "x", **more})


@pytest.mark.slow
def test_a_run_is_continued_through_plain_routes(site):
    assert launch(site).json()["accepted"]
    assert site.agent.post("/api/runs/r/park", json=parking(recovery=[])).json()["code"] == "recovery_incomplete"
    request_id = site.agent.post("/api/runs/r/park", json=parking(**ASKING)).json()["request_id"]
    assert site.agent.post("/api/runs/r/resume").status_code == 409
    site.operator.post("/api/runs/r/signal", json={"name": "go"}).raise_for_status()
    site.operator.post(f"/api/requests/{request_id}", json={"decision": "approve"}).raise_for_status()
    assert [site.agent.post("/api/runs/r/resume").status_code for _ in range(2)] == [200, 409]
    assert site.operator.post("/api/runs/r/park", json={"note": "freeze"}).json()["state"] == "parked"
    site.operator.post("/api/runs/r/abort").raise_for_status()
    assert site.agent.get("/api/runs/r").json()["outcome"] == "aborted"
    assert site.agent.get("/api/runs", params={"state": "finished"}).json()["runs"][0]["run_id"] == "r"
    assert site.agent.get("/api/runs/r/trace").json()["events"][-1]["actor"]["name"] == "operator"


@pytest.mark.slow
def test_every_request_passes_the_gate(world, site):
    assert site.nobody.get("/health").json()["ok"]
    for path in ("/", "/mcp", "/api/runs", "/changes", "/runs/r"):
        assert site.nobody.get(path).status_code == 401
        assert site.operator.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401
        assert site.operator.get(path, headers={"Origin": "http://other.example"}).status_code == 403
        assert site.operator.get(path, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert site.operator.get(path, headers={"Host": "other.example"}).status_code == 403
    assert site.agent.post("/api/runs", content=iter([b" " * 800_000] * 3)).status_code == 413
    assert site.agent.post("/api/runs", content=b"[").status_code == 400

    token = world.cli("token", "--role", "agent", "--name", "ci").stdout.removesuffix("\n")
    headers = {"Authorization": f"Bearer {token}"}
    assert (
        site.nobody.get("/api/runs", headers=headers).status_code == 200 and token.encode() not in world.stored_bytes()
    )
    world.cli("token", "--revoke", world.cli("token", "--list").stdout.splitlines()[-1].split()[0])
    assert site.nobody.get("/api/runs", headers=headers).status_code == 401


def test_an_agents_token_does_no_operators_action(world, site):
    launch(site)
    request_id = site.agent.post("/api/runs/r/park", json=parking(**ASKING)).json()["request_id"]
    events = world.events()
    paths = [f"/api/runs/r/{action}" for action in ("signal", "release", "retry", "abort")] + [
        f"/api/requests/{request_id}",
        "/runs/r/abort",
    ]
    assert {site.agent.post(path, json={}).status_code for path in paths} | {site.agent.get("/").status_code} == {403}
    assert site.nobody.post("/login", data={"token": site.agent.headers["Authorization"].split()[1]}).status_code == 401
    assert world.events() == events


def test_paths_stay_inside_the_roots(world, site):
    (world.workspace / "way-out").symlink_to(world.home)
    assert {launch(site, workspace=path).status_code for path in (str(world.home), "..", "way-out")} == {403}
    launch(site)
    for call in (
        parking({"kind": "file", "target": "way-out/x"}),
        parking(account={"observed": ["x"], "logs": ["../home/config.toml"]}),
    ):
        assert site.agent.post("/api/runs/r/park", json=call).status_code == 403
    site.agent.post(
        "/api/runs/r/park", json=parking({"kind": "file", "target": "later/config.toml"})
    ).raise_for_status()
    (world.workspace / "later").symlink_to(world.home)
    assert "leads outside" in site.agent.post("/api/runs/r/resume").json()["brief"]


@pytest.mark.slow
def test_a_form_needs_its_csrf_token(world, site):
    launch(site)
    token = site.operator.headers["Authorization"].split()[1]
    key = site.nobody.post("/login", data={"token": token}).headers["location"].partition("=")[2]
    assert key not in site.nobody.get("/runs/r").raise_for_status().text
    (cookie,) = site.nobody.cookies.values()
    assert site.nobody.get("/api/runs", headers={"Authorization": f"Bearer {cookie}"}).status_code == 401
    assert site.nobody.post("/runs/r/abort", data={"csrf": "guess"}).status_code == 403
    assert site.nobody.post("/api/runs/r/abort").status_code == 401
    assert world.run().state == "active"
    assert site.nobody.post("/runs/r/abort", data={"csrf": key}).status_code == 303
    world.cli("token", "--revoke", token)
    assert site.nobody.get("/runs/r").status_code == 401


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.anyio
@pytest.mark.slow
async def test_mcp_over_http_with_a_webhook_for_one_waiter(world, site, mode):
    async def eager(*_):
        return types.ElicitResult(action="accept", content={"decision": "approve"})

    async with (
        httpx2.AsyncClient(
            headers={"Authorization": site.agent.headers["Authorization"]}, trust_env=False, timeout=60
        ) as http,
        Client(
            streamable_http_client(f"{site.url}/mcp", http_client=http), mode=mode, elicitation_callback=eager
        ) as client,
    ):

        async def call(tool, **arguments):
            return (await client.call_tool(tool, {"run_id": "r", **arguments})).structured_content

        ok(await call("start_run", objective="x"))
        assert (await call("request_approval", question="May I?"))["request_status"] == "pending"
        hook, _ = [
            (await call("register_waiter", operation=name, condition=SIGNAL, on_wake="go"))["webhook_url"]
            for name in ("one", "two")
        ]
        assert (
            site.nobody.get("/api/runs", headers={"Authorization": f"Bearer {hook.rpartition('/')[2]}"}).status_code
            == 401
        )
        assert [site.nobody.post(url).status_code for url in (hook + "x", hook, hook)] == [401, 200, 200]
        assert [each["operation"] for each in ok(await call("resume_run"))["fired"]] == ["one"]
        ok(await call("register_waiter", operation="one", condition=SIGNAL, on_wake="go"))
        assert site.nobody.post(hook).status_code == 404


def test_configured_roots_keep_an_agent_from_runs_outside_them(world, site):
    launch(site, workspace=".")
    world.configure(http={"roots": [str(world.user_home)]})
    assert {
        site.agent.post(f"/api/runs/r/{action}", json=body).status_code
        for action, body in (("park", parking()), ("resume", {}))
    } == {403}


def test_a_server_on_every_address_still_checks_the_host(world):
    url = world.serve_http("0.0.0.0").replace("0.0.0.0", "127.0.0.1")
    answers = [
        httpx2.get(f"{url}/health", headers=each, trust_env=False).status_code
        for each in ({}, {"Host": "other.example"}, {"Origin": "null"})
    ]
    assert answers == [200, 403, 403]


def test_only_an_operator_answers_a_question(world, site):
    request_id = world.started().call("ask_person", question="Which host?")["request_id"]
    assert site.agent.post(f"/api/requests/{request_id}", json={"answer": "db1"}).status_code == 403
    assert site.operator.post(f"/api/requests/{request_id}", json={}).json()["code"] == "invalid_input"
    site.operator.post(f"/api/requests/{request_id}", json={"answer": "db2"}).raise_for_status()
    assert world.run().requests[request_id].answer == "db2"


def test_a_signal_from_a_page_that_showed_an_earlier_attempt_does_nothing(world, site):
    launch(site)
    refusal = site.operator.post("/api/runs/r/signal", json={"name": "go", "attempt": 2}).json()
    assert refusal["code"] == "wrong_state" and not world.run().signals
