"""The hooks of Copilot CLI, opencode, Cline, Cursor and VS Code, with events as each of them words its own."""

import json
import subprocess

import pytest

from harness import SAFEPARK, TALK, alive, ok, parking

pytestmark = pytest.mark.no_watcher
STAMP = "2026-01-01T00:00:00Z"


def as_copilot(world, tool, given):
    fields = {"session_id": TALK, "cwd": str(world.workspace), "timestamp": STAMP}
    return {"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": given, **fields}


def as_cursor(world, tool, given):
    fields = {"conversation_id": TALK, "workspace_roots": [str(world.workspace)], "cursor_version": "3"}
    return {"hook_event_name": "preToolUse", "tool_name": tool, "tool_input": json.dumps(given), **fields}


def as_cline(world, tool, given):
    call = {"id": "1", "name": tool, "input": given}
    return {"hookName": "tool_call", "taskId": TALK, "workspaceRoots": [str(world.workspace)], "tool_call": call}


# The wording of its events, its name for one of our tools, its shell tool, and a tool that only reads.
DIALECTS = {
    "copilot": (as_copilot, "safepark-{}", "Bash", "Read"),
    "opencode": (as_copilot, "safepark_{}", "bash", "read"),
    "vscode": (as_copilot, "mcp_safepark_{}", "run_in_terminal", "read_file"),
    "cursor": (as_cursor, "MCP:{}", "Shell", "Read"),
    "cline": (as_cline, "safepark__{}", "run_commands", "read_files"),
}


class Talk:
    def __init__(self, world, client):
        self.world, self.client = world, client
        self.wording, self.ours, self.shell, self.reader = DIALECTS[client]
        self.env = {"COPILOT_CLI": "1"} if client == "copilot" else {}
        self.server = world.server()

    def before(self, tool, given=None, set_up_for=None):
        """The hook is a child of this process, as the server is."""
        event = self.wording(self.world, tool, given or {"command": "make"})
        argv = [SAFEPARK, "hook", "--client", set_up_for or self.client]
        done = subprocess.run(
            argv, input=json.dumps(event).encode(), env=self.world.env | self.env, capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode()

    def call(self, tool, **arguments):
        assert self.before(self.ours.format(tool), arguments) == ""
        return ok(self.server.call(tool, **arguments))

    def park(self):
        self.call("start_run", run_id="r", objective="x")
        self.call("park_run", **parking())


@pytest.mark.slow
@pytest.mark.parametrize("client", DIALECTS)
def test_the_hook_names_the_conversation_and_holds_it_while_it_is_parked(world, client):
    talk = Talk(world, client)
    talk.park()
    assert (world.run().conversation.client, world.run().conversation.id) == (client, TALK)
    assert "tools are held" in talk.before(talk.shell) and talk.before(talk.reader) == ""
    world.signal()
    talk.call("resume_run", run_id="r")
    assert "tools are held" not in talk.before(talk.shell)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["copilot", "vscode", "cursor"])
def test_claude_codes_hook_answers_for_another_client_until_that_has_its_own(world, client):
    talk = Talk(world, client)
    talk.park()
    assert "tools are held" in talk.before(talk.shell, set_up_for="claude-code")
    world.cli("install", client)
    assert talk.before(talk.shell, set_up_for="claude-code") == ""


def test_clines_commands_carry_their_conversation(world):
    talk = Talk(world, "cline")
    given = {"commands": ["printenv SAFEPARK_CLINE_SESSION", {"command": "echo", "args": ["a  b", "$c"]}]}
    commands = json.loads(talk.before(talk.shell, given))["overrideInput"]["commands"]
    printed = [subprocess.check_output(each, shell=True, text=True) for each in commands]
    assert printed == [f"{TALK}\n", "a  b $c\n"]


@pytest.mark.slow
def test_a_park_ends_a_loop_that_clines_own_shell_runs(world):
    talk = Talk(world, "cline")
    talk.call("start_run", run_id="r", objective="x")
    answer = talk.before(talk.shell, {"commands": ["echo; while true; do sleep 1; done"]})
    shell = world.spawn(["bash", "-c", *json.loads(answer)["overrideInput"]["commands"]])
    shell.stdout.readline()
    talk.call("park_run", **parking())
    assert not alive(shell.pid)
