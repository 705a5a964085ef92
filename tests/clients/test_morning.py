"""From a real client's night to the morning: a notification, one tap, the wake and the report."""

import json

import pytest
from playwright.sync_api import expect

from browser import press, serve_inbox
from harness import ASKING, DECISION, parking, until
from night import START, Night, the_rest
from real_clients import CLIENTS
from web_service import Service

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("client", CLIENTS)]


def test_one_tap_wakes_it_and_the_report_holds_its_summary_to_the_evidence(world, tabs, client):
    night, ntfy = Night(world, client), Service(world.cleanup)
    ntfy.pages["*"] = (200, {})
    notify = {"urls": [ntfy.url.replace("http", "ntfy") + "/night?mode=private"], "finishes": True}
    gates = {"tests": {"command": ["grep", "whole", "a"]}}
    world.configure(notify=notify, gates=gates, wake={"conversation": True, "permissions": "same"})
    sign_in = serve_inbox(world)[1]
    seal = ("seal_artifact", {"run_id": "r", "path": ".", "gate": {"name": "tests"}})
    night.ended(night.start(START, ("shell", "echo half > a"), seal, ("park_run", parking(DECISION, **ASKING))))
    asked = json.loads(until(lambda: ntfy.requests)[0].body)
    assert asked["title"] == "r needs you in project on main"

    resume, work, _ = the_rest()
    finish = {"run_id": "r", "outcome": "succeeded", "summary": "The tests pass. Everything is committed."}
    night.model.script = [resume, work, seal, ("finish_run", finish)]
    page = tabs.new_page()
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(asked["message"].splitlines()[-1])
    page.get_by_label("Operator token").fill(sign_in), press(page, "Sign in"), press(page, "Approve")
    assert night.is_done().verdict == "proven"
    expect(page.locator(".verdict")).to_contain_text("It is proven")
    expect(page.locator(".diff .add")).to_have_text("+whole")
    told = world.cli("report", "r").stdout
    for fact in ("but there is no new commit", "tests: failed earlier", "| whole", "May I deploy?: approved"):
        assert fact in told
    until(lambda: len(ntfy.requests) == 2)
    assert json.loads(ntfy.requests[1].body)["title"].startswith("r is done")
