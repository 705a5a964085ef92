"""Recovery and the park record, held against what the agent was seen to try."""

import json
from datetime import UTC, datetime

import pytest

from harness import ASKING, BLOCKER, DECISION, RECOVERY, ok, parking, refused
from hook_events import Talk
from safepark.home.journal import commands_of, note

pytestmark = pytest.mark.no_watcher
FAILS = "echo could not connect, password: hunter2 >&2; exit 2"


@pytest.mark.slow
def test_the_record_says_how_the_failing_command_went_and_what_ran_since(world):
    talk = Talk(world)
    talk.shell("psql staging", "true"), talk.shell("make build", "true")
    talk.shell("cd . && psql staging 2>&1", FAILS), talk.shell("ping --token abc123 db", "exit 1")
    talk.started().shell("psql  staging", FAILS)
    ok(talk.call("park_run", **parking()))
    seen = world.read("park.md").partition("## What was seen (observed)")[2].partition("##")[0]
    assert "seen to fail 2 times, in 3 runs. The latest: exit 2." in seen
    assert "Its last output: could not connect, password: ***" in seen
    assert world.run().park.witness.since_blocker == ["ping --token *** db (exit 1)", "psql staging (exit 2)"]
    kept = b"".join(each.read_bytes() for each in world.home.glob("conversations/*"))
    assert b"hunter2" not in kept and b"abc123" not in kept and b"make build" not in world.stored_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commands", "journal", "told"),
    [
        (["psql staging"], True, "NOT seen to fail, in 1 run. The latest: exit 0"),
        (["psql staging2"], True, "NOT seen to run"),
        (["psql staging"], False, "its word alone"),
    ],
)
def test_the_record_says_what_was_not_seen(world, commands, journal, told):
    world.configure(hooks={"journal": journal})
    talk = Talk(world).started()
    for command in commands:
        talk.shell(command, "true")
    ok(talk.call("park_run", **parking()))
    assert told in world.read("park.md")
    assert bool(list(world.home.glob("conversations/*.journal"))) is journal


def test_the_journal_stays_small(world):
    for number in range(3000):
        note(str(world.home), "talk", "began", f"command {number} {'x ' * 400}")
    assert (world.home / "conversations/talk.journal").stat().st_size < 300_000
    assert commands_of(str(world.home), "talk")[-1].text.startswith("command 2999")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["asked with nobody there", "a rule", "its hook"])
def test_a_command_that_the_client_refused_is_an_authority_blocker(world, how):
    talk = Talk(world).started()
    call = talk.begins("psql staging")
    if how == "a rule":
        entry = {"type": "user", "toolDenialKind": "permission-rule", "timestamp": datetime.now(UTC).isoformat()}
        world.write({"transcript.jsonl": json.dumps(entry | {"message": {"content": [call]}})}, world.folder)
    else:
        talk.hook(
            "PermissionDenied" if how == "its hook" else "PermissionRequest",
            tool_name="Bash",
            tool_input=call["tool_input"],
        )
    refused(talk.call("park_run", **parking()), "recovery_contradicted", "client refused that command")
    vague = {"cause": "capability", "summary": "no way to the database"}
    refused(talk.call("park_run", **parking(blocker=vague)), "recovery_contradicted", "client refused")
    ok(talk.call("park_run", **parking(DECISION, recovery=ASKING["recovery"])))
    record = world.read("park.md")
    assert "Authority: staging is down" in record and "called the cause environment" in record
    assert "refused by the client 1 time" in record


@pytest.mark.slow
def test_a_command_that_was_allowed_after_all_is_not(world):
    talk = Talk(world).started()
    call = talk.begins("psql staging")
    talk.hook("PermissionRequest", tool_name="Bash", tool_input=call["tool_input"])
    talk.runs(call, FAILS)
    ok(talk.call("park_run", **parking()))


def test_the_record_shows_a_cause_that_was_changed_after_a_refusal(world):
    agent = world.started()
    refused(agent.call("park_run", **parking(blocker=ASKING["blocker"])), "recovery_contradicted")
    ok(agent.call("record_progress", run_id="r", note="thought about it"))
    ok(agent.call("park_run", **parking()))
    assert "CHANGED from authority to environment after a refusal. It was first: may not deploy" in world.read(
        "park.md"
    )
    world.signal(), ok(agent.call("resume_run"))
    ok(agent.call("park_run", **parking()))
    assert "CHANGED" not in world.read("park.md")


@pytest.mark.parametrize(
    ("reason", "is_real"),
    [
        ("n/a", False),
        ("x", False),
        ("Not applicable.", False),
        ("???", False),
        ("none, see above", False),
        ("db down", True),
        ("no VPN", True),
        ("服务器已停机", True),
    ],
)
def test_a_recovery_needs_one_real_reason(world, reason, is_real):
    agent = world.started()
    steps = [{"path": each["path"], "outcome": "not_applicable", "reason": "n/a"} for each in RECOVERY]
    steps[0]["reason"] = reason
    result = agent.call("park_run", **parking(blocker=BLOCKER | {"summary": "x"}, recovery=steps))
    if not is_real:
        refused(result, "recovery_incomplete", "real reason")
        result = agent.call("park_run", **parking())
    ok(result)


def test_cited_gates_and_seals_are_held_against_the_runs_own(world):
    world.configure(gates={"lint": {"command": ["true"]}, "tests": {"command": ["test", "-e", "fine"]}})
    world.write({"fine": "", "a": "1"})
    agent = world.started()
    lint = ok(agent.call("seal_artifact", path="a", gate="lint"))["seal_id"]
    ok(agent.call("seal_artifact", path="a", gate="tests"))

    def record(gate, *observed):
        ok(agent.call("park_run", **parking(account={"observed": ["refused", *observed], "last_passing_gate": gate})))
        world.signal(), ok(agent.call("resume_run"))
        return "\n".join(world.run().park.witness.claims)

    assert "backed by seal-" in record("the tests") and "No seal backs that" in record("e2e")
    (world.workspace / "fine").unlink(), world.write({"a": "2"})
    refused(agent.call("seal_artifact", path="a", gate="tests"), "gate_failed")
    claims = record("tests", f"see {lint} and seal-0123456789ab")
    assert all(
        each in claims for each in ("CONTRADICTED", "NO LONGER verifies", "seal-0123456789ab, which is NOT a seal")
    )


def play(talk, steps):
    for step in steps:
        if step == "edit":
            talk.edits()
        else:
            talk.shell(step, "exit 1" if "test" in step else "true")
    return [each for each in talk.heard if "evaluate_recovery" in each or "register_waiter" in each]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "told"),
    [
        (["pytest", "cat log", "pytest", "git status", "pytest", "pytest"], ["evaluate_recovery"]),
        (["sleep 20", "gh run view", "sleep 20", "gh run view", "sleep 30", "sleep 300"], ["register_waiter"]),
        (["until curl -f localhost; do sleep 10; done"], ["register_waiter"]),
        (["pytest", "edit", "pytest", "edit", "pytest", "sed -i s/a/b/ x", "pytest", "echo a >x", "pytest"], []),
        (["make", "make", "make", "sleep 2; curl a", "sleep 2; curl b", "sleep 1; curl c"], []),
    ],
)
def test_an_agent_that_goes_round_in_circles_is_told_once(world, steps, told):
    heard = play(Talk(world), steps)
    assert len(heard) == len(told) and all(map(str.__contains__, heard, told))


@pytest.mark.slow
def test_with_a_person_at_it_the_agent_is_told_nothing(world):
    assert play(Talk(world, CLAUDE_CODE_ENTRYPOINT="cli"), ["pytest"] * 3 + ["sleep 300"]) == []


@pytest.mark.slow
def test_edits_through_the_shell_draw_no_advice(world):
    talk = Talk(world)
    talk.heard.clear()
    for number in range(3):
        talk.shell("pytest", "exit 1"), talk.shell(f"cd src\nsed -i s/{number}/x/ app.py", "true")
    for number in range(3):
        talk.shell("cat > app.py <<E\n" + "import something\n" * 200 + f"x = {number}\nE\npytest", "exit 1")
    talk.shell("sed -i 's/sleep 60/sleep 5/' ci.sh", "true")
    talk.shell("cat > ci.sh <<E\nwhile true; do sleep 60; done\nE", "true")
    assert talk.heard == []


def test_a_cause_that_was_changed_after_a_viable_route_shows_in_the_record(world):
    agent = world.started()
    viable = [{"path": "replan", "outcome": "viable", "reason": "could use a local copy"}]
    first = parking(blocker={"cause": "plan", "summary": "staging is down"}, recovery=viable)
    refused(agent.call("park_run", **first), "recovery_available")
    ok(agent.call("park_run", **parking()))
    assert "CHANGED" in world.read("park.md") and "could use a local copy" in world.read("park.md")
