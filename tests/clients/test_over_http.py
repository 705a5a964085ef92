"""Real clients on the HTTP server, each with a token of its own."""

import subprocess

import pytest

from harness import ASKING, DECISION, parking
from real_clients import CLIENTS
from scripted_model import Model
from team import Site

pytestmark = [pytest.mark.clients, pytest.mark.parametrize("client", ["claude-code", "codex"])]


def test_a_run_is_its_tokens_through_a_restart_until_another_takes_it_over(world, client):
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
    assert "belongs to one" in work_as(two, finish)
    work_as(one, ("shell", "echo half > a"), ("park_run", parking(DECISION, **ASKING)))
    world.decide(world.show()["needs"][0]["target"])
    assert "handed from one" in work_as(two, ("resume_run", run), ("shell", "echo whole > a"), finish)
    assert (world.run().outcome, world.run().tally.insertions) == ("succeeded", 1)
