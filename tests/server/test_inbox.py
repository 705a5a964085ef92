"""Deciding in the inbox, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from browser import press
from harness import ASKING, DECISION, PERSON, SIGNAL, ok, parking, until
from safepark.control.decide import decide_request
from safepark.control.operate import release_run
from stand_in import StandIn

pytestmark = pytest.mark.no_watcher
HOSTILE = '<img src=x onerror="document.title=1">' + "W" * 200


@pytest.mark.slow
def test_it_updates_live_and_decides_by_keyboard(world, page):
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    request_id = world.started().call("park_run", **parking(DECISION, **ASKING))["request_id"]
    page.get_by_label("Note for the agent").fill("after five")
    page.keyboard.press("Enter"), page.keyboard.type("or six")
    ok(world.started("w").call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    expect(page.locator("h1, h2.group")).to_have_text(["Needs you 1", "Waiting 1"])
    assert world.run().requests[request_id].status == "pending"
    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        page.keyboard.press(key)
    request = until(lambda: world.run().requests_with("approved"))[0]
    assert (request.note, request.decided_by.channel) == ("after five\nor six", "inbox")


@pytest.mark.slow
def test_the_keyboard_alone_reaches_a_run_and_aborts_it_after_a_confirmation(world, page):
    def choose(text):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText").startswith(text):
                return page.keyboard.press("Enter")
        pytest.fail(f"the keyboard does not reach {text}")

    world.started()
    expect(page.get_by_text("migrate billing")).to_be_visible()
    with page.expect_navigation():
        choose("migrate billing")
    choose("Other actions"), choose("Abort for good")
    expect(page.get_by_text("It cannot be undone")).to_be_visible()
    assert world.run().state == "active"
    choose("Yes, abort it")
    expect(page.get_by_text("It is aborted.", exact=True)).to_be_visible()
    expect(page.locator("#happened")).to_contain_text("via inbox")


@pytest.mark.slow
def test_signal_retry_and_dismiss_are_recorded_with_their_notes(world, page):
    def act(run_id, button, note):
        card = page.locator(f"#run-{run_id}")
        card.locator("[name=note]").fill(note)
        card.get_by_role("button", name=button).click()
        until(lambda: note in str(world.read("trace", run_id)))

    world.started().call("park_run", **parking())
    act("r", "Send go", "the certificate is new")
    crashes_once = "test -e ../once || { touch ../once; kill -9 $$; }"
    world.cli("run", "--id", "loop", "--restart-limit", "1", "--", "sh", "-c", crashes_once, status=75)
    act("loop", "Retry", "the disk has room now")
    until(lambda: world.run("loop").outcome == "succeeded")
    world.cli("run", "--id", "bad", "--", "false", status=1)
    act("bad", "Dismiss", "known")
    expect(page.locator("#group-finished #run-bad .badge")).to_have_text("failed")


@pytest.mark.slow
def test_a_question_is_answered_in_words_or_by_a_choice(world, page):
    agent = world.started()
    ok(agent.call("ask_person", question="Which host?"))
    page.get_by_label("Your answer").fill("db2")
    page.keyboard.press("Tab"), page.keyboard.press("Enter")
    until(lambda: world.run().requests_with("answered"))
    ok(agent.call("ask_person", question="Which slot?", choices=["blue", HOSTILE]))
    press(page, HOSTILE)
    until(lambda: not world.run().requests_with("pending"))
    assert [each.answer for each in world.run().requests.values()] == ["db2", HOSTILE]


@pytest.mark.slow
def test_a_request_shows_who_asks_and_when_it_lapses_in_the_readers_zone(world, page):
    world.started()
    ok(world.server().call("request_approval", run_id="r", question="May I?", expires="2040-01-02T03:04:00Z"))
    expect(page.locator(".ask")).to_contain_text("via mcp")
    expect(page.locator(".ask")).to_contain_text("2 Jan 2040, 12:04")


@pytest.mark.slow
@pytest.mark.parametrize("place", ["/", "/runs/r"])
@pytest.mark.parametrize("other_run", ["r", "other"])
def test_a_second_click_never_approves_another_request(world, page, place, other_run):
    agents = {run_id: world.started(run_id) for run_id in dict.fromkeys([other_run, "r"])}
    for run_id, question in ((other_run, "Drop the table?"), ("r", "Read the table?")):
        ok(agents[run_id].call("request_approval", run_id=run_id, question=question))
    page.goto(page.base + place)
    button = page.get_by_role("button", name="Approve").first
    box = button.bounding_box()
    button.dblclick()
    expect(page.locator(".ask .receipt")).to_contain_text("Approved")
    page.mouse.click(box["x"] + 10, box["y"] + 10)
    page.wait_for_timeout(300)
    assert sum(len(world.run(run_id).requests_with("approved")) for run_id in agents) == 1
    expect(page.locator("#problem")).to_be_empty()


@pytest.mark.slow
def test_a_stale_page_cannot_park_the_attempt_that_came_after(world, page):
    agent = world.started()
    writer = world.python("file = open('log', 'w')")
    assert agent.call("park_run", **parking())["code"] == "scene_not_clean"
    expect(page.get_by_role("button", name="Accept the scene")).to_be_visible()
    page.route("**/changes*", lambda route: route.abort())
    expect(page.locator("#live")).to_contain_text("Not live")
    world.do(release_run, "r", PERSON), ok(agent.call("resume_run"))
    press(page, "Accept the scene and park")
    expect(page.locator("#problem")).to_contain_text("has gone on since")
    assert (world.run().state, writer.poll()) == ("active", None)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["/", "/runs/r"])
def test_a_colleagues_denial_says_who_decided_and_what_follows_and_keeps_your_note(world, page, place):
    request_id = world.started().call("park_run", **parking(DECISION, **ASKING))["request_id"]
    page.goto(page.base + place)
    page.get_by_label("Note for the agent").fill("only after 18h")
    world.do(decide_request, request_id, "denied", PERSON, "not on a Friday")
    for told in ("Denied", "by operator via test", "not on a Friday", "must find another way"):
        expect(page.locator(f"#{request_id}")).to_contain_text(told)
    expect(page.locator("#unsent")).to_contain_text("only after 18h")
    expect(page.locator("main")).not_to_contain_text("(failed)")


@pytest.mark.slow
def test_a_lost_race_says_who_won(world, page):
    request_id = world.started().call("request_approval", run_id="r", question="May I?")["request_id"]
    page.get_by_label("Note for the agent").fill("mine")
    page.route("**/changes*", lambda route: route.abort())
    expect(page.locator("#live")).to_contain_text("Not live")
    world.decide(request_id, "denied")
    press(page, "Approve")
    expect(page.locator("#problem")).to_contain_text("already denied by operator")
    expect(page.locator("#unsent")).to_contain_text("mine")


def test_a_form_that_is_sent_twice_is_no_error(world, page):
    request_id = world.started().call("request_approval", run_id="r", question="May I?")["request_id"]
    form = {"csrf": page.evaluate("localStorage.getItem('key')"), "request_id": request_id, "decision": "approve"}

    def send(**changes):
        return page.request.post(f"{page.base}/runs/r/decide", form=form | changes, max_redirects=0).status

    assert [send(), send(), send(decision="deny")] == [303, 303, 409]


@pytest.mark.slow
def test_each_dead_end_is_a_page_with_a_way_on(world, page):
    request_id = world.started().call("request_approval", run_id="r", question="May I?")["request_id"]
    for path in ("/runs/unknown", "/nothing", "/runs/r/events/999", "/runs/r/files?path=x", "/?since=never"):
        assert page.goto(page.base + path).status in (400, 404)
        expect(page.get_by_role("link", name="Go to the inbox")).to_be_visible()
    page.goto(f"{page.base}/runs/r/abort")
    assert (page.url, world.run().state) == (f"{page.base}/runs/r", "active")

    page.evaluate("localStorage.clear()")
    press(page, "Approve")
    expect(page.locator("#problem")).to_contain_text("Nothing was done")
    page.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Operator token").fill(world.cli("inbox", "--link").stdout)
    press(page, "Sign in"), press(page, "Approve")
    until(lambda: world.run().requests[request_id].status == "approved")


@pytest.mark.slow
def test_the_link_signs_in_once(page, chromium):
    stranger = chromium.new_page()
    assert stranger.goto(page.link).status == 401
    expect(stranger.get_by_label("Operator token")).to_be_visible()
    stranger.close()


@pytest.mark.slow
def test_several_needs_of_one_kind_and_a_chosen_filter_survive_updates(world, page):
    world.configure(gates={"tests": {"command": ["true"]}})
    seals = [{"kind": "seal", "target": name, "gate": "tests"} for name in "abc"]
    agent = world.started()
    ok(world.agent().call("start_run", run_id="later", objective="y", workspace=str(world.user_home / "..")))
    page.goto(f"{page.base}/?repository={world.workspace}")
    ok(agent.call("park_run", **parking(*seals)))
    expect(page.locator(".ask")).to_have_count(3)
    world.started("new")
    expect(page.locator("#run-new")).to_be_visible()
    expect(page.get_by_label("Repository")).to_have_value(str(world.workspace))


@pytest.mark.slow
def test_typing_goes_on_while_the_run_does_and_a_slow_action_holds_up_no_other(world, page):
    world.configure(quiet_seconds=600)
    agent = world.started()
    ok(agent.call("request_approval", run_id="r", question="May I?"))
    page.goto(f"{page.base}/runs/r")
    page.get_by_text("Other actions").click(), page.get_by_label("Reason for parking").fill("a free")
    ok(agent.call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    expect(page.locator(".verdict")).to_have_text("It is waiting.")
    page.keyboard.type("ze"), press(page, "Park it"), press(page, "Approve")
    until(lambda: world.run().requests_with("approved") and world.run().park)
    assert world.run().park.recovery.blocker.summary == "a freeze"


@pytest.mark.slow
def test_a_message_a_higher_cap_and_a_request_for_changes(world, page):
    agent = StandIn(world, [("say", HOSTILE, 100_000), ("hang",)], [], [])
    world.cli("run", "--id", "r", "--until-done", "--max-cost", "1", "--", "claude", "-p", "go", status=75)
    expect(page.locator("#run-r .facts")).to_contain_text("$1.50 for 100,000 tokens, at list price")
    page.goto(f"{page.base}/runs/r")
    expect(page.locator("#last-words")).to_have_text(HOSTILE)
    page.get_by_label("A message for the agent").fill(HOSTILE), press(page, "Send")
    expect(page.locator("#messages .badge")).to_have_text("not delivered")
    page.get_by_label("The new cap for the whole run").fill("4"), press(page, "Go on, up to")
    expect(page.locator("#messages .badge")).to_have_text("delivered")
    page.get_by_label("What should change?").fill("Shorter."), press(page, "Ask for changes")
    expect(page.get_by_role("link", name="r.2")).to_be_visible()
    assert "Shorter." in " ".join(until(lambda: agent.launches[2:])[0]["arguments"])
    assert (world.run().loop.max_cost, world.run("r.2").loop.max_cost) == (4, 2.5)


@pytest.mark.slow
def test_lines_are_shown_as_written_and_an_answer_that_is_too_long_is_refused_and_kept(world, page):
    agent, script = world.started(), "set -e\nrm -r build"
    ok(agent.call("request_approval", run_id="r", question="Run this?\n- as root", action={"script": script}))
    ok(agent.call("ask_person", question="What may go?"))
    assert page.locator(".what").first.inner_text() == "Run this?\n- as root"
    assert "| set -e\n    | rm -r build" in page.locator(".ask pre").inner_text()
    long = "All of it,\n" * 205 + "but never delete"
    page.get_by_label("Your answer").fill(long), press(page, "Answer")
    expect(page.locator("#problem")).to_contain_text("2000 characters at most")
    expect(page.get_by_label("Your answer")).to_have_value(long)
    page.get_by_label("Your answer").fill(long[-100:]), press(page, "Answer")
    assert until(lambda: world.run().requests_with("answered"))[0].answer == long[-100:].strip()
    press(page, "Close")
    expect(page.locator("#problem")).to_be_empty()


@pytest.mark.slow
def test_each_wait_has_its_action_and_each_action_its_confirmation(world, page):
    world.started("parent")
    child = world.agent()
    ok(child.call("start_run", run_id="r", objective="y", parent="parent")), ok(child.call("park_run", **parking()))
    ok(world.started("w", False).call("register_waiter", operation="the deploy", condition=SIGNAL, on_wake="merge"))
    expect(page.locator("#run-parent").get_by_role("link", name="r", exact=True)).to_be_visible()
    expect(page.locator("#run-w")).to_contain_text("the deploy")
    for run_id in ("w", "r"):
        page.locator(f"#run-{run_id}").get_by_role("button", name="Send go").click()
    expect(page.locator("#done p")).to_have_count(2)
    expect(page.locator("#run-r .to-copy")).to_contain_text("resume_run with run_id r")
    assert "Nothing" in world.cli("signal", "parent", "og").stdout
