"""Real clients on the HTTP server, with a token of their own or by their own sign-in."""

import os
import pty
import re
import subprocess

import pytest

from browser import press, sign_in
from harness import ASKING, DECISION, parking, until
from real_clients import CLIENTS
from scripted_model import Model
from team import Site, behind_nginx

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("client", ["claude-code", "codex"])]


def test_a_run_is_its_tokens_through_a_restart_until_it_is_handed_on(world, client):
    site, model = Site(world), Model(world.cleanup, client)
    command, url = CLIENTS[client](world, model), f"{site.url}/mcp"
    world.commit({"a": "1"})
    if client == "codex":
        with open(world.user_home / ".codex/config.toml", "a") as config:
            config.write(f'[mcp_servers.safepark]\nurl = "{url}"\nbearer_token_env_var = "TOKEN"\n')
            config.write('default_tools_approval_mode = "approve"\nrequired = true\n')
    else:
        adding = ["mcp", "add", "--transport", "http", "safepark", url, "--header", "Authorization: Bearer ${TOKEN}"]
        assert world.spawn(["claude", *adding]).wait() == 0
        command += ["--allowedTools", "mcp__safepark"]

    def work_as(member, *script):
        model.script = list(script)
        print(world.spawn(command, {"TOKEN": member.secret}, stderr=subprocess.STDOUT).communicate(timeout=180)[0])
        assert model.script == []
        return model.turns[-1]

    one, two, run = site.agent("one"), site.agent("two"), {"run_id": "r"}
    finish = ("finish_run", run | {"outcome": "succeeded", "summary": "done"})
    work_as(one, ("start_run", run | {"objective": "migrate"}))
    assert world.run().workspace == str(world.workspace)
    site.restart()
    assert "There is no run" in work_as(two, finish)
    work_as(one, ("shell", "echo half > a"), ("park_run", parking(DECISION, **ASKING)))
    world.decide(world.show()["needs"][0]["target"])
    world.cli("hand", "r", "two", answer="y")
    assert "handed from one" in work_as(two, ("resume_run", run), ("shell", "echo whole > a"), finish)
    assert (world.run().outcome, world.run().tally.insertions) == ("succeeded", 1)


@pytest.mark.parametrize("is_under_a_path", [False, True])
def test_it_signs_in_by_itself_works_and_renews_its_token(world, client, tabs, program, is_under_a_path):
    site, model, said = Site(world), Model(world.cleanup, client), world.folder / "said"
    url = f"{behind_nginx(site, program('nginx')) if is_under_a_path else site.url}/mcp"
    command = CLIENTS[client](world, model)
    world.commit({"a": "1"})
    if client == "codex":
        with open(world.user_home / ".codex/config.toml", "a") as config:
            config.write(f'[mcp_servers.safepark]\nurl = "{url}"\n')
            config.write('default_tools_approval_mode = "approve"\nrequired = true\n')
    else:
        assert world.spawn(["claude", "mcp", "add", "--transport", "http", "safepark", url]).wait() == 0
        command += ["--allowedTools", "mcp__safepark"]
    keyboard, terminal = pty.openpty()
    world.cleanup.callback(os.close, keyboard), world.cleanup.callback(os.close, terminal)
    with said.open("w") as output:
        options = {"stdin": terminal, "stdout": output, "stderr": output}
        login = world.spawn([command[0], "mcp", "login", "safepark"], {"BROWSER": "true"}, **options)
    page = tabs.new_page()
    world.last_words.append(said.read_text)
    page.goto(until(lambda: re.search(r"http://\S+/authorize\?[!-~]+", said.read_text()))[0])
    sign_in(page, site.operator())
    print(page.locator(".consent").inner_text())
    page.get_by_label("The agent's name").fill("laptop"), press(page, "Let it in")
    page.wait_for_url(lambda address: "code=" in address or "/consent" not in address)
    assert login.wait(60) == 0

    for step in (("start_run", {"run_id": "r", "objective": "x"}), ("record_progress", {"run_id": "r", "note": "on"})):
        model.script = [step]
        print(world.spawn(command, stderr=subprocess.STDOUT).communicate(timeout=180)[0])
        world.do(lambda engine: engine.database.write("UPDATE tokens SET expires_at = 1 WHERE role = 'access'"))
    assert (world.run().agent, world.run().progress.note) == ("laptop", "on")
