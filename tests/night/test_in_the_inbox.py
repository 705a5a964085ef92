"""The morning after a night, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from browser import press
from harness import DECISION, parking
from lists import BRANCH, FIX, feature
from stand_in import StandIn

pytestmark = pytest.mark.slow
HOSTILE = '`<img src=x onerror="document.title=1">` ' + "W" * 200


def test_it_is_one_screen_on_which_a_task_is_answered_and_seen_to_land(todo, world, page):
    asks = [("ask_person", {"question": "Up or down?", "choices": ["up", "down"]}), ("park_run", parking(DECISION))]
    StandIn(world, tasks={1: [[("shell", FIX), ("say", "Done.", 10_000)]], 2: [asks, [("shell", feature("one"))]]})
    todo.of("Fix add", HOSTILE).night(status=75)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/runs/n-1", "/runs/n-2", "/", "/runs/n"):
        page.goto(page.base + path)
        assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 360)
    expect(page.locator(".tasks > li > .badge")).to_have_text(["parked", "proven"])
    for fact in ("1 test fixed", "2 files changed (+2 -2)", "$0.15"):
        expect(page.locator("#task-n-1")).to_contain_text(fact)
    expect(page.locator(".to-copy code")).to_have_text(f"git merge {BRANCH}")
    press(page, "up")
    expect(page.locator(".tasks > li > .badge")).to_have_text(["proven", "proven"], timeout=120_000)
    expect(page.get_by_role("button", name="Add a task")).to_be_visible()
