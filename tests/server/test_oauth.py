"""A remote client signs in by OAuth, and an operator consents in headless Chromium."""

import base64
import hashlib
from queue import Queue
from urllib.parse import parse_qsl, urlsplit

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata
from playwright.sync_api import expect

from browser import press, sign_in
from harness import ok, refused
from safepark.store.clients import MOST_UNKNOWN
from team import Member, Site, behind_nginx

pytestmark = [pytest.mark.no_watcher, pytest.mark.slow]
REDIRECT = "http://127.0.0.1:33418/"
VERIFIER = "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")


@pytest.fixture
def site(world):
    return Site(world)


def query_of(address):
    return dict(parse_qsl(urlsplit(address).query))


class Asker:
    """This is a client that takes each step by hand."""

    def __init__(self, site, **metadata):
        self.site, self.http = site, site.nobody().http
        metadata = {
            "client_name": "Editor",
            "redirect_uris": [REDIRECT],
            "token_endpoint_auth_method": "none",
        } | metadata
        self.registered = self.http.post("/register", json=metadata)
        self.id = self.registered.json().get("client_id")

    def authorize(self, **changes):
        asked = {"client_id": self.id, "redirect_uri": REDIRECT, "response_type": "code", "state": "s"}
        return self.http.get("/authorize", params=asked | {"code_challenge": CHALLENGE} | changes)

    def consent(self, address=None, **form):
        browser = self.site.nobody().http
        key = browser.post("/login", data={"token": self.site.operator().secret}).headers["location"].partition("=")[2]
        form = {"csrf": key, "decision": "approve", "name": "editor"} | form
        return browser.post(address or self.authorize().headers["location"], data=form)

    def token(self, grant, **form):
        return self.http.post("/token", data={"grant_type": grant, "client_id": self.id} | form).json()

    def exchange(self, code=None, **changes):
        code = code or query_of(self.consent().json()["leave_for"])["code"]
        return self.token(
            "authorization_code", code=code, redirect_uri=REDIRECT, **{"code_verifier": VERIFIER} | changes
        )


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.parametrize("is_under_a_path", [False, True])
def test_the_sdks_client_signs_in_through_the_consent_page(world, site, tabs, program, is_under_a_path):
    address = behind_nginx(site, program("nginx"), is_plain=True) if is_under_a_path else site.url
    page, asked, answers = tabs.new_page(), Queue(), Queue()

    async def show(url):
        asked.put(url)

    async def hear():
        return AuthorizationCodeResult(**await anyio.to_thread.run_sync(lambda: answers.get(timeout=60)))

    async def work(_):
        metadata = OAuthClientMetadata(client_name="<b>Editor</b>" + "W" * 80, redirect_uris=[REDIRECT])
        auth = OAuthClientProvider(f"{address}/mcp", metadata, Storage(), show, hear)
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{address}/mcp", http_client=http)) as client,
        ):
            return (await client.call_tool("start_run", {"run_id": "r", "objective": "x"})).structured_content

    operator = site.operator()
    working = world.portal.start_task_soon(work, None)
    page.route(f"{REDIRECT}*", lambda route: route.fulfill(body="Back."))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(asked.get(timeout=60)), sign_in(page, operator)
    for words in ("<b>Editor</b>", REDIRECT):
        expect(page.locator(".consent")).to_contain_text(words)
    assert page.evaluate("[document.documentElement.scrollWidth, document.styleSheets[0].cssRules.length > 0]") == [
        360,
        True,
    ]
    page.get_by_label("The agent's name").fill("editor"), page.get_by_label("Its folders").fill("/no/such/folder")
    press(page, "Let it in")
    expect(page.locator("#problem")).to_contain_text("is not a folder")
    page.get_by_label("Its folders").fill(str(world.workspace)), press(page, "Let it in")
    page.wait_for_url(f"{REDIRECT}*"), answers.put(query_of(page.url))
    assert ok(working.result(60)) and world.run().agent == "editor"
    (row,) = [line for line in world.cli("token", "--list").stdout.splitlines() if " agent " in line]
    assert "let in by on call" in row and f"only in {world.workspace}" in row


def test_a_code_and_a_refresh_token_are_good_once_and_a_revocation_ends_all(either):
    site = Site(either)
    asker, other = Asker(site), Asker(site)
    code = query_of(asker.consent().json()["leave_for"])["code"]
    assert (asker.exchange(code, code_verifier="w" * 50)["error"], other.exchange(code)["error"]) == (
        "invalid_grant",
    ) * 2
    first = asker.exchange(code)
    assert asker.exchange(code)["error"] == "invalid_grant" and first["expires_in"] == 3600
    ok(Member(site, first["access_token"]).call("start_run", run_id="r", objective="x"))
    either.do(lambda engine: engine.database.write("UPDATE tokens SET expires_at = 1 WHERE role = 'access'"))
    assert (
        site.nobody().http.get("/api/runs", headers={"Authorization": f"Bearer {first['access_token']}"}).status_code
        == 401
    )

    assert other.token("refresh_token", refresh_token=first["refresh_token"])["error"] == "invalid_grant"
    second = asker.token("refresh_token", refresh_token=first["refresh_token"])
    assert asker.token("refresh_token", refresh_token=first["refresh_token"])["error"] == "invalid_grant"
    agent = Member(site, second["access_token"])
    ok(agent.call("record_progress", run_id="r", note="on"))
    refused(Member(site, second["refresh_token"]).call("list_runs"), "unauthorised")
    either.cli("token", "--revoke", "editor")
    refused(agent.call("list_runs"), "unauthorised")
    assert asker.token("refresh_token", refresh_token=second["refresh_token"])["error"] == "invalid_grant"
    assert "revoked" in either.show()["needs"][0]["what"]


def test_its_token_is_an_agents_and_for_this_address_alone(world, site):
    asker = Asker(site)
    tokens = asker.exchange()
    agent, consent_page = Member(site, tokens["access_token"]), asker.authorize().headers["location"]
    ok(agent.call("start_run", run_id="r", objective="x"))
    assert {agent.http.post(path).status_code for path in ("/api/runs/r/abort", consent_page)} == {403}
    assert agent.http.post("/login", data={"token": agent.secret}).status_code == 401
    assert not any(each.encode() in world.stored_bytes() for each in (agent.secret, tokens["refresh_token"]))
    refused(agent.at(Site(world)).call("list_runs"), "unauthorised")
    assert (
        query_of(asker.authorize(resource="https://other.invalid/mcp").headers["location"])["error"] == "invalid_target"
    )
    asker.http.post("/revoke", data={"client_id": asker.id, "token": agent.secret}).raise_for_status()
    assert "editor" not in world.cli("token", "--list").stdout


def test_only_an_operators_own_press_consents_and_only_to_a_registered_redirect(site):
    asker = Asker(site)
    address = asker.authorize().headers["location"]
    assert (asker.http.post(address).status_code, asker.consent(csrf="guess").status_code) == (401, 403)
    assert asker.consent(name=" ").status_code == 400
    assert query_of(asker.consent(decision="deny").json()["leave_for"]) == {"error": "access_denied", "state": "s"}
    assert asker.consent(address.replace("127.0.0.1%3A33418", "other.invalid")).status_code == 404
    assert asker.authorize(redirect_uri=f"{REDIRECT}other").status_code == 400
    assert "/consent?" in asker.authorize(redirect_uri="http://127.0.0.1:5000/", scope="any").headers["location"]
    for changes in ({"code_challenge": ""}, {"code_challenge_method": "plain"}, {"state": "s" * 3000}):
        assert query_of(asker.authorize(**changes).headers["location"])["error"] == "invalid_request"


def test_what_a_stranger_can_register_is_capped_and_a_client_that_was_let_in_stays(world, site):
    for uri in ("javascript:alert(1)", "http://other.invalid/", "https://other.invalid/#x"):
        assert Asker(site, redirect_uris=[uri]).registered.json()["error"] == "invalid_redirect_uri"
    assert Asker(site, client_name="x" * 5000).registered.status_code == 400
    known, oldest = Asker(site), Asker(site, redirect_uris=["cursor://anysphere.cursor-mcp/oauth/callback"])
    known.consent()
    statuses = [
        known.http.post("/register", json={"redirect_uris": [REDIRECT]}).status_code for _ in range(MOST_UNKNOWN)
    ]
    assert statuses == [201] * (MOST_UNKNOWN - 1) + [400]
    world.do(lambda engine: engine.database.write("UPDATE clients SET registered_at = registered_at - 601"))
    assert Asker(site).id and "not found" in oldest.authorize().text and "access_token" in known.exchange()


def test_a_client_finds_the_metadata_from_any_origin_but_only_where_oauth_is_safe(world, site):
    stranger = site.nobody().http
    where = stranger.post("/mcp").headers["www-authenticate"].partition('resource_metadata="')[2].rstrip('"')
    found = stranger.get(where, headers={"Origin": "http://localhost:6274"})
    assert found.headers["access-control-allow-origin"] == "*"
    assert (found.json()["resource"], found.json()["authorization_servers"]) == (f"{site.url}/mcp", [site.url])
    world.configure(http={"public_url": "https://team.invalid/safepark"})
    metadata = stranger.get("/.well-known/oauth-authorization-server/safepark").json()
    assert (metadata["issuer"], metadata["code_challenge_methods_supported"]) == (
        "https://team.invalid/safepark",
        ["S256"],
    )
    world.configure(http={"public_url": "http://team.invalid"})
    assert "metadata" not in stranger.post("/mcp").headers["www-authenticate"]
    assert "https" in stranger.post("/register", json={}).json()["message"]
