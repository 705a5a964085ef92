"""What a continued conversation gets of the command line that it was started with."""

import json
import shlex

import pytest

from safepark.clients import CLIENTS
from safepark.clients.command import AgentCommand

SAME = object()  # with grants, it gets no more


def carried(world, client, arguments, with_grants, **seen):
    start = AgentCommand([CLIENTS[client].program, *shlex.split(arguments)], str(world.workspace), world.env, **seen)
    return CLIENTS[client].carry(start, with_grants)


@pytest.mark.parametrize(
    ("client", "arguments", "without", "granted"),
    [
        ("claude-code", "-p go --model=haiku --resume x -c", "--model=haiku", SAME),
        ("claude-code", "--allowedTools Bash Edit -p go", "", "--allowedTools Bash Edit"),
        (
            "claude-code",
            "--allowed-tools Bash,mcp__safepark",
            "--allowedTools mcp__safepark",
            "--allowed-tools Bash,mcp__safepark",
        ),
        ("claude-code", "--allowedTools mcp__safepark-other", "", "--allowedTools mcp__safepark-other"),
        ("claude-code", "--permission-mode plan", "--permission-mode plan", SAME),
        ("claude-code", "--permission-mode acceptEdits", "", "--permission-mode acceptEdits"),
        ("claude-code", "--append-system-prompt --add-dir", "--append-system-prompt --add-dir", SAME),
        ("claude-code", "-p -- --dangerously-skip-permissions", "", SAME),
        ("claude-code", "--input-format stream-json --allowedTools Bash", "", SAME),
        ("claude-code", "--plugin-dir p", "--plugin-dir p --allowedTools mcp__plugin_safepark_safepark", SAME),
        ("codex", "exec -s read-only go", "--sandbox read-only", SAME),
        ("codex", "exec --full-auto go", "--sandbox read-only", "--sandbox workspace-write"),
        ("codex", "exec --yolo -m big go", "-m big --sandbox read-only", "-m big --yolo"),
        ("codex", "exec -c sandbox_mode=danger-full-access", "--sandbox read-only", "--sandbox danger-full-access"),
        ("codex", "exec -c sandbox_x.network_access=true", "", "-c sandbox_x.network_access=true"),
        ("codex", "exec -c sandbox_x.network_access=false", "-c sandbox_x.network_access=false", SAME),
        ("gemini", "-ys -m flash -p go", "-s -m flash", "-y -s -m flash"),
        ("gemini", "--approval-mode plan", "--approval-mode plan", SAME),
        ("gemini", "--approval-mode=auto_edit", "", "--approval-mode=auto_edit"),
    ],
)
def test_restrictions_always_return_and_grants_only_if_asked(world, client, arguments, without, granted):
    options = [shlex.join(carried(world, client, arguments, with_grants).options) for with_grants in (False, True)]
    assert options == [without, without if granted is SAME else granted]


@pytest.mark.parametrize(
    ("client", "line", "kept"),
    [
        ("copilot", "--jail --allow-all-tools -p go", "--jail --allow-all-tools"),
        ("copilot", "--sandbox --allow-all-tools -p go", "--sandbox --allow-all-tools"),
        ("claude-code", "--jail=strict -p go --allowedTools Bash", "--jail=strict --allowedTools Bash"),
        ("gemini", "--yolo -p go -J", "--yolo -J"),
        ("codex", "exec --jail -- go", "--jail"),
    ],
)
def test_no_grant_outlives_an_option_that_may_restrict(world, client, line, kept):
    found = carried(world, client, line, True)
    assert (shlex.join(found.options), found.obstacle) == (kept, None)


@pytest.mark.parametrize(
    ("line", "with_grants", "fix"),
    [("-p go --jail", False, 'permissions = "same"'), ("--jail x -p go", True, "--jail=VALUE")],
)
def test_an_unknown_option_that_cannot_be_passed_on_keeps_the_conversation_closed(world, line, with_grants, fix):
    assert fix in carried(world, "claude-code", line, with_grants).obstacle


@pytest.mark.parametrize("trusted", ["project", "other", "."])
def test_codex_trusts_a_linked_worktree_as_its_checkout_and_not_as_a_folder_above(world, trusted):
    world.commit({"sub/a": "1"})
    world.git("worktree", "add", world.folder / "linked")
    world.write(
        {".codex/config.toml": f'[projects."{world.folder / trusted}"]\ntrust_level = "trusted"'}, world.user_home
    )
    start = AgentCommand(["codex", "exec", "--full-auto", "go"], str(world.folder / "linked/sub"), world.env)
    assert CLIENTS["codex"].carry(start, False).withheld == ["--sandbox workspace-write"] * (trusted != "project")


def test_a_mode_that_a_person_narrowed_since_the_start_holds(world):
    found = carried(world, "claude-code", "--dangerously-skip-permissions", True, mode="plan")
    assert found.options == ["--permission-mode", "plan"]
    turn = {"type": "turn_context", "payload": {"model": "big", "sandbox_policy": {"type": "read-only"}}}
    world.write({"rollout": json.dumps(turn)}, world.folder)
    found = carried(world, "codex", "--full-auto", True, transcript=str(world.folder / "rollout"))
    assert found.options == ["--model", "big", "--sandbox", "read-only"]


@pytest.mark.parametrize("decision", ["allow", "deny"])
def test_a_policy_that_grants_is_neither_dropped_nor_passed_on_unasked(world, decision):
    world.write({"rules.toml": f'[[rule]]\ndecision = "{decision}"'})
    found = carried(world, "gemini", "--policy rules.toml", False)
    assert (found.options, bool(found.obstacle)) == (["--policy", "rules.toml"], decision == "allow")


@pytest.mark.parametrize(
    ("line", "client"),
    [
        ("claude -p x", "claude-code"),
        ("/opt/bin/claude.exe -p x", "claude-code"),
        ("npm/gemini.cmd -p x", "gemini"),
        ("node /usr/lib/node_modules/@openai/codex/bin/codex.js exec x", "codex"),
        ("node --no-warnings /usr/bin/gemini -p x", "gemini"),
        ("./claude.sh -p x", None),
        ("bash claude.sh", None),
        ("./codex.py exec x", None),
        ("node scripts/codex.js", None),
    ],
)
def test_a_script_that_bears_a_clients_name_is_not_that_client(line, client):
    assert AgentCommand(line.split()).client is CLIENTS.get(client)
