"""Headless Chromium on the inbox."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import SAFEPARK

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def chromium(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def tabs(world, chromium):
    """Opens tabs of one browser. No page may have a script error, or ask any other machine for anything."""
    context = chromium.new_context(ignore_https_errors=True, timezone_id="Asia/Tokyo", locale="en-GB")
    complaints, requests = [], []
    context.on("weberror", lambda error: complaints.append(error.error))
    context.on("request", lambda request: requests.append(request.url))
    yield context
    context.close()
    assert complaints == [] and all(re.search(r"://(127\.0\.0\.1|localhost):", url) for url in requests)


@pytest.fixture
def page(world, tabs):
    """Signed in, on the first page."""
    page = tabs.new_page()
    page.link = serve_inbox(world)[1]
    page.base = page.link.partition("/login")[0]
    page.goto(page.link)
    return page


def serve_inbox(world, port=0):
    server = world.spawn([SAFEPARK, "inbox", "--port", port])
    return server, server.stdout.readline().strip()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def sign_in(page, operator):
    page.get_by_label("Operator token").fill(operator.secret), press(page, "Sign in")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()
