"""The inbox in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import ASKING, DECISION, SAFEPARK, SIGNAL, ok, parking, until

HOSTILE = '<img src=x onerror="document.title=1">' + "W" * 200
expect.set_options(timeout=30_000)


@pytest.fixture
def page(world, program):
    chromium = program("chromium")
    link = world.spawn([SAFEPARK, "inbox"]).stdout.readline().strip()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        complaints, requests = [], []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(link)
        page.link = link
        yield page
        assert complaints == [] and all(url.startswith(link.partition("/login")[0]) for url in requests)


def test_it_updates_live_and_decides_by_keyboard(world, page):
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    request_id = world.started().call("park_run", **parking(DECISION, **ASKING))["request_id"]
    page.get_by_label("Note for the agent").fill("after five")
    page.keyboard.press("Enter")
    ok(world.started("w").call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    expect(page.locator("h1, h2.group")).to_have_text(["Needs you 1", "Waiting 1"])
    assert world.run().requests[request_id].status == "pending"
    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        page.keyboard.press(key)
    request = until(lambda: world.run().requests_with("approved"))[0]
    assert (request.note, request.decided_by.channel) == ("after five", "inbox")


def test_deny_signal_retry_and_abort_are_recorded(world, page):
    world.started("asks").call("park_run", **parking(DECISION, **ASKING))
    page.get_by_role("button", name="Deny").click()
    until(lambda: world.run("asks").requests_with("denied"))
    world.started().call("park_run", **parking())
    page.get_by_role("button", name="Send go").click()
    until(lambda: world.run().ready)
    world.cli(
        "run",
        "--id",
        "loop",
        "--restart-limit",
        "1",
        "--",
        "sh",
        "-c",
        "test -e ../once || { touch ../once; kill -9 $$; }",
        status=75,
    )
    page.get_by_role("button", name="Retry").click()
    until(lambda: world.run("loop").outcome == "succeeded")
    page.locator("#open-r").click()
    page.get_by_text("Other actions").click()
    page.get_by_role("button", name="Abort for good").click()
    expect(page.locator(".timeline li").first).to_contain_text("via inbox")
    assert world.run().outcome == "aborted"


def test_a_runs_page_keeps_text_as_text_at_phone_width(world, page):
    world.configure(gates={"tests": {"command": ["true"]}})
    world.commit({"a": "old\n"}), world.write({"a": HOSTILE})
    agent = world.agent()
    ok(agent.call("start_run", run_id="r", objective=HOSTILE))
    ok(agent.call("seal_artifact", path="a", gate="tests"))
    ok(agent.call("request_approval", run_id="r", question=HOSTILE, action={HOSTILE: HOSTILE}))
    ok(agent.call("park_run", **parking(account={"observed": [HOSTILE]})))
    page.set_viewport_size({"width": 360, "height": 700})
    for _ in range(2):
        expect(page.get_by_role("heading", name=HOSTILE[:30])).to_be_visible()
        assert page.locator("img").count() == 0
        assert page.locator("html").evaluate("each => each.scrollWidth") <= 360
        page.goto(page.link.partition("/login")[0] + "/runs/r")
    expect(page.locator(".record.observed h3")).to_contain_text(["Scene", "Seals"])
    expect(page.locator(".record.reported h3")).to_contain_text(["Blocker", "Recovery"])
    expect(page.locator(".diff .add")).to_have_text(f"+{HOSTILE}")


def test_the_link_signs_in_once(page):
    stranger = page.context.browser.new_page()
    assert stranger.goto(page.link).status == 401
    expect(stranger.get_by_label("Operator token")).to_be_visible()


def test_a_question_is_answered_in_words_or_by_a_choice(world, page):
    agent = world.started()
    ok(agent.call("ask_person", question="Which host?"))
    page.get_by_label("Your answer").fill("db2")
    page.keyboard.press("Enter")
    until(lambda: world.run().requests_with("answered"))
    ok(agent.call("ask_person", question="Which slot?", choices=["blue", HOSTILE]))
    page.get_by_role("button", name=HOSTILE).click()
    until(lambda: not world.run().requests_with("pending"))
    assert [each.answer for each in world.run().requests.values()] == ["db2", HOSTILE]
