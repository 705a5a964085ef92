import json
import subprocess

import pytest

from harness import SAFEPARK, SIGNAL, TALK, ok, parking, until
from safepark.home.notes import Lifted, read_note, write_note
from safepark.host.processes.identity import identify, start_of

pytestmark = pytest.mark.no_watcher
TOOLS = {
    "claude-code": ("PreToolUse", "Bash"),
    "codex": ("PreToolUse", "apply_patch"),
    "gemini": ("BeforeTool", "run_shell_command"),
}


def hook(world, name, client="claude-code", session=TALK, env=None, **fields):
    event = {
        "hook_event_name": name,
        "session_id": session,
        "cwd": str(world.workspace),
        "transcript_path": "/t.jsonl",
        **fields,
    }
    done = world.cli("hook", "--client", client, stdin=json.dumps(event), **env or {})
    assert done.stderr == ""
    return json.loads(done.stdout or "null")


def shell(world, command="make", **more):
    return hook(world, "PreToolUse", tool_name="Bash", tool_input={"command": command}, **more)


def conversation(world, client="claude-code"):
    hook(world, "SessionStart", client, source="startup")
    server = world.server(
        **{"claude-code": {"CLAUDE_CODE_SESSION_ID": TALK}, "codex": {"CODEX_THREAD_ID": TALK}}.get(client, {})
    )
    ok(server.call("start_run", run_id="r", objective="x"))
    return server


@pytest.mark.slow
@pytest.mark.parametrize("client", TOOLS)
def test_a_parked_conversation_is_held_until_it_resumes(world, client):
    server, (event, tool) = conversation(world, client), TOOLS[client]
    assert hook(world, event, client, tool_name=tool) is None
    ok(server.call("park_run", **parking()))
    answer = hook(world, event, client, tool_name=tool)
    assert (answer["decision"] if client == "gemini" else answer["hookSpecificOutput"]["permissionDecision"]) == "deny"
    assert "resume_run" in json.dumps(answer) and world.show()["transcripts"] == ["/t.jsonl"]
    world.signal()
    ok(server.call("resume_run"))
    assert hook(world, event, client, tool_name=tool) is None


@pytest.mark.slow
def test_the_hold_leaves_the_rest_free_and_never_locks_a_person_out(either):
    ok(conversation(either).call("park_run", **parking()))
    assert [hook(either, "PreToolUse", tool_name=name) for name in ("Read", "mcp__safepark__resume_run")] == [
        None,
        None,
    ]
    assert (shell(either, session="other"), shell(either, "safepark wait r")) == (None, None)
    assert shell(either, "safepark wait r; make")
    either.configure(hooks={"hold": False})
    assert shell(either) is None
    either.configure(hooks={})
    hook(either, "UserPromptSubmit", prompt="[safepark wake] Run r has news.")
    assert shell(either)
    hook(either, "UserPromptSubmit", prompt="let me look")
    assert shell(either) is None


@pytest.mark.slow
def test_the_start_names_three_stopped_runs_at_most(world):
    assert hook(world, "SessionStart") is None
    world.started("busy")
    assert hook(world, "SessionStart") is None
    for number in range(5):
        ok(world.started(f"r{number}").call("park_run", **parking()))
    lines = hook(world, "SessionStart", source="compact")["hookSpecificOutput"]["additionalContext"].splitlines()
    assert len(lines) == 4 and "2 more" in lines[0] and "r4 is parked" in lines[1]
    assert hook(world, "BeforeAgent", "gemini") is None
    hook(world, "PreCompress", "gemini")
    assert "r4" in hook(world, "BeforeAgent", "gemini")["hookSpecificOutput"]["additionalContext"]


@pytest.mark.slow
def test_an_unattended_agent_is_reminded_once_and_a_waiting_one_never(world):
    server = conversation(world)
    hook(world, "SessionStart", env={"CLAUDE_CODE_ENTRYPOINT": "cli"})
    assert hook(world, "Stop") is None
    hook(world, "SessionStart", env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"})
    waiter_id = server.call("register_waiter", operation="x", condition=SIGNAL, on_wake="go")["waiter_id"]
    assert hook(world, "Stop") is None
    ok(server.call("cancel_waiter", waiter_id=waiter_id))
    assert hook(world, "Stop")["decision"] == "block"
    assert hook(world, "Stop") is None


@pytest.mark.slow
def test_after_clear_the_server_follows_the_new_conversation(world):
    server = conversation(world)
    hook(world, "SessionStart", session="fresh", source="clear")
    assert world.show()["interrupted"]
    ok(server.call("resume_run"))
    job = world.python("", {"CLAUDE_CODE_SESSION_ID": "fresh"})
    assert server.call("park_run", **parking())["scene"]["stopped"][0]["pid"] == job.pid


@pytest.mark.parametrize("stdin", ["", "not json", "[]", '{"hook_event_name": "SessionStart", "session_id": "x"}'])
def test_a_hook_that_fails_never_breaks_the_client(world, stdin):
    (world.home / "safepark.db").write_text("damaged" * 100)
    assert world.cli("hook", stdin=stdin).stdout == ""


@pytest.mark.slow
def test_an_open_claude_conversation_is_woken_from_inside_and_only_once(world):
    world.configure(wake={"conversation": True})
    server = conversation(world)
    hook(world, "SessionStart", env={"CLAUDE_CODE_ENTRYPOINT": "cli"})
    assert server.call("park_run", **parking())["wake"]["route"] == "conversation"
    waiting = world.spawn(
        [SAFEPARK, "hook", "--client", "claude-code", "--rewake"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    )
    world.signal()
    text = waiting.communicate(json.dumps({"hook_event_name": "Stop", "session_id": TALK}))[1]
    assert waiting.returncode == 2 and "from safepark" in text and "grants nothing" in text
    world.later(hours=1)
    assert world.events().count("wake_sent") == 1


@pytest.mark.parametrize("clean", [True, False])
@pytest.mark.slow
def test_what_a_conversation_starts_after_its_park_is_not_the_runs(world, clean):
    server = conversation(world)
    world.python("" if clean else "f = open('data', 'a')")
    assert server.call("park_run", **parking())["ok"] is clean
    hook(world, "UserPromptSubmit", prompt="now something else")
    job = world.python("", {"CLAUDE_CODE_SESSION_ID": TALK})
    world.later(seconds=5)
    world.cli("abort", "r")
    assert job.poll() is None


@pytest.mark.slow
def test_a_job_that_starts_in_the_clock_tick_of_the_persons_prompt_is_not_the_runs(world):
    server = conversation(world)
    world.python("f = open('data', 'a')")
    assert not server.call("park_run", **parking())["ok"]
    hook(world, "UserPromptSubmit", prompt="now something else")
    job = world.python("", {"CLAUDE_CODE_SESSION_ID": TALK})
    same_tick = start_of(identify(job.pid))
    write_note(world.home, TALK, read_note(world.home, Lifted, TALK)._replace(ticks=same_tick))
    world.cli("abort", "r")
    assert job.poll() is None


@pytest.mark.slow
def test_a_job_kept_at_one_park_is_still_the_runs_at_the_next(world):
    server = conversation(world)
    job = world.python("", {"CLAUDE_CODE_SESSION_ID": TALK})
    assert server.call("park_run", **parking(keep_running=[job.pid]))["scene"]["stopped"] == []
    world.signal(), ok(server.call("resume_run"))
    assert server.call("park_run", **parking())["scene"]["stopped"][0]["pid"] == job.pid


def test_the_hook_before_a_tool_loads_nothing_slow(world):
    ok(conversation(world).call("park_run", **parking()))
    event = json.dumps({"hook_event_name": "PreToolUse", "session_id": TALK, "tool_name": "Bash"})
    done = world.cli("hook", stdin=event, PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "deny" in done.stdout and "safepark.clients" in loaded
    assert loaded & {"pathlib", "asyncio", "pydantic", "safepark.engine", "safepark_tools"} == set()


@pytest.mark.slow
def test_prompts_that_the_client_sends_by_itself_leave_the_hold_on(world):
    ok(conversation(world).call("park_run", **parking()))
    hook(world, "Stop", session_crons=[{"id": "1", "recurring": True, "prompt": "check on it"}])
    hook(world, "SessionStart", source="compact")
    for prompt in ("check on it", "Your claude.ai usage limit has reset. Continue the task you were working on."):
        hook(world, "UserPromptSubmit", prompt=prompt)
        assert shell(world)
    hook(world, "Stop", session_crons=[])
    hook(world, "UserPromptSubmit", prompt="check on it")
    assert shell(world) is None


@pytest.mark.slow
def test_after_clear_the_wake_is_left_for_the_conversation_that_parked(world):
    world.configure(wake={"conversation": True})
    server = conversation(world)
    hook(world, "SessionStart", env={"CLAUDE_CODE_ENTRYPOINT": "cli"})
    ok(server.call("park_run", **parking()))
    waiting = world.spawn(
        [SAFEPARK, "hook", "--client", "claude-code", "--rewake"], stdin=subprocess.PIPE, stderr=subprocess.PIPE
    )
    with waiting.stdin as event:
        json.dump({"hook_event_name": "Stop", "session_id": TALK}, event)
    until(lambda: list(world.home.glob("locks/rewake-*")))
    hook(world, "SessionStart", session="fresh", source="clear")
    assert (waiting.wait(timeout=30), waiting.stderr.read()) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signs", "client"),
    [
        ({"timestamp": "2026-01-01T00:00:00Z"}, "vscode"),
        ({"cursor_version": "3.1", "conversation_id": TALK}, "cursor"),
    ],
)
def test_an_editor_that_runs_claude_codes_hooks_is_promised_no_wake(world, signs, client):
    world.configure(wake={"conversation": True})
    hook(world, "SessionStart", **signs)
    agent, starting = world.server(), {"run_id": "r", "objective": "x"}
    hook(world, "PreToolUse", tool_name="mcp_safepark_start_run", tool_input=starting, **signs)
    ok(agent.call("start_run", **starting))
    reply = ok(agent.call("park_run", **parking(run_id="r")))
    assert (world.run().conversation.client, reply["wake"]["autonomous"]) == (client, False)
