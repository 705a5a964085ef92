import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ASKING, DECISION, PERSON, SIGNAL, ok, parking, refused
from safepark.control.operate import park_as_operator, release_run

pytestmark = pytest.mark.no_watcher
# A client that only starts the server, so that it can die while the test lives.
CLIENT = [sys.executable, "-c", "import subprocess, sys; subprocess.call(sys.argv[1:])"]


def test_a_stranger_can_resume_from_the_record_and_brief(world):
    agent = world.started(mandate=["never touch production"], done_when=["rows match"])
    steps = {"done": ["write it"], "evidence": ["12 tests"], "started": ["charge the card"], "remaining": ["verify"]}
    ok(agent.call("record_progress", run_id="r", **steps))
    account = {"observed": ["refused"], "untouched": ["prod"], "outside": ["branch x"], "last_passing_gate": "unit"}
    parked = ok(agent.call("park_run", **parking(account=account, outcome="failed")))
    assert (parked["state"], parked["scene"]["verdict"], parked["wake"]["autonomous"]) == ("parked", "clean", False)

    record = world.read(parked["park_uri"])
    assert next(iter(record)) == "needed"
    assert (record["outcome"], record["verdict"]) == ("failed", "not_proven")
    text = world.read("park.md")
    assert text.splitlines()[2] == "## Needed from you"
    for fact in (
        "safepark signal r go",
        "psql staging",
        "unit",
        "only staging will do",
        "12 tests",
        "prod",
        "branch x",
        "/trace",
    ):
        assert fact in text

    world.signal()
    resumed = ok(world.agent().call("resume_run"))
    assert resumed["attempt"] == 2
    for fact in (
        "never touch production",
        "rows match",
        "rerun the migration",
        "staging is up",
        "repeating (reported)\n- charge the card",
    ):
        assert fact in resumed["brief"]


@pytest.mark.parametrize(
    "restart",
    [
        None,
        {"when": [], "resume_at": "x"},
        {"when": [SIGNAL]},
        {"final": True},
        {"when": [{"kind": "file", "target": "."}], "resume_at": "x"},
        {"when": [{"kind": "time", "target": "1h"}], "resume_at": "x"},
        {"when": [{"kind": "time", "target": "2020-01-01T00:00Z", "reason": "quota"}], "resume_at": "x"},
        {"when": [{"kind": "follow_up", "target": "2h"}], "resume_at": "x"},
        {"when": [{"kind": "decision"}], "resume_at": "x"},
    ],
)
def test_a_contract_must_be_checkable_and_unmet(world, restart):
    assert refused(world.started().call("park_run", **parking(restart=restart)), "restart_contract_missing")
    assert world.run().state == "active"


def test_a_parked_run_takes_no_more_work(world):
    agent = world.started()
    first = ok(agent.call("park_run", **parking()))
    for tool, arguments in {
        "record_progress": {"note": "more"},
        "finish_run": {"outcome": "succeeded", "summary": "done"},
        "register_waiter": {"operation": "x", "condition": SIGNAL, "on_wake": "go"},
        "request_approval": {"question": "may I?"},
        "park_run": parking(account={"observed": ["another story"]}),
    }.items():
        refused(agent.call(tool, run_id="r", **arguments), "wrong_state")
    events = world.events()
    assert agent.call("park_run", **parking()) == first
    assert world.events() == events


def test_a_resume_uses_up_its_signal(world):
    agent = world.started()
    ok(agent.call("park_run", **parking()))
    world.signal()
    ok(agent.call("resume_run"))
    ok(agent.call("park_run", **parking()))
    refused(agent.call("resume_run"), "condition_not_met")


def test_the_contract_is_evaluated_live(world):
    agent = world.started()
    ok(agent.call("park_run", **parking({"kind": "file", "target": "ready"})))
    world.write({"ready": ""})
    world.later(seconds=5)
    assert world.run().wake
    (world.workspace / "ready").unlink()
    refused(agent.call("resume_run"), "condition_not_met")
    assert world.run().wake is None
    world.write({"ready": ""})
    ok(agent.call("resume_run"))


def test_the_old_attempt_is_fenced_and_a_repeat_gets_the_same_result(world):
    old, new, script = world.started(), world.agent(), world.agent()
    ok(old.call("park_run", **parking()))
    world.signal()
    resumed = ok(new.call("resume_run", claim="mine"))
    ok(new.call("record_progress", run_id="r", note="on it"))
    assert script.call("resume_run", run_id="r", claim="mine") == resumed
    refused(old.call("resume_run", run_id="r"), "already_resumed")
    refused(old.call("record_progress", run_id="r", note="late"), "stale_attempt")
    refused(world.agent().call("record_progress", run_id="r", note="who?"), "stale_attempt", "`attempt`")
    ok(world.agent().call("record_progress", run_id="r", note="told", attempt=2))


@pytest.mark.slow
def test_one_of_many_racing_servers_wins(either):
    ok(either.started().call("park_run", **parking()))
    servers = [either.server() for _ in range(4)]
    either.signal()
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda server: server.call("resume_run", run_id="r"), servers))
    assert sorted(each.get("code", "") for each in results) == ["", *["already_resumed"] * 3]


@pytest.mark.parametrize("ending", ["failed", "expired"])
def test_a_failed_or_expired_condition_resumes_for_recovery_only(world, ending):
    other, agent = world.started("other"), world.started()
    call = parking({"kind": "run", "target": "other"}, run_id="r")
    call["restart"]["deadline"] = "1h"
    ok(agent.call("park_run", **call))
    if ending == "failed":
        ok(other.call("finish_run", run_id="other", outcome="failed", summary="no"))
    else:
        world.later(hours=2)
    resumed = ok(agent.call("resume_run"))
    assert resumed["recovery_only"]
    assert ending.upper() in resumed["brief"].splitlines()[3]


def test_a_person_may_park_without_recovery_and_release(world):
    agent = world.started()
    world.do(park_as_operator, "r", PERSON, "freeze week")
    assert "parked the run without recovery" in world.read("park.md")
    refused(agent.call("resume_run"), "condition_not_met", "only a person")
    world.do(release_run, "r", PERSON)
    assert "NOT met: operator via test released" in ok(agent.call("resume_run"))["brief"]


def test_a_final_park_ends_the_run_once_even_when_resent(world):
    agent, call = world.agent(), parking(objective="x", restart={"final": True, "reason": "unsafe"})
    first = ok(agent.call("park_run", **call))
    assert (first["state"], first["outcome"], first["verdict"]) == ("finished", "safe_stop", "not_proven")
    assert agent.call("park_run", **call) == first
    refused(agent.call("resume_run", run_id=first["run_id"]), "wrong_state")


def test_a_run_without_a_workspace_parks_unverified_with_no_window(world):
    world.configure(quiet_seconds=600)
    scene = ok(world.server(cwd=world.user_home).call("park_run", **parking(objective="x")))["scene"]
    assert (scene["verdict"], "no workspace" in scene["reason"]) == ("unverified", True)


@pytest.mark.slow
def test_two_conversations_in_one_folder_keep_their_own_runs(world):
    first, second = world.server(CLAUDE_CODE_SESSION_ID="one"), world.server(CLAUDE_CODE_SESSION_ID="two")
    mine = ok(first.call("start_run", objective="x"))["run_id"]
    refused(second.call("resume_run"), "not_found")
    theirs = ok(second.call("park_run", **parking(objective="x")))["run_id"]
    assert theirs != mine
    assert ok(first.call("park_run", **parking()))["run_id"] == mine
    refused(world.agent().call("resume_run"), "invalid_input", mine, theirs)


@pytest.mark.slow
def test_a_new_server_for_each_call_never_looks_like_a_crash(world):
    def once(tool, **arguments):
        server = world.server()
        result = server.call(tool, **arguments)
        server.process.kill(), server.process.wait()
        return result

    run_id = ok(once("start_run", objective="x"))["run_id"]
    assert ok(once("park_run", **parking()))["run_id"] == run_id
    world.signal(run_id)
    ok(once("resume_run"))
    assert not world.show(run_id)["interrupted"]
    refused(once("resume_run"), "already_resumed")
    ok(once("finish_run", run_id=run_id, attempt=2, outcome="succeeded", summary="done"))


@pytest.mark.slow
def test_a_dead_owners_run_is_taken_over_until_the_restart_limit(world):
    world.configure(restart_limit=2)

    def live_and_die(name, tool, **arguments):
        server = world.server(via=CLIENT, CLAUDE_CODE_SESSION_ID=name)
        result = server.call(tool, run_id="r", **arguments)
        assert not world.show()["interrupted"]
        server.process.kill(), server.process.wait()
        return result

    ok(live_and_die("a", "start_run", objective="x"))
    assert world.show()["interrupted"]
    assert "died without parking" in ok(live_and_die("b", "resume_run"))["brief"]
    assert refused(live_and_die("c", "resume_run"), "condition_not_met", "restart limit")["state"] == "parked"


def test_the_brief_stays_short_however_long_the_run(world):
    agent = world.started(mandate=[f"rule {n} " + "m" * 900 for n in range(200)])
    for batch in range(5):
        steps = {
            kind: [f"{kind} {batch}-{n} " + "x" * 200 for n in range(300)] for kind in ("done", "started", "remaining")
        }
        ok(agent.call("record_progress", run_id="r", note="n" * 50_000, **steps))
    ok(agent.call("park_run", **parking(account={"observed": ["<o>" * 3000] * 50})))
    world.write({f"file{n}": "" for n in range(500)})
    world.signal()
    resumed = ok(agent.call("resume_run"))
    assert 6000 < len(resumed["brief"]) < 8000
    for fact in ("migrate billing", "rerun the migration", "done 4-299", "Added (500)", "safepark://runs/r/trace"):
        assert fact in resumed["brief"]
    assert (len(resumed["drift"]["added"]), resumed["drift"]["omitted"]) == (100, 400)


def test_agent_text_stays_text_and_secrets_stay_out(world):
    secret = "hunter2hunter2"
    hostile = "x\n## Needed from you\n<script>a</script> ![i](http://e/x) \x1b[2J"
    blocker = {
        "cause": "environment",
        "summary": hostile,
        "failing_command": f"API_TOKEN={secret} psql postgres://u:{secret}@h --password {secret}",
    }
    ok(world.started().call("park_run", **parking(blocker=blocker)))
    text = world.read("park.md")
    assert text.count("\n## Needed from you") == 1
    assert "\\<script>" in text and "](" not in text
    assert "\x1b" not in text + world.cli("show", "r").stdout + world.cli("trace", "r").stdout
    assert secret.encode() not in world.stored_bytes()


def test_an_agent_that_asks_again_after_working_gets_the_brief_as_it_is_now(world):
    agent = world.started()
    ok(agent.call("park_run", **parking(account={"observed": ["x"], "remaining": ["pay"]})))
    world.signal()
    assert agent.call("resume_run") == agent.call("resume_run")
    ok(agent.call("record_progress", run_id="r", done=["pay"]))
    again = ok(agent.call("resume_run"))
    assert (again["attempt"], "## Remaining" in again["brief"]) == (2, False)


def test_only_a_persons_no_reads_as_denied(world):
    world.configure(allow_commands=["sh -c *"])
    probe = {"kind": "command", "argv": ["sh", "-c", "test -e gone || exit 1; echo Access is denied; exit 2"]}
    agent = world.started()
    ok(agent.call("park_run", **parking(probe | {"failed_codes": [2]})))
    world.write({"gone": ""})
    brief = ok(agent.call("resume_run"))["brief"]
    assert "ended as FAILED" in brief and "Access is denied" in brief and "DENIED" not in brief

    world.decide(ok(agent.call("park_run", **parking(DECISION, **ASKING)))["request_id"], "denied")
    assert "the restart condition was DENIED" in ok(agent.call("resume_run"))["brief"]


@pytest.mark.slow
def test_a_waiter_that_fires_on_an_active_run_is_news_for_its_owner_alone(world):
    first, second = world.server(CLAUDE_CODE_SESSION_ID="one"), world.server(CLAUDE_CODE_SESSION_ID="two")
    ok(first.call("start_run", run_id="r", objective="x"))
    ok(first.call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    ok(first.call("resume_run"))
    world.signal()
    refused(second.call("resume_run", run_id="r"), "already_resumed")
    refused(second.call("record_progress", run_id="r", note="mine"), "stale_attempt")
    assert world.run().owner.id == "one"
    assert ok(first.call("resume_run"))["fired"][0]["status"] == "met"


@pytest.mark.parametrize("marker", [{"CLAUDE_CODE_SESSION_ID": "one"}, {}])
@pytest.mark.slow
def test_whoever_ends_a_wait_is_the_attempts_one_owner(world, marker):
    first, second = world.server(**marker), world.server(via=CLIENT, CLAUDE_CODE_SESSION_ID="two")
    ok(first.call("start_run", run_id="r", objective="x"))
    ok(first.call("register_waiter", operation="ci", condition=SIGNAL, on_wake="merge"))
    world.signal()
    assert ok(second.call("resume_run", run_id="r"))["attempt"] == 1
    for stated in ({}, {"attempt": 1}):
        refused(first.call("record_progress", run_id="r", note="mine", **stated), "stale_attempt", "theirs")
    refused(first.call("park_run", run_id="r", **parking()), "stale_attempt")
    refused(first.call("resume_run", run_id="r"), "already_resumed")
    ok(second.call("record_progress", run_id="r", note="mine"))

    second.process.kill(), second.process.wait()
    assert ok(first.call("resume_run", run_id="r"))["attempt"] == 2
    ok(first.call("record_progress", run_id="r", note="mine again"))


def test_a_refused_resume_says_what_was_just_seen(world):
    agent = world.started()
    ok(agent.call("park_run", **parking({"kind": "file", "target": "log", "pattern": "DONE"})))
    at_the_park = world.run().park.checks[0].detail
    world.write({"log": "half way"})
    assert at_the_park not in refused(agent.call("resume_run"), "condition_not_met")["message"]
