"""Reading the inbox: the overview, a run's page and its diff."""

import os
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from browser import press
from harness import ok, parking, until
from many_runs import add_runs
from sample_night import live_a_night

pytestmark = pytest.mark.no_watcher
HOSTILE = '<img src=x onerror="document.title=1">' + "W" * 200


@pytest.mark.slow
def test_the_overview_and_a_runs_page_tell_the_night_in_plain_words(world, page):
    live_a_night(world)
    page.reload()
    expect(page.locator(".group")).to_have_text(["Needs you 2", "Waiting 1", "Finished 2"])
    expect(page.locator("article .place")).to_have_count(5)
    expect(page.locator("#run-node-24")).to_contain_text("storefront on agent/node-24")
    expect(page.locator("#run-retry-webhooks .contradiction")).to_contain_text("All tests pass")
    page.locator("#open-tax-rounding").click()
    expect(page.locator("h2")).to_have_text(["What happened", "The evidence", "More"])
    widths = {each.get_attribute("class"): each.get_attribute("width") for each in page.locator(".bar rect").all()}
    assert [float(widths[each][:-1]) for each in ("waiting", "parked")] == pytest.approx([7.1, 42.9], abs=0.5)
    for run_id in ("orders-index", "retry-webhooks", ""):
        page.goto(f"{page.base}/runs/{run_id}" if run_id else page.base)
        page.evaluate("document.querySelectorAll('.fold').forEach((each) => (each.open = true))")
        text = page.locator("main").inner_text()
        assert [word for word in ("not_proven", "UTC", "0Z") if word in text] == []


@pytest.mark.slow
def test_counts_are_true_and_every_run_can_be_reached(world, page):
    world.do(add_runs, "done", 316, "succeeded"), world.do(add_runs, "bad", 206, "failed")
    page.reload()
    expect(page.locator(".group")).to_have_text(["Needs you 206", "Finished 316"])
    page.locator("#all-needs").click()
    seen = set()
    for number in range(1, 6):
        expect(page.get_by_text(f"Page {number} of 5")).to_be_visible()
        seen |= set(page.locator("article").evaluate_all("all => all.map((each) => each.id)"))
        if number < 5:
            page.get_by_role("link", name="Next").click()
    assert len(seen) == 206
    page.get_by_label("State").select_option("all")
    page.get_by_label("Search runs").fill("DONE-31 task")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("All runs 7")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stays_text_at_phone_width(world, page, scheme):
    world.configure(gates={"tests": {"command": ["echo", HOSTILE]}})
    world.commit({"a": "old\n"}), world.git("checkout", "-b", "b" * 200)
    agent = world.agent()
    ok(agent.call("start_run", run_id="r", objective=HOSTILE))
    world.write({"a": HOSTILE, f"{HOSTILE}.html": HOSTILE})
    ok(agent.call("seal_artifact", path="a", gate="tests"))
    ok(agent.call("request_approval", run_id="r", question=HOSTILE, action={HOSTILE: HOSTILE}))
    ok(agent.call("park_run", **parking(account={"observed": [HOSTILE]})))
    page.set_viewport_size({"width": 360, "height": 700}), page.emulate_media(color_scheme=scheme)
    for path in ("/", "/?q=" + "W" * 100, "/runs/r/files", "/runs/r/events/1", "/runs/r"):
        page.goto(page.base + path)
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 360)
    expect(page.locator(".diff .add")).to_have_text([f"+{HOSTILE}"] * 2)
    red = page.evaluate("getComputedStyle(document.body).backgroundColor").split("(")[1].split(",")[0]
    assert (int(red) < 50) is (scheme == "dark")


@pytest.mark.slow
@pytest.mark.parametrize("written", ["before the run", "by the run"])
def test_each_change_is_said_for_what_it_is(world, page, written):
    old = {"z.sql": "-- old\nSELECT 1;\n", "dos.txt": "a\n", "tool.sh": "x\n", "logo.png": "\0a", "large.txt": "a\n"}
    world.commit(old | {"package-lock.json": "".join(f'"a{n}": 1,\n' for n in range(6000))})
    agent = world.started() if written == "by the run" else None
    new = {"z.sql": "SELECT 2;\n", "dos.txt": "a\r\n", "logo.png": "\0b", "large.txt": "b\n" * 1_100_000}
    world.write(new | {"package-lock.json": "".join(f'"a{n}": 2,\n' for n in range(6000))})
    os.chmod(world.workspace / "tool.sh", 0o755)
    ok((agent or world.started()).call("park_run", **parking()))
    page.goto(f"{page.base}/runs/r")

    def file(name):
        return page.locator(".file", has=page.locator("summary", has_text=name))

    notes = {"dos.txt": "line endings", "tool.sh": "mode", "logo.png": "binary", "large.txt": "too large"}
    for name, note in notes.items():
        expect(file(name).locator("summary")).to_contain_text(note)
    expect(file("z.sql").locator(".cut")).to_have_text(["--- old", "-SELECT 1;"])
    expect(file("z.sql").locator(".add .keyword")).to_be_visible()
    expect(file("package-lock.json")).not_to_have_attribute("open", "")
    file("package-lock.json").locator("summary").click()
    page.get_by_role("link", name="Show its changed lines").click()
    expect(page.locator(".diff .add")).to_have_count(6000)


@pytest.mark.slow
def test_the_last_of_many_files_can_be_reached(world, page):
    world.commit({"a": "1"})
    agent = world.started()
    world.write({f"f{number:03}.txt": f"line {number}\n" for number in range(250)})
    ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="done"))
    page.goto(f"{page.base}/runs/r")
    page.get_by_role("link", name="The other 150 files").click()
    page.get_by_role("link", name="Last").click()
    expect(page.locator(".diff .add").last).to_have_text("+line 249")


@pytest.mark.slow
def test_a_seal_whose_file_was_edited_is_shown_broken(world, page):
    world.configure(gates={"tests": {"command": ["true"]}})
    world.write({"app.py": "1"})
    ok(world.started().call("seal_artifact", path=".", gate="tests"))
    world.write({"app.py": "2"})
    page.goto(f"{page.base}/runs/r")
    expect(page.locator(".gate .badge")).to_have_text("broken")
    expect(page.locator(".gate .contradiction")).to_contain_text("modified: app.py")
    expect(page.locator("main")).not_to_contain_text("passed gate")


@pytest.mark.slow
def test_what_was_approved_and_every_event_can_be_read_in_full(world, page):
    agent, action = world.started(), {"command": "./deploy " + "x" * 500 + " END"}
    request_id = agent.call("request_approval", run_id="r", question="Deploy?", action=action)["request_id"]
    world.decide(request_id)
    ok(agent.call("claim_action", run_id="r", request_id=request_id, action=action))
    ok(agent.call("record_progress", run_id="r", done=[request_id], note="long " * 2000 + "LAST"))
    page.goto(f"{page.base}/runs/r")
    expect(page.locator("#happened pre")).to_contain_text(action["command"])
    expect(page.locator("#happened")).to_contain_text("reports it done")
    page.get_by_text("Timeline").click(), page.locator(".timeline summary").first.click()
    page.get_by_role("link", name="Read it in full").click()
    expect(page.locator("pre")).to_contain_text("long LAST")


@pytest.mark.slow
def test_a_failure_that_is_dismissed_keeps_its_date_and_a_phrase_is_found(world, page):
    world.clock.shift = timedelta(days=-400)
    ok(world.started().call("finish_run", run_id="r", outcome="failed", summary="the disk is full"))
    page.reload(), press(page, "Dismiss")
    until(lambda: world.run().dismissed_by)
    page.goto(f"{page.base}/runs/r")
    expect(page.locator("main")).to_contain_text(str(world.clock.now().year))
    assert "migrate billing" not in world.cli("report").stdout
    for phrase, count in (('"disk is full"', 1), ('"full is disk"', 0)):
        page.goto(f"{page.base}/?q={phrase}")
        expect(page.locator("article")).to_have_count(count)
