"""Copilot CLI, opencode and Cline: a park that stops the agent's server, the hold, and the way back."""

import subprocess

import pytest

from harness import parking, until
from night import START, the_rest
from real_clients import STRAY, copilot, opencode
from scripted_model import Model
from terminal import Terminal

pytestmark = pytest.mark.clients


def cline(world, model):
    signing_in = ["cline", "auth", "-p", "openai-compatible", "-k", "dummy", "-m", "m", "-b", f"{model.url}/v1"]
    subprocess.run(signing_in, env=world.env, check=True, capture_output=True)
    return ["cline", "--act", "--auto-approve", "true", "migrate it"]


CLIENTS = {"copilot": copilot, "opencode": opencode, "cline": cline}


class Agent:
    def __init__(self, world, client, *install):
        self.world, self.model = world, Model(world.cleanup, client)
        self.command = CLIENTS[client](world, self.model)
        world.commit({"a": "1"})
        world.cli("install", client, *install)

    def works(self, *script, more=(), **options):
        self.model.script = list(script)
        process = self.world.spawn([*self.command, *more], stderr=subprocess.STDOUT, **options)
        said = process.communicate(timeout=120)[0]
        assert (process.returncode, self.model.script) == (0, []), said

    def parks(self, **more):
        failing = "sh -c 'echo refused; exit 3'"
        blocker = {"cause": "environment", "summary": "staging is down", "failing_command": failing}
        sneaking = [("shell", "touch sneaked"), ("edit", str(self.world.workspace / "edited"))]
        jobs = [("shell", STRAY), ("job", "python3 -m http.server --bind 127.0.0.1 0")]
        self.works(START, *jobs, ("shell", failing), ("park_run", parking(blocker=blocker)), *sneaking, **more)

    def is_done(self):
        until(lambda: self.world.run().state == "finished")
        assert (self.world.workspace / "a").read_text() == "whole\n"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_park_stops_the_agents_server_and_holds_it_until_it_comes_back(world, client):
    can_be_woken = client != "cline"
    agent = Agent(world, client, *(["--wake"] if can_be_woken else []))
    assert f"ok    {client} hooks" in world.cli("doctor").stdout
    bystander = world.python("")
    agent.parks()

    run = world.run()
    assert (run.state, run.park.scene.verdict, run.conversation.client) == ("parked", "clean", client)
    assert (world.processes("http.server"), bystander.poll()) == ([], None)
    assert {each.name for each in world.workspace.iterdir()} == {".git", "a"}
    assert "tools are held" in agent.model.turns[-1] and "exit 3" in world.read("park.md").partition("was seen")[2]
    assert ("safepark will wake you" in agent.model.turns[-1]) is can_be_woken

    agent.model.script = the_rest()
    world.cli("signal", "r", "go")
    if can_be_woken:
        agent.is_done()
        assert world.run().conversation.id == run.conversation.id and "staging is down" in agent.model.turns[-1]
    else:
        agent.works(*the_rest())
        agent.is_done()


@pytest.mark.parametrize("client", ["copilot", "opencode"])
def test_a_projects_files_work_and_a_new_conversation_hears_of_the_parked_run(world, client):
    world.env["COPILOT_ALLOW_ALL"] = "true"  # or it does not trust the folder's files
    agent = Agent(world, client, "--scope", "project")
    world.cli("install", "vscode")  # whose hooks Copilot CLI runs as well
    agent.parks()
    assert (world.processes("http.server"), (world.workspace / "sneaked").exists()) == ([], False)
    agent.works()
    assert agent.model.turns[-1].count("- r is parked") == 1


def test_a_woken_copilot_keeps_its_restrictions(world):
    agent = Agent(world, "copilot", "--wake")
    agent.parks(more=["--deny-tool", "shell(rm)"])
    agent.model.script = [*the_rest()[:2], ("shell", "rm a"), the_rest()[2]]
    world.cli("signal", "r", "go")
    agent.is_done()


def test_an_open_opencode_is_woken_in_place(world):
    agent = Agent(world, "opencode", "--wake")
    agent.model.script = [START, ("shell", STRAY), ("park_run", parking())]
    Terminal(world, ["opencode", "--prompt", "migrate"])
    until(lambda: world.processes("--rewake") and not agent.model.script)
    assert "safepark will wake you" in agent.model.turns[-1] and world.processes("http.server") == []
    agent.model.script = the_rest()
    world.cli("signal", "r", "go")
    agent.is_done()
    assert world.processes("opencode run") == []


def test_clines_hub_keeps_its_conversations_and_their_folders_apart(world):
    agent, other = Agent(world, "cline"), world.folder / "other"
    world.commit({"b": "1"}, cwd=other), world.configure(hooks={"idle_seconds": 1})
    agent.works()  # from now on its hub is running, and holds each conversation
    agent.works(("start_run", {"run_id": "first", "objective": "x"}), ("job", "sleep 778"))
    agent.works(START, ("shell", STRAY), ("park_run", parking()), cwd=other)
    run = world.run()
    assert (run.state, run.workspace, world.processes("http.server")) == ("parked", str(other), [])
    assert world.processes("sleep 778") and world.processes("--cline-hub-daemon")
    until(lambda: world.show("first")["needs"])


def test_under_its_sandbox_copilot_keeps_its_shell_and_doctor_says_what_it_lacks(world):
    agent = Agent(world, "copilot")
    world.cli("install", "claude-code", "--scope", "project")  # Copilot runs those hooks too.
    agent.model.marker = b"migrate"
    agent.works(("shell", "touch made"), more=["--sandbox"])
    assert (world.workspace / "made").exists()
    assert "note  copilot sandbox: the hooks do not work there" in world.cli("doctor", status=None).stdout
    assert not world.processes("--sandbox")
