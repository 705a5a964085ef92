import json
import os
import subprocess
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import ISOLATED, SAFEPARK
from safepark.clients import CLIENTS
from safepark_server.clients import jsonc
from stand_in import StandIn

THEIRS = """{
\t// my servers
\t"mcpServers": {
\t\t"other": {"command": "x", "args": ["http://a//b", "/* no comment */"]}, // keep
\t},
\t"hooks": {
\t\t"SessionStart": [
\t\t\t{"hooks": [{"type": "command", "command": "mine"}]}
\t\t]
\t},
\t"theme": "dark" /* last */
}
"""
THEIR_TOML = [
    '# mine\nmodel = "x"  # best\n\n[mcp_servers.other]\ncommand = "y"\n\n[tui]\nwide = true\n',
    'mcp_servers.other.command = "y"\nsandbox_mode = "read-only"\n',
    '[mcp_servers.other]\ncommand = "y"\n[tui]\n[mcp_servers.other.env]\nA = "1"\n# last\n',
]


def files(world):
    return {path: path.read_bytes() for path in world.user_home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("client", CLIENTS)
def test_install_can_be_previewed_repeated_and_undone(world, client):
    assert SAFEPARK in world.cli("install", client, "--dry-run").stdout and files(world) == {}
    world.cli("install", client)
    installed = files(world)
    assert "Nothing to change" in world.cli("install", client).stdout and files(world) == installed
    world.cli("uninstall", client)
    assert not any(b"safepark" in content for content in files(world).values())


@pytest.mark.parametrize("saved_as", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize(
    ("client", "name", "text"),
    [("gemini", ".gemini/settings.json", THEIRS), *(("codex", ".codex/config.toml", each) for each in THEIR_TOML)],
)
def test_everything_else_in_the_file_stays(world, client, name, text, saved_as):
    original = saved_as(text).encode()
    world.write({"dotfiles/real": original}, world.folder)
    (path := world.user_home / name).parent.mkdir()
    path.symlink_to(world.folder / "dotfiles/real")
    world.cli("install", client)
    edited = path.read_text("utf-8-sig")
    servers = tomllib.loads(edited)["mcp_servers"] if client == "codex" else jsonc.parse(edited)["mcpServers"]
    assert (set(servers), servers["safepark"]["command"], path.is_symlink()) == ({"other", "safepark"}, SAFEPARK, True)
    world.cli("uninstall", client)
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("content", "named"),
    [('{"hooks": ', "line 1"), ('{"hooks": []}', "hooks is not an object"), ("{}".encode("utf-16"), "UTF-8")],
)
def test_a_file_that_cannot_be_parsed_leaves_all_alone(world, content, named):
    world.write({".claude/settings.json": content}, world.user_home)
    before = files(world)
    message = world.cli("install", "claude-code", status=1).stderr
    assert "settings.json" in message and named in message and files(world) == before


values = st.recursive(
    st.none() | st.integers() | st.text('a"/*{],\\', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab/", max_size=2), inner, max_size=3),
)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.dictionaries(st.text("abc", max_size=2), values),
    st.text("abc", max_size=2),
    values,
    st.sampled_from([None, 2, "\t"]),
)
def test_editing_text_agrees_with_editing_the_value(document, key, value, indent):
    text = jsonc.put(json.dumps(document, indent=indent), [key], value)
    assert json.loads(text) == document | {key: value}
    assert json.loads(jsonc.remove(text, [key])) == {name: each for name, each in document.items() if name != key}


@pytest.mark.slow
def test_doctor_tries_each_part_and_says_how_to_mend_it(world):
    world.cli("install", "claude-code")
    report = world.cli("doctor").stdout
    assert (
        "offers 17 tools" in report
        and "hooks: they are set and answer" in report
        and "will not wake by themselves" in report
    )
    for name in (".claude.json", ".claude/settings.json"):
        (path := world.user_home / name).write_text(path.read_text().replace(SAFEPARK, "/moved/safepark"))
    world.configure(wake={"command": ["no-such-agent"]})
    faults = [
        each
        for each in json.loads(world.cli("doctor", "--json", status=1).stdout)["checks"]
        if each["status"] == "FAULT"
    ]
    assert [each["subject"] for each in faults] == ["wake", "claude-code server", "claude-code hooks"]
    assert "safepark install claude-code" in faults[1]["remedy"]
    world.configure(wake={})
    world.cli("install", "claude-code")
    world.cli("doctor")


def test_a_comment_after_our_table_is_not_ours_to_remove(world):
    world.cli("install", "codex")
    path = world.user_home / ".codex/config.toml"
    path.write_text(path.read_text() + "\n# my colours\n[tui]\n")
    world.cli("install", "codex", SAFEPARK_HOME="")
    assert "SAFEPARK_HOME" not in path.read_text()
    world.cli("uninstall", "codex")
    assert path.read_text().strip() == "# my colours\n[tui]"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('''note = """\n[mcp_servers.safepark]\n"""\n''', None),
        ('a = 1\n\n["mcp_servers".safepark]\nargs = [\n  ["x"],\n]\n\n# mine\n[b]\n', "a = 1\n\n# mine\n[b]\n"),
        (
            "[[a]]\n[mcp_servers.safepark]\n# one\n[b]\n[mcp_servers.safepark.env]\nA = '1'\n# two\n[[a]]\n",
            "[[a]]\n# one\n[b]\n# two\n[[a]]\n",
        ),
        ('[mcp_servers]\nsafepark = { command = "old" }\nother = {}\n', "[mcp_servers]\nother = {}\n"),
    ],
)
def test_our_table_is_found_however_it_is_written_and_never_in_a_string(world, before, after):
    world.write({".codex/config.toml": before}, world.user_home)
    path = world.user_home / ".codex/config.toml"
    world.cli("uninstall", "codex")
    assert path.read_text() == (after or before)
    path.write_text(before)
    world.cli("install", "codex")
    assert tomllib.loads(path.read_text())["mcp_servers"]["safepark"]["command"] == SAFEPARK


@pytest.mark.parametrize("before", ["", "# mine\r\nquiet_seconds = 1\r\n[wake]\r\nmax_per_run = 3 # few\r\n"])
def test_install_with_wake_says_what_it_allows_and_keeps_the_other_settings(world, before):
    file = world.home / "config.toml"
    file.write_bytes(before.encode())
    assert "permissions" in world.cli("install", "codex", "--wake", "--dry-run").stdout
    assert file.read_bytes() == before.encode()
    assert "spends tokens" in world.cli("install", "codex", "--wake").stdout
    wake = tomllib.loads(file.read_text())["wake"]
    assert (wake["conversation"], wake["permissions"]) == (True, "same")
    assert file.read_bytes().startswith(before.encode())
    assert "Nothing to change" in world.cli("install", "codex", "--wake").stdout


def test_install_refuses_to_wake_a_client_that_cannot_be(world):
    assert "cannot be woken" in world.cli("install", "cursor", "--wake", status=1).stderr and files(world) == {}


@pytest.mark.parametrize("answer", ["y", ""])
def test_install_on_a_terminal_offers_waking(world, answer):
    screen, terminal = os.openpty()
    os.write(screen, f"{answer}\n".encode())
    assert world.spawn([SAFEPARK, "install", "gemini"], stdin=terminal, stdout=terminal, stderr=terminal).wait() == 0
    assert b"Switch waking on? [y/N]" in os.read(screen, 4000)
    assert world.engine.settings.wake.conversation == (answer == "y") and files(world)
    os.close(screen), os.close(terminal)


@pytest.mark.slow
def test_doctor_starts_the_client_as_a_wake_would(world):
    StandIn(world)
    world.cli("install", "claude-code", "--wake")
    assert "ok    claude-code wake: it starts under a supervisor" in world.cli("doctor").stdout
    (world.folder / "bin/claude").write_text("#!/bin/sh\necho node is missing; exit 1")
    assert "does not start under a supervisor: node is missing" in world.cli("doctor", status=1).stdout


@pytest.mark.slow
@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini", "copilot", "opencode", "cursor", "vscode"])
def test_a_projects_files_name_nothing_of_this_machine_and_work_by_the_path(world, client):
    world.cli("install", client, "--scope", "project")
    written = "".join(path.read_text() for path in world.workspace.rglob("*") if path.is_file())
    assert "safepark" in written and SAFEPARK not in written and str(world.folder) not in written
    with_it = f"{os.path.dirname(SAFEPARK)}:/usr/bin:/bin"
    assert f"ok    {client} server" in world.cli("doctor", PATH=with_it).stdout
    assert "on the PATH" in world.cli("doctor", PATH="/usr/bin:/bin", status=1).stdout


def mount_over(world, name, *options):
    if not ISOLATED:
        pytest.skip("mounts only inside tests/isolated")
    world.write({name: '{"theme": "dark"}'}, world.user_home)
    path = world.user_home / name
    subprocess.run(["mount", "--bind", *options, path, path], check=True)
    world.cleanup.callback(subprocess.run, ["umount", "--lazy", path])
    return path


def test_a_file_that_is_a_bind_mount_is_installed_into(world):
    path = mount_over(world, ".claude.json")
    world.cli("install", "claude-code")
    assert set(json.loads(path.read_text())) == {"theme", "mcpServers"}
    world.cli("uninstall", "claude-code")
    assert json.loads(path.read_text()) == {"theme": "dark"}


@pytest.mark.parametrize("first", [{}, {".claude.json": "{}"}])
def test_a_file_that_cannot_be_written_leaves_all_as_they_were(world, first):
    world.write(first, world.user_home)
    mount_over(world, ".claude/settings.json", "-o", "ro")
    before = files(world)
    assert "settings.json" in world.cli("install", "claude-code", status=1).stderr
    assert files(world) == before
