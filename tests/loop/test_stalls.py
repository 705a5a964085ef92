"""Conversations that nobody supervises, and that stop without a word."""

import pytest

from harness import SAFEPARK, until
from stand_in import StandIn

START = ("start_run", {"run_id": "r", "objective": "migrate"})
HALF = ("shell", "echo half > a; setsid sleep 314 &")
ASKS = ("hook", "PermissionRequest", {"tool_name": "Bash", "tool_input": {"command": "make deploy"}})
HANG = ("hang",)
GO_ON = ("shell", "until [ -e ../go ]; do sleep 0.05; done")


def start(world, *steps, headless=False):
    agent = StandIn(world, steps)
    return agent, world.spawn(["claude", *["-p"] * headless, "migrate"])


def runs(world):
    return world.do(lambda engine: engine.log.runs())


def reaches(world, state):
    return until(lambda: [run for run in runs(world) if run.state == state])[0]


def told(world):
    return until(lambda: runs(world) and world.show(runs(world)[0].id)["needs"])[0]["what"]


@pytest.mark.slow
def test_an_unattended_conversation_gets_a_run_at_its_limit_and_only_one(world):
    agent = StandIn(world, [HALF, ("fail", "rate_limit", 7200)], [("fail", "rate_limit", 7200)])
    world.spawn(["claude", "-p", "migrate"]).wait()
    run = reaches(world, "parked")
    assert (run.objective, run.park.scene.verdict, run.park.by.kind) == ("migrate", "clean", "server")
    assert round((run.park.contract.when[0].at - run.outage.at).total_seconds()) == 7200
    assert run.park.work and not world.processes("sleep 314")
    world.spawn(["claude", "-p", "migrate"]).wait()
    until(lambda: not world.processes("hooks.opening"))
    assert (len(agent.launches), len(runs(world))) == (2, 1)


@pytest.mark.slow
def test_one_with_a_person_at_it_gets_none(world):
    start(world, ("fail", "rate_limit", 7200))[1].wait()
    until(lambda: not world.processes("hooks.opening"))
    assert runs(world) == []


@pytest.mark.slow
def test_an_open_one_waits_with_its_jobs_and_is_parked_once_it_has_gone(world):
    world.configure(wake={"conversation": True})
    _, client = start(world, START, HALF, ("fail", "rate_limit", 7200), HANG)
    run = reaches(world, "waiting")
    assert world.processes("sleep 314")
    assert round((run.outage.retry_at - run.outage.at).total_seconds()) == 7200 + 300  # it may continue by itself
    client.kill(), client.wait()
    assert reaches(world, "parked").park.scene.verdict == "clean" and not world.processes("sleep 314")


@pytest.mark.slow
def test_one_that_goes_on_by_itself_is_not_woken_too(world):
    world.configure(wake={"conversation": True})
    start(world, START, ("fail", "rate_limit", 7200), GO_ON, HANG)
    reaches(world, "waiting")
    (world.folder / "go").touch()
    assert not reaches(world, "active").waiters
    world.later(hours=3)
    assert "wake_recorded" not in world.events()


@pytest.mark.slow
def test_a_prompt_is_shown_until_it_is_answered(world):
    shown = ("hook", "Notification", {"notification_type": "permission_prompt", "message": "It needs your permission"})
    _, client = start(world, START, HALF, ASKS, shown, HANG)
    assert told(world) == "Answer in its claude-code conversation: May it use Bash? make deploy"
    until(lambda: world.run().work)
    event = f'{{"hook_event_name": "PreToolUse", "session_id": "talk-{client.pid}", "tool_name": "Read"}}'
    world.cli("hook", stdin=event)
    until(lambda: not world.show()["needs"])


@pytest.mark.slow
def test_one_that_idles_with_its_run_active_is_told(world):
    world.configure(hooks={"idle_seconds": 1})
    start(world, START, ("hook", "Stop", {"last_assistant_message": "Shall I go on?"}), HANG)
    assert told(world).endswith("waits for a prompt, with the run active. It last said: Shall I go on?")


@pytest.mark.slow
def test_one_that_crashes_has_its_work_saved_and_its_leftovers_listed(world):
    start(world, START, HALF, ("crash",), headless=True)
    what = told(world)
    assert "closed or crashed" in what and "sleep 314" in what and world.processes("sleep 314")
    world.cli("restore", "r", "--into", world.folder / "back")
    assert (world.folder / "back/a").read_text() == "half\n"


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 3", 3)])
def test_any_ending_under_a_supervisor_saves_the_work(world, script, status):
    assert world.spawn([SAFEPARK, "run", "--id", "r", "--", "sh", "-c", f"echo half > a; {script}"]).wait() == status
    world.cli("restore", "r", "--into", world.folder / "back")
    assert (world.folder / "back/a").read_text() == "half\n"
