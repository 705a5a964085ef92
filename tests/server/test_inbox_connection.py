"""The inbox from afar: many tabs, the manual's proxy, and a server or database that goes away."""

import json
import re
import subprocess

import httpx2
import pytest
from playwright.sync_api import expect

from browser import press, serve_inbox, sign_in
from database_server import free_port
from harness import ROOT, SAFEPARK, ok, until
from relay import Relay
from team import Site

pytestmark = pytest.mark.no_watcher


@pytest.mark.slow
def test_any_number_of_tabs_stay_live_and_can_decide(world, page, tabs):
    others = [tabs.new_page() for _ in range(8)]
    for each in others:
        each.goto(page.base)
    ok(world.started().call("request_approval", run_id="r", question="May I?"))
    for each in others:
        expect(each.get_by_text("May I?")).to_be_visible()
    press(others[-1], "Approve")
    expect(page.locator(".receipt")).to_contain_text("Approved")


def start_caddy(world, program, recipe, port, public):
    """The manual's own Caddyfile, with a certificate of Caddy's own making."""
    site = re.findall(r"```caddyfile\n(.*?)```", (ROOT / "docs/guides/phone.md").read_text(), re.DOTALL)[recipe]
    site = site.replace("night.example.com", f"https://127.0.0.1:{public}").replace(":7275", f":{port}")
    options = "{\nadmin off\nlocal_certs\nskip_install_trust\nauto_https disable_redirects\ndefault_bind 127.0.0.1\n}\n"
    world.write({"Caddyfile": options + site}, world.folder)
    world.spawn([program("caddy"), "run", "--config", world.folder / "Caddyfile"], stderr=subprocess.DEVNULL)

    def answers():
        try:
            return httpx2.get(f"https://127.0.0.1:{public}/", verify=False, trust_env=False)
        except httpx2.TransportError:
            return None

    until(answers)


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "prefix"), [(0, ""), (1, "/safepark")])
def test_from_a_notification_to_a_decision_through_a_tls_proxy(world, tabs, program, recipe, prefix):
    port, public = free_port(), free_port()
    base = f"https://127.0.0.1:{public}{prefix}"
    world.configure(http={"public_url": base}, notify={"command": ["sh", "-c", "cat > notice"]})
    server, _ = serve_inbox(world, port)
    start_caddy(world, program, recipe, port, public)
    request_id = world.started().call("request_approval", run_id="r", question="May I?")["request_id"]
    notice = world.home / "notice"
    until(lambda: world.later(seconds=2) or (notice.exists() and notice.read_text()))
    link = json.loads(notice.read_text())["url"]
    assert link == f"{base}/runs/r"

    page = tabs.new_page()
    page.goto(link)
    page.get_by_label("Operator token").fill(world.cli("token", "--role", "operator", "--name", "on call").stdout)
    press(page, "Sign in")
    expect(page).to_have_url(link)
    assert world.run().requests[request_id].status == "pending"
    assert [(each["secure"], each["path"]) for each in tabs.cookies()] == [(True, prefix or "/")]

    server.kill()
    expect(page.locator("#live")).to_contain_text("The server cannot be reached")
    serve_inbox(world, port)
    expect(page.locator("#live")).to_be_empty()
    press(page, "Approve")
    expect(page.locator("#needed .receipt")).to_contain_text("by on call")
    page.get_by_role("link", name="safepark").click()
    expect(page).to_have_url(f"{base}/")
    press(page, "Sign out")
    expect(page.get_by_label("Operator token")).to_be_visible()
    assert page.url in (f"{base}/login", f"{base}/")  # The page's own poll may be the first to hear of it.


@pytest.mark.slow
def test_a_one_time_link_leads_back_to_the_page_that_was_asked_for_and_nowhere_else(world, tabs):
    world.started()
    link = serve_inbox(world)[1]
    base, page = link.partition("/login")[0], tabs.new_page()
    page.goto(f"{base}/runs/r"), page.goto(link)
    expect(page).to_have_url(f"{base}/runs/r")
    for elsewhere in ("//example.invalid", "https://example.invalid/", "/runs/r/abort", "/\\example.invalid"):
        link = world.cli("inbox", "--link").stdout.strip()
        assert httpx2.get(f"{link}&next={elsewhere}", trust_env=False).headers["location"].startswith("/#key=")


def test_links_lead_to_where_the_inbox_will_be_next_time(world):
    port = free_port()
    server, _ = serve_inbox(world, port)
    server.kill(), server.wait()
    assert world.spawn([SAFEPARK, "inbox"]).stdout.readline().startswith(f"http://127.0.0.1:{port}/")
    assert f":{port}/" not in world.spawn([SAFEPARK, "inbox"]).stdout.readline()
    assert world.cli("inbox", "--link").stdout.startswith(f"http://127.0.0.1:{port}/")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "hang"])
def test_a_database_that_is_away_is_said_so_and_the_page_recovers(world, postgres, tabs, fault):
    relay = Relay(world.cleanup, postgres.port)
    world.configure(database_url=postgres.new_database().replace(str(postgres.port), str(relay.address[1])))
    link, page, late = serve_inbox(world)[1], tabs.new_page(), tabs.new_page()
    base = link.partition("/login")[0]
    page.goto(link)
    getattr(relay, fault)()
    expect(page.locator("#live")).to_contain_text("The database is not answering")
    assert late.goto(base).status == 503
    stranger = httpx2.get(f"{base}/", headers={"Authorization": "Bearer wrong"}, trust_env=False, timeout=60)
    assert stranger.status_code == 503 and str(relay.address[1]) not in stranger.text + late.content()
    relay.mend()
    world.started()
    for each in (page, late):
        expect(each.get_by_text("migrate billing")).to_be_visible()
        expect(each.locator("#live")).to_be_empty()


@pytest.mark.slow
def test_during_an_outage_a_press_says_so_a_sign_out_holds_and_a_sign_in_is_sent_once(world, postgres, tabs):
    relay = Relay(world.cleanup, postgres.port)
    world.configure(database_url=postgres.new_database().replace(str(postgres.port), str(relay.address[1])))
    ok(world.started().call("request_approval", run_id="r", question="May I?"))
    site, page, posts = Site(world), tabs.new_page(), []
    operator = site.operator()
    page.goto(site.url), sign_in(page, operator), page.get_by_label("Note for the agent").fill("Go.")
    (cookie,) = tabs.cookies()
    relay.cut()
    expect(page.locator("#live")).to_contain_text("Not live")
    press(page, "Approve")
    expect(page.locator("#problem")).to_contain_text("Nothing was recorded")
    expect(page.get_by_label("Note for the agent")).to_have_value("Go.")
    press(page, "Sign out")
    page.get_by_label("Operator token").fill(operator.secret)
    page.on("request", lambda request: posts.extend([request.url] * (request.method == "POST")))
    press(page, "Sign in")
    expect(page.locator("#problem")).to_contain_text("You are not signed in")
    relay.mend()
    until(lambda: httpx2.get(site.url, cookies={cookie["name"]: cookie["value"]}, trust_env=False).status_code == 401)
    assert (page.goto(site.url).status, len(posts), len(world.run().requests_with("pending"))) == (401, 1, 1)
