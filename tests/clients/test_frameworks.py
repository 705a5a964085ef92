"""The programs in examples/, as they stand."""

import subprocess

import pytest

from harness import ROOT, parking
from night import START, the_rest
from real_clients import STRAY, claude_code
from scripted_model import Model

pytestmark = pytest.mark.clients


@pytest.mark.parametrize("framework", ["langgraph", "openai_agents", "claude_agent_sdk"])
def test_its_jobs_are_owned_and_a_new_process_resumes(world, framework):
    model = Model(world.cleanup, "claude-code" if framework == "claude_agent_sdk" else framework)
    claude_code(world, model)
    world.env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "dummy", "MODEL": "scripted"}
    world.env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    world.configure(quiet_seconds=6)  # longer than the time that one of them gives a call by default
    world.commit({"a": "1"})
    command = [ROOT / ".tools/frameworks/bin/python", ROOT / f"examples/with_{framework}.py", "r", "migrate"]

    def works(*script):
        model.script = list(script)
        program = world.spawn(command, stderr=subprocess.STDOUT)
        said = program.communicate(timeout=120)[0]
        assert (program.returncode, model.script) == (0, []) and "Done." in said, said

    works(START, ("shell", STRAY), ("park_run", parking()))
    scene = world.run().park.scene
    assert (scene.verdict, world.processes("http.server")) == ("clean", []) and "http.server" in model.turns[-1]
    assert "when you are blocked" in model.turns[0] and "without polling or sleeping" in model.turns[0]
    works(the_rest()[0])
    assert "condition_not_met" in model.turns[-1] and world.run().state == "parked"
    world.cli("signal", "r", "go")
    works(*the_rest())
    assert (world.run().outcome, world.run().attempt, (world.workspace / "a").read_text()) == (
        "succeeded",
        2,
        "whole\n",
    )
