"""Real sub-agents of Claude Code, in its folder and in worktrees."""

import pytest

from harness import ASKING, DECISION, parking, until
from night import START, Night, the_rest

pytestmark = pytest.mark.clients


def delegating(task, worktree):
    given = {"description": task, "prompt": task, "subagent_type": "general-purpose"}
    return "Agent", given | ({"isolation": "worktree"} if worktree else {})


def once(name):
    return "shell", f"until [ -e {name} ]; do sleep 0.2; done"


@pytest.mark.parametrize("worktree", [False, True])
def test_a_sub_agent_parks_alone_and_its_parent_wakes_with_the_blocker(world, worktree):
    night = Night(world, "claude-code")
    night.command += ["Agent", "--add-dir", str(world.folder)]
    model, go = night.model, world.folder / "go"
    model.scripts_of_sub_agents = {
        "DEPLOY-IT": [
            ("job", "sleep 701"),
            ("shell", "echo half > b"),
            ("park_run", parking(DECISION, **ASKING)),
            ("shell", "touch past-the-hold"),
        ],
    }
    waiting = ("register_waiter", {"operation": "helpers", "condition": {"kind": "run"}, "on_wake": "merge"})
    resume, work, finish = the_rest()
    # The parent has no command running while its sub-agent starts a job.
    pause = ("wait_for_run", {"run_id": "r", "timeout": 12})
    agent = night.start(
        START, ("job", "sleep 700"), delegating("DEPLOY-IT", worktree), pause, once(go), waiting, resume, work, finish
    )
    (child,) = until(
        lambda: [each for each in world.do(lambda engine: engine.log.children_of("r")) if each.state == "parked"], 90
    )
    until(lambda: not model.scripts_of_sub_agents["DEPLOY-IT"])
    assert ([each.command for each in child.park.stopped], child.park.scene.verdict) == (["sleep 701"], "clean")
    assert (world.run().state, len(world.processes("sleep 700"))) == ("active", 1)
    assert (".claude/worktrees" in child.workspace, child.park.work.changed) == (worktree, 1)
    go.touch()
    night.ended(agent)
    assert "Its blocker: may not deploy" in world.run().resume.result["brief"]
    assert (world.workspace / "a").read_text() == "whole\n" and not list(world.workspace.rglob("past-the-hold"))
    assert f"child run {child.id}: parked" in world.run().left_running
    night.is_told("May I deploy?")


def test_a_parents_park_waits_for_sub_agents_that_work_in_its_worktrees(world):
    night = Night(world, "claude-code")
    night.command += ["Agent", "--add-dir", str(world.folder)]
    go = world.folder / "go"
    night.model.scripts_of_sub_agents = {
        name: [("job", f"sleep 70{number}"), once(go), ("shell", f"echo {name} > result")]
        for number, name in enumerate(["TASK-ONE", "TASK-TWO"], 1)
    }
    started = ("shell", "until pgrep -xf 'sleep 701' && pgrep -xf 'sleep 702'; do sleep 0.2; done")
    agent = night.start(
        START, delegating("TASK-ONE", True), delegating("TASK-TWO", True), started, ("park_run", parking())
    )
    scene = until(lambda: (run := world.do(lambda engine: engine.log.find("r"))) and run.park and run.park.scene, 90)
    assert sum("child run" in each.why for each in scene.remaining) == 2 and len(world.processes("sleep 70")) >= 2
    go.touch()
    night.ended(agent)
    until(lambda: world.run().state == "parked")
    assert (world.run().park.scene.verdict, world.processes("sleep 70")) == ("clean", [])
    assert [each["outcome"] for each in world.show()["children"]] == ["succeeded"] * 2
    world.cli("restore", "r", "--into", world.folder / "copy")
    assert {each.read_text() for each in (world.folder / "copy").rglob("result")} == {"TASK-ONE\n", "TASK-TWO\n"}
