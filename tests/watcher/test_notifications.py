"""Each request, failure and stuck run is announced once."""

import json
import os
import re

import pytest

from harness import PERSON, ok, parking
from safepark.control.operate import abort_run
from safepark.upkeep.audit import verify_log
from web_service import Service, certified

HOSTILE = "<!channel> <@U1> @everyone <at>x</at> <https://e.example|ok> [a](b) *b* _i_ ~s~ `c` ||x|| e.example &lt;"


@pytest.fixture
def service(world):
    service = Service(world.cleanup)
    service.pages["*"] = (200, {})
    service.told = lambda path="/": (
        world.later(seconds=2) or [json.loads(each.body) for each in service.requests if each.path == path]
    )
    world.configure(notify={"webhook": service.url})
    return service


def test_each_request_is_announced_once_whatever_its_wording(world, service):
    agent = world.started()
    first = agent.call("request_approval", run_id="r", question="Deploy?", action={"to": "a"})["request_id"]
    assert len(service.told()) == 1
    second = agent.call("request_approval", run_id="r", question="Deploy?", action={"to": "b"})["request_id"]
    ok(agent.call("ask_person", question="Which?"))
    assert len(service.told()) == 3
    world.decide(first), ok(agent.call("withdraw_request", request_id=second))
    ok(agent.call("record_progress", run_id="r", note="on"))
    assert len(service.told()) == 3
    again = agent.call("request_approval", run_id="r", question="Deploy?", action={"to": "b"})["request_id"]
    assert [
        f"safepark approve {again} http://127.0.0.1:7275/runs/r" in each["text"] for each in service.told()[3:]
    ] == [True]
    assert world.do(verify_log).problems == []


@pytest.mark.slow
@pytest.mark.parametrize("finishes", [False, True])
def test_endings_are_announced_and_finishes_only_if_asked_for(world, service, finishes):
    world.configure(notify={"webhook": service.url, "finishes": finishes})
    for outcome in ("succeeded", "failed", "timed_out"):
        ok(world.started(outcome).call("finish_run", run_id=outcome, outcome=outcome, summary="so"))
    ok(world.started("final").call("park_run", **parking(run_id="final", restart={"final": True, "reason": "no way"})))
    ok(world.started("stuck").call("park_run", **parking(run_id="stuck")))
    world.started("aborted"), world.do(abort_run, "aborted", PERSON)
    service.told(), world.cli("dismiss", "failed"), world.later(hours=1)
    expected = {"failed": "failure", "timed_out": "failure", "final": "failure", "stuck": "stuck"}
    expected |= {"succeeded": "finish"} if finishes else {}
    assert sorted((each["run_id"], each["kind"]) for each in service.told()) == sorted(expected.items())


def test_a_request_that_outlives_its_run_is_announced_once_and_so_is_the_finish(world, service):
    world.configure(
        notify={"webhook": service.url, "finishes": True}, gates={"t": {"command": ["true"], "protect": ["a"]}}
    )
    world.write({"a": "1"})
    agent = world.started()
    world.write({"a": "2"})
    request_id = agent.call("seal_artifact", path=".", gate="t")["request_id"]
    service.told(), ok(agent.call("finish_run", run_id="r", outcome="succeeded", summary="so"))
    service.told(), world.decide(request_id)
    assert [each["kind"] for each in service.told()] == ["request", "finish"]


def test_a_channel_that_fails_is_tried_again_and_the_others_hear_nothing_twice(world, service):
    address = service.url.removeprefix("http://")
    world.configure(notify={"webhook": f"{service.url}/hook", "urls": [f"json://{address}/secret-path"]})
    service.pages["/secret-path"] = (503, {})
    ok(world.started().call("request_approval", run_id="r", question="May I?"))
    world.later(seconds=2), world.later(seconds=11)
    service.pages["/secret-path"] = (200, {})
    world.later(minutes=1), world.later(hours=1)
    assert (len(service.told("/hook")), len(service.told("/secret-path"))) == (1, 3)
    assert b"secret-path" not in world.stored_bytes()


def test_an_agents_text_cannot_mention_link_or_format(world, service):
    address = service.url.removeprefix("http://")
    notify = {"webhook": f"{service.url}/hook", "urls": [f"ntfy://{address}/night?mode=private"]}
    world.configure(notify=notify, http={"public_url": "https://inbox.example/p/"})
    world.commit({"a": "1"}), world.git("checkout", "-b", "@everyone")
    agent = world.agent()
    ok(agent.call("start_run", run_id="e.example", objective=HOSTILE))
    ok(
        agent.call(
            "park_run",
            **parking({"kind": "signal", "target": "<!here>"}, blocker={"cause": "plan", "summary": HOSTILE}),
        )
    )
    (hook,), (ntfy,) = service.told("/hook"), service.told("/")
    link = "https://inbox.example/p/runs/e.example"
    assert (ntfy["topic"], ntfy["message"].splitlines()[-1], hook["url"]) == ("night", link, link)
    for text in (hook["text"], ntfy["title"], ntfy["message"]):
        assert "everyone" in text
        assert not re.search(r"[<>@*~`|\[]|\b_|_\b|://|\.example|&lt;", text.replace(link, ""))


def test_teams_gets_a_link_that_can_be_tapped(world):
    tls, os.environ["REQUESTS_CA_BUNDLE"] = certified(world.folder)
    teams = Service(world.cleanup, tls)
    teams.pages["*"] = (202, {})
    world.configure(notify={"urls": [teams.url.replace("https", "workflows") + "/workflow/signature"]})
    ok(world.started().call("ask_person", question="Which?"))
    world.later(seconds=2)
    (card,) = json.loads(teams.requests[0].body)["attachments"]
    assert card["content"]["body"][-1]["text"].endswith("](http://127.0.0.1:7275/runs/r)")


@pytest.mark.slow
def test_doctor_sends_a_test_and_names_the_channel_that_fails(world, service):
    address = service.url.removeprefix("http://")
    world.configure(notify={"urls": [f"json://{address}/ok", "nosuch://hunter2"]})
    assert "FAULT notify.urls[1]" in world.cli("doctor", status=1).stdout and service.requests == []
    said = world.cli("doctor", "--notify", status=1)
    assert "ok    notify.urls[0]:json: a test was sent" in said.stdout and "hunter2" not in said.stdout + said.stderr
    assert len(service.told("/ok")) == 1
